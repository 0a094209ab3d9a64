//! Files that appear whole or not at all.
//!
//! Nothing is synced to the disk, as a dump writes thousands of files in each step.

use std::fs::File;
use std::io;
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
    hidden: Option<TempPath>,
}

impl Draft {
    /// Starts the file that will be `target`.
    ///
    /// # Errors
    /// If no file can be made in `target`'s folder.
    pub fn new(target: &Path) -> io::Result<Self> {
        Self::with_mode(target, ORDINARY_MODE)
    }

    /// [`new`](Self::new), with these permission bits on Unix.
    ///
    /// # Errors
    /// As for [`new`](Self::new).
    pub fn with_mode(target: &Path, mode: u32) -> io::Result<Self> {
        let target = std::path::absolute(target)?;
        if let Some(file) = unnamed::create(folder_of(&target), mode) {
            return Ok(Self {
                file,
                target,
                hidden: None,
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
            hidden: Some(hidden),
        })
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
        let hidden = match self.hidden {
            Some(hidden) => hidden,
            None => match link(&self.target) {
                // Only a rename can replace a file, and it needs a name to start from.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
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
    /// [`io::ErrorKind::AlreadyExists`] if it is taken, or as for [`commit`](Self::commit).
    pub fn commit_new(self) -> io::Result<()> {
        match self.hidden {
            Some(hidden) => Ok(hidden.persist_noclobber(&self.target)?),
            None => unnamed::link(&self.file, &self.target),
        }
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
