//! The one error type of this crate.

use std::io;
use std::path::PathBuf;

use npumem::device::DeviceError;
use npumem::{adapter, analysis, guide, trace};

use crate::Device;

/// The result of a call to an allocator.
pub type Result<T, E = AllocatorError> = std::result::Result<T, E>;

/// Why a call to an allocator failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum AllocatorError {
    /// The pool failed. [`adapter::Error::out_of_memory`] gives the diagnosis, which is also its text.
    #[error(transparent)]
    Pool(#[from] adapter::Error),
    /// The device cannot be opened.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// A recording cannot be saved.
    #[error(transparent)]
    Recording(#[from] trace::TraceError),
    /// A guide's file cannot be read.
    #[error(transparent)]
    UnreadableGuide(#[from] Box<analysis::AnalysisError>),
    /// A guide's file cannot be planned.
    #[error("{}", path.display())]
    #[non_exhaustive]
    UselessGuide {
        path: PathBuf,
        source: guide::GuideError,
    },
    /// The recording could not be saved where it is to go.
    #[error("cannot record to {}; name a file in a folder that you can write to", path.display())]
    #[non_exhaustive]
    Unwritable { path: PathBuf, source: io::Error },
    /// No live block starts at the address.
    #[error("no live block of npumem starts at {0:#x}")]
    NotMine(usize),
    /// The number names no device.
    #[error("there is no device {0}; give -1 for the host, or the index of an Ascend card")]
    NoSuchDevice(i64),
    /// A setting came too late.
    #[error("the allocator of {0} is already open; change its settings before its first use")]
    AlreadyOpen(Device),
    /// The device may no longer be called.
    #[error(
        "{0} cannot be used after it is detached, at exit, or in a forked child; start child processes by spawning"
    )]
    Detached(Device),
    /// Nothing is being recorded.
    #[error("the allocator of {0} is not recording; set a recording before its first use")]
    NotRecording(Device),
    /// A pointer that a C function needs is null, or a path is not UTF-8.
    #[error("the argument `{0}` is null or not valid")]
    BadArgument(&'static str),
}
