//! Writing files so that they appear whole or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use md5::{Digest, Md5};
use user_files::{Draft, to_cell};

use crate::names::MAPPING_FILE;
use crate::{DumpError, Result};

/// The longest file name of the common file systems, in bytes.
const NAME_LIMIT: usize = 255;

/// Microseconds since 1970. No two calls give the same, so names never clash and sort in call order.
pub(crate) fn timestamp() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_micros() as u64);
    LAST.fetch_max(now, Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}

/// Writes the file `name` in `folder`, making the folder if need be, and returns its path. It replaces none.
///
/// `fill` gets the path for its errors. A name that is too long is replaced, and noted in the mapping file.
pub(crate) fn write_whole(
    folder: &Path,
    name: &str,
    fill: impl FnOnce(&mut dyn Write, &Path) -> Result<()>,
) -> Result<PathBuf> {
    let short = (name.len() > NAME_LIMIT).then(|| short_name(name));
    let path = folder.join(short.as_deref().unwrap_or(name));
    let draft = Draft::new(&path)
        .or_else(|_| fs::create_dir_all(folder).and_then(|()| Draft::new(&path)))
        .map_err(DumpError::writing(&path))?;

    let mut file = BufWriter::new(draft.file());
    fill(&mut file, &path)?;
    file.flush().map_err(DumpError::writing(&path))?;
    drop(file);
    if let Some(short) = short {
        append_mapping(folder, &short, name)?;
    }
    match draft.commit_new() {
        Ok(()) => Ok(path),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(DumpError::EarlierDump { path })
        }
        Err(error) => Err(DumpError::writing(&path)(error)),
    }
}

/// The entries of a folder that are not hidden. One that cannot be listed has none.
pub(crate) fn visible_entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
}

/// [`write_whole`] for bytes that are at hand.
pub(crate) fn write_parts(folder: &Path, name: &str, parts: &[&[u8]]) -> Result<PathBuf> {
    write_whole(folder, name, |file, path| {
        parts
            .iter()
            .try_for_each(|part| file.write_all(part))
            .map_err(DumpError::writing(path))
    })
}

fn short_name(name: &str) -> String {
    let hash = Md5::digest(name)
        .iter()
        .take(8)
        .fold(0, |hash, &byte| hash << 8 | u64::from(byte));
    let extension = [".npy", ".csv"]
        .into_iter()
        .find(|extension| name.ends_with(extension));
    format!("{hash}{}", extension.unwrap_or_default())
}

fn append_mapping(folder: &Path, short: &str, name: &str) -> Result<()> {
    let path = folder.join(MAPPING_FILE);
    let line = format!("{short},{}\n", to_cell(name));
    // One write in append mode, so that the lines of several threads do not mix.
    File::options()
        .create(true)
        .append(true)
        .open(&path)
        .and_then(|mut file| file.write_all(line.as_bytes()))
        .map_err(DumpError::writing(&path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_fills_up_leaves_no_file_behind() {
        let folder = tempfile::tempdir().unwrap();
        let result = write_whole(folder.path(), "a.npy", |file, path| {
            file.write_all(&[0; 100_000]).unwrap();
            Err(DumpError::writing(path)(ErrorKind::StorageFull.into()))
        });
        assert!(result.unwrap_err().to_string().contains("a.npy"));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
