//! The one error type of this crate.

use std::io;
use std::path::{Path, PathBuf};

use device_abstraction::DeviceError;

/// The result of writing or reading a dump.
pub type Result<T, E = DumpError> = std::result::Result<T, E>;

/// Why a dump could not be set up, written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DumpError {
    /// The configuration is not valid.
    #[error("{}{problem}", path.as_ref().map_or(String::new(), |path| format!("{}: ", path.display())))]
    #[non_exhaustive]
    Config {
        /// The file, if it came from one.
        path: Option<PathBuf>,
        /// The key and what is wrong with it.
        problem: String,
    },
    /// A file or folder cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Read {
        /// The file or folder.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// A file or folder cannot be written, for example because the disk is full.
    #[error("cannot write {}: {cause}; make room, or choose another folder", path.display())]
    #[non_exhaustive]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// A file ends before the data that its header promises.
    #[error(
        "{} is truncated: it has {actual} bytes and its header needs {expected}; \
         wait for the dump to finish, or copy the file again",
        path.display()
    )]
    #[non_exhaustive]
    Truncated {
        /// The file.
        path: PathBuf,
        /// The length that it should have.
        expected: u64,
        /// The length that it has.
        actual: u64,
    },
    /// A file is not a dump, or is damaged.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The caller's arguments do not agree with the graph or with each other.
    #[error("{0}")]
    Usage(String),
    /// A device call failed.
    #[error(transparent)]
    Device(#[from] DeviceError),
}

impl DumpError {
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Read {
            path: path.into(),
            cause,
        }
    }

    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Write {
            path: path.into(),
            cause,
        }
    }

    pub(crate) fn unreadable(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unreadable {
            path: path.into(),
            problem: problem.into(),
        }
    }
}
