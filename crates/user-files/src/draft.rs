//! Files that appear whole or not at all.
//!
//! Nothing is synced to the disk, as a dump writes thousands of files in each step.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile, TempPath};

/// Read and write for all, less the process's umask.
const ORDINARY_MODE: u32 = 0o666;

/// A file that is being written, and gets its name only when it is committed. Dropping it leaves nothing.
///
/// On Linux it has no name until then, so a process that is killed leaves nothing either. On other systems, and
/// on file systems without `O_TMPFILE` such as NFS, it is a hidden file beside its target.
#[derive(Debug)]
pub struct Draft {
    file: File,
    target: PathBuf,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Unnamed,
    Hidden(TempPath),
    /// A device or a pipe cannot be replaced, and holds nothing to damage.
    Direct,
}

/// What a path leads to.
enum Destination {
    File(PathBuf, Option<Permissions>),
    Stream,
}

impl Draft {
    /// Starts the file that will be `target`. A symbolic link is written through, a file that is replaced keeps
    /// its permissions, and a device or a pipe is written directly.
    ///
    /// # Errors
    /// If `target` is a folder or a file that may not be written, or if no file can be made in its folder.
    pub fn new(target: &Path) -> io::Result<Self> {
        match destination(target)? {
            Destination::Stream => Ok(Self {
                file: File::options().write(true).open(target)?,
                target: target.into(),
                stage: Stage::Direct,
            }),
            Destination::File(target, permissions) => {
                let draft = Self::with_mode(&target, ORDINARY_MODE)?;
                if let Some(permissions) = permissions {
                    draft.file.set_permissions(permissions)?;
                }
                Ok(draft)
            }
        }
    }

    /// Starts a file whose name is the program's own choice, with these permission bits on Unix. Whatever has that
    /// name is not looked at.
    ///
    /// # Errors
    /// If no file can be made in `target`'s folder.
    pub fn with_mode(target: &Path, mode: u32) -> io::Result<Self> {
        let target = std::path::absolute(target)?;
        if let Some(file) = unnamed::create(folder_of(&target), mode) {
            return Ok(Self {
                file,
                target,
                stage: Stage::Unnamed,
            });
        }
        let mut options = File::options();
        options.write(true).create_new(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
        let (file, hidden) = hidden_beside(&target, |name| options.open(name))?.into_parts();
        Ok(Self {
            file,
            target,
            stage: Stage::Hidden(hidden),
        })
    }

    /// Tries now, before any long work, whether `target` can be written, and changes nothing. Gives the real path of
    /// the file that would be written, or `None` for a device or a pipe.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn probe(target: &Path) -> io::Result<Option<PathBuf>> {
        let Destination::File(target, _) = destination(target)? else {
            return Ok(None);
        };
        Self::with_mode(&target, ORDINARY_MODE)?;
        let folder = fs::canonicalize(folder_of(&target))?;
        Ok(target.file_name().map(|name| folder.join(name)))
    }

    /// Writes `target` with `fill`, through a buffer, and commits it.
    ///
    /// # Errors
    /// As for [`new`](Self::new) and [`commit`](Self::commit), and those of `fill`. The target is then as it was.
    pub fn write(
        target: &Path,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = Self::new(target)?;
        let mut out = BufWriter::with_capacity(1 << 16, &draft.file);
        fill(&mut out)?;
        out.into_inner()?;
        draft.commit()
    }

    /// The file to write to.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives it its name, replacing any file of that name.
    ///
    /// # Errors
    /// If the file system refuses. The target is then as it was.
    pub fn commit(self) -> io::Result<()> {
        let link = |name: &Path| unnamed::link(&self.file, name);
        let hidden = match self.stage {
            Stage::Direct => return Ok(()),
            Stage::Hidden(hidden) => hidden,
            Stage::Unnamed => match link(&self.target) {
                // Only a rename can replace a file, and it needs a name to start from.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    hidden_beside(&self.target, link)?.into_temp_path()
                }
                linked => return linked,
            },
        };
        Ok(hidden.persist(&self.target)?)
    }

    /// Gives it its name, unless that is taken.
    ///
    /// # Errors
    /// [`ErrorKind::AlreadyExists`] if it is taken, or as for [`commit`](Self::commit).
    pub fn commit_new(self) -> io::Result<()> {
        match self.stage {
            Stage::Direct => Ok(()),
            Stage::Hidden(hidden) => Ok(hidden.persist_noclobber(&self.target)?),
            Stage::Unnamed => unnamed::link(&self.file, &self.target),
        }
    }
}

fn destination(path: &Path) -> io::Result<Destination> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(ErrorKind::IsADirectory.into()),
        Ok(found) if found.is_file() => {
            // A rename would replace even a file that its owner has protected.
            File::options().append(true).open(path)?;
            let real = fs::canonicalize(path)?;
            Ok(Destination::File(real, Some(found.permissions())))
        }
        Ok(_) => Ok(Destination::Stream),
        // A loop of links is another error, so this ends.
        Err(error) if error.kind() == ErrorKind::NotFound => match fs::read_link(path) {
            Ok(dangling) => destination(&folder_of(path).join(dangling)),
            Err(_) => Ok(Destination::File(std::path::absolute(path)?, None)),
        },
        Err(error) => Err(error),
    }
}

fn folder_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

fn hidden_beside<T>(
    target: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    Builder::new()
        .prefix(".npumem")
        .make_in(folder_of(target), make)
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::{Path, PathBuf};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    fn handle(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }

    pub(super) fn create(folder: &Path, mode: u32) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from_raw_mode(mode)).ok()?);
        handle(&file).exists().then_some(file)
    }

    pub(super) fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(
            CWD,
            handle(file),
            CWD,
            name,
            AtFlags::SYMLINK_FOLLOW,
        )?)
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub(super) fn create(_folder: &Path, _mode: u32) -> Option<File> {
        None
    }

    pub(super) fn link(_file: &File, _name: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
