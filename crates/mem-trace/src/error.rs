//! The one error type of this crate.

use std::io;
use std::path::PathBuf;

pub(crate) type Result<T, E = TraceError> = std::result::Result<T, E>;

/// Why a recording cannot be made, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum TraceError {
    /// The bytes are something else.
    #[error("this is not a pool's recording; give the file that a recorder saved, unchanged")]
    NotARecording,
    /// A later release wrote it.
    #[error(
        "this recording has version {found}, but this npumem reads up to version {known}; upgrade npumem"
    )]
    Version { found: u8, known: u8 },
    /// The bytes after the header make no sense.
    #[error("the recording is damaged at byte {offset}: {problem}; record it again")]
    Damaged {
        offset: usize,
        problem: &'static str,
    },
    /// The events contradict each other.
    #[error("event {index} {problem}")]
    Inconsistent { index: usize, problem: &'static str },
    /// It is past the limit of a recording's length.
    #[error("the recording is longer than {most_bytes} bytes; record fewer steps")]
    TooLong { most_bytes: usize },
    /// Its sizes are absurd.
    #[error("its sizes add up past 2^61, so it is damaged or in the wrong unit")]
    TooLarge,
    /// It has more blocks than can be numbered.
    #[error("it has more than 4 billion blocks; record fewer steps")]
    TooManyBlocks,
    /// Reading or writing failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Something is wrong with a file.
    #[error("{}", path.display())]
    File {
        path: PathBuf,
        source: Box<TraceError>,
    },
}
