//! A file that is being opened, and what can be wrong with it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::names::{COMPANIONS, DUMP_FILE, DumpedLaunch, STATISTICS_FILE};
use crate::{DumpError, Result};

/// A table or a JSON file is held in memory whole while it is parsed.
const MOST_TEXT_BYTES: u64 = 2 << 30;
/// A header that promises more than this is damaged.
pub(super) const MOST_FILE_BYTES: u64 = 1 << 40;

pub(super) fn read_text_bytes(path: &Path) -> Result<Vec<u8>> {
    let metadata = path.metadata().map_err(DumpError::reading(path))?;
    if !metadata.is_file() {
        return Err(DumpError::unreadable(path, "it is not a regular file"));
    }
    if metadata.len() > MOST_TEXT_BYTES {
        return Err(DumpError::TooLarge {
            path: path.into(),
            limit: MOST_TEXT_BYTES,
        });
    }
    std::fs::read(path).map_err(DumpError::reading(path))
}

/// A file that is being opened.
pub(super) struct Source<'a> {
    pub(super) path: Arc<Path>,
    pub(super) name: &'a str,
    pub(super) len: u64,
}

impl Source<'_> {
    pub(super) fn unreadable(&self, problem: impl Into<String>) -> DumpError {
        DumpError::unreadable(&self.path, problem)
    }

    /// For content that is no dump's. Under a name that dumps use, that is damage.
    pub(super) fn as_foreign(&self, error: DumpError) -> DumpError {
        match is_named_like_dump(self.name) {
            true => error,
            false => DumpError::Foreign(error.into()),
        }
    }

    pub(super) fn foreign(&self, problem: &str) -> DumpError {
        self.as_foreign(self.unreadable(problem))
    }

    pub(super) fn truncated(&self, expected: u64) -> DumpError {
        DumpError::Truncated {
            path: PathBuf::from(&*self.path),
            expected,
            actual: self.len,
        }
    }
}

/// Also with one more extension, as a compressed or half-copied file has.
fn is_named_like_dump(name: &str) -> bool {
    let is_exactly = |name: &str| {
        let is_hash = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit());
        // A companion is listed only where its `dump.json` is missing.
        is_hash
            || [STATISTICS_FILE, DUMP_FILE].contains(&name)
            || COMPANIONS.contains(&name)
            || name.ends_with(".npy")
            || name.ends_with(".pt") && (name.contains(".input") || name.contains(".output"))
            || DumpedLaunch::parse(name.trim_end_matches(".csv")).is_some()
    };
    let has_more = |(stem, _): (&str, _)| stem.contains('.') && is_exactly(stem);
    is_exactly(name) || name.rsplit_once('.').is_some_and(has_more)
}
