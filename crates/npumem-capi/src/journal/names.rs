//! Which process gets a recording's name.
//!
//! Ranks that were each given a name keep it, so nothing is added to a name in advance. The first process to ask for
//! it holds a lock on the file, and the others of its job add their rank.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use npumem::trace::{Process, Recording};
use same_file::Handle;
use user_files::Draft;

use super::process::milliseconds;

/// A file names its writer within this many bytes.
const HEADER_BYTES: u64 = 128;

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(crate) fn of_rank(path: &Path, rank: u32) -> PathBuf {
    with_suffix(path, &format!(".rank{rank}"))
}

/// `None` unless it is a pool's file that says.
pub(crate) fn writer_of(path: &Path) -> Option<Process> {
    let mut header = Vec::new();
    // Reading a pipe would use it up.
    let file = path.is_file().then(|| File::open(path))?.ok()?;
    file.take(HEADER_BYTES).read_to_end(&mut header).ok()?;
    Recording::from_bytes(&header).ok()?.process()
}

/// Takes the first name that is free, and returns it with its file, locked. A new file gets `bytes`; an older one is
/// left as it is. A forked child never takes its parent's name.
pub(super) fn claim(
    named: &Path,
    us: Process,
    is_child: bool,
    bytes: &[u8],
) -> io::Result<(PathBuf, File)> {
    let plain = (!is_child).then(|| named.to_owned());
    let ranked = us.rank.map(|rank| of_rank(named, rank));
    let by_id = with_suffix(named, &format!(".pid{}", std::process::id()));
    for path in plain.into_iter().chain(ranked).chain([by_id]) {
        if let Some(file) = try_claim(&path, us, bytes)? {
            return Ok((path, file));
        }
    }
    Err(ErrorKind::ResourceBusy.into())
}

fn try_claim(path: &Path, us: Process, bytes: &[u8]) -> io::Result<Option<File>> {
    let file = match File::options().append(true).open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let (draft, file) = locked_draft(path, bytes)?;
            return match draft.commit_new() {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
                committed => committed.map(|()| Some(file)),
            };
        }
        Err(error) => return Err(error),
    };
    // Its holder may have just put a fresh file in its place.
    let is_held = matches!(file.try_lock(), Err(TryLockError::WouldBlock))
        || Handle::from_file(file.try_clone()?)? != Handle::from_path(path)?;
    let written_at = milliseconds(file.metadata()?.modified()?);
    let is_of_our_job = writer_of(path).is_some_and(|them| {
        let is_other_rank = us.ranks > 1 && them.ranks == us.ranks && them.rank != us.rank;
        let is_sibling = them.parent == us.parent && written_at > us.started_at;
        is_other_rank || is_sibling
    });
    Ok((!is_held && !is_of_our_job).then_some(file))
}

/// A draft of `path` that holds `bytes`, and its file, whose lock outlasts the draft.
pub(super) fn locked_draft(path: &Path, bytes: &[u8]) -> io::Result<(Draft, File)> {
    let draft = Draft::new(path)?;
    let mut file = draft.file().try_clone()?;
    // A file system without locks still has the other signs of a job's ranks.
    _ = file.try_lock();
    file.write_all(bytes)?;
    Ok((draft, file))
}
