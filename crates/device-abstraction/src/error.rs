//! The one error type of this crate.

use std::path::PathBuf;

/// The result of a device call.
pub type Result<T, E = DeviceError> = std::result::Result<T, E>;

/// Why a device call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// The driver has no room. Nothing changed, and a smaller request may succeed.
    #[error("{call} is out of memory for {requested} bytes: {message}")]
    OutOfMemory {
        /// The driver function.
        call: &'static str,
        /// The bytes asked for.
        requested: u64,
        /// The driver's explanation.
        message: String,
    },
    /// The driver failed for another reason.
    #[error("{call} failed with code {code}: {message}")]
    Driver {
        /// The driver function.
        call: &'static str,
        /// Its status code, unchanged.
        code: i32,
        /// The driver's explanation.
        message: String,
    },
    /// A range does not lie inside its buffer.
    #[error("{len} bytes at offset {offset} do not fit in a buffer of {size} bytes")]
    OutOfBounds {
        /// Where the range starts.
        offset: u64,
        /// Its length.
        len: u64,
        /// The buffer's length.
        size: u64,
    },
    /// An argument that no device could accept.
    #[error("{0}")]
    InvalidArgument(String),
    /// A buffer, stream or event was used with a context that did not make it.
    #[error(
        "the {0} was made by another `Context`: of another device, or of this one opened separately; \
         share one `Context` for each device, and move data between them with `DeviceBuffer::copy_from`"
    )]
    WrongDevice(&'static str),
    /// The device or its library lacks an optional capability.
    #[error("this device does not support {0}")]
    Unsupported(&'static str),
    /// The mock caught a bug in its caller.
    #[error("the mock device found a bug: {0}")]
    #[cfg(feature = "mock")]
    Misuse(Box<crate::finding::Finding>),
    /// A kernel on the mock returned an error or panicked.
    #[error("kernel {name} failed: {message}")]
    KernelFailed {
        /// The kernel's name.
        name: String,
        /// Its error.
        message: String,
    },
    /// No CANN library could be loaded.
    #[error(
        "cannot load CANN; install it and source its set_env.sh, or set ASCEND_HOME_PATH. Tried:{}",
        list_attempts(attempts)
    )]
    LibraryNotFound {
        /// Each place tried, with the loader's reason.
        attempts: Vec<(PathBuf, String)>,
    },
    /// The CANN library lacks functions that are required.
    #[error("{} lacks {}; install a complete, newer CANN", library.display(), symbols.join(", "))]
    MissingSymbols {
        /// The library that was searched.
        library: PathBuf,
        /// Every required function that it lacks.
        symbols: Vec<&'static str>,
    },
}

impl DeviceError {
    /// Whether freeing memory could make the call succeed.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self, Self::OutOfMemory { .. })
    }
}

fn list_attempts(attempts: &[(PathBuf, String)]) -> String {
    attempts
        .iter()
        .map(|(path, reason)| format!("\n  {}: {reason}", path.display()))
        .collect()
}

pub(crate) fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(DeviceError::InvalidArgument(message.into()))
}

pub(crate) fn check_range(offset: u64, len: u64, size: u64) -> Result<()> {
    match offset.checked_add(len) {
        Some(end) if end <= size => Ok(()),
        _ => Err(DeviceError::OutOfBounds { offset, len, size }),
    }
}
