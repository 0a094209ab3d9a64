//! The one error type of this crate.

use std::io;
use std::path::PathBuf;

/// The result of a call to this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a record or a configuration could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum Error {
    /// A record could not be written.
    #[error("cannot write {}: {cause}; choose a folder that is writable and has room (by default, MS_RDR_PATH)", path.display())]
    Write { path: PathBuf, cause: io::Error },
    /// A configuration file could not be used.
    #[error("cannot use the configuration {}: {problem}", path.display())]
    Config { path: PathBuf, problem: String },
    /// The input is not a record in the text form.
    #[error(
        "line {line}: expected {expected}, but found {found}; give a whole `mem_address_list` file"
    )]
    Text {
        line: usize,
        expected: String,
        found: String,
    },
    /// The input is not a record in JSON.
    #[error("{problem}; give a whole `mem_address_list` file")]
    Json { problem: String },
    /// The record is of a version that this crate does not know.
    #[error("the record has version {found}, but only version 1 can be read; use a newer npumem")]
    Version { found: u64 },
    /// A question was asked of an empty record.
    #[error("it holds no launches; export the record after the fault")]
    NoLaunches,
}
