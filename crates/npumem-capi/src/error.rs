//! The one error type of this crate.

use std::error::Error as _;
use std::io;
use std::path::PathBuf;

use npumem::device::DeviceError;
use npumem::{adapter, analysis, guide, trace};

use crate::device::Device;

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
    /// A recording cannot be planned.
    #[error(transparent)]
    Guide(#[from] guide::GuideError),
    /// A guide's file cannot be planned.
    #[error("{}", path.display())]
    UselessGuide {
        path: PathBuf,
        source: guide::GuideError,
    },
    /// The recording could not be saved where it is to go.
    #[error("cannot record to {}; name a file in a folder that you can write to", path.display())]
    Unwritable { path: PathBuf, source: io::Error },
    /// The pool, which was recording, has no room.
    #[error("{diagnosis}\n{}", describe(recording))]
    RecordedRefusal {
        diagnosis: Box<adapter::OutOfMemory>,
        /// The file that holds the refusal, or why none does.
        recording: Result<PathBuf, Box<AllocatorError>>,
    },
    /// No live block starts at the address.
    #[error("no live block of npumem starts at {0:#x}")]
    NotMine(usize),
    /// The number names no device.
    #[error("there is no device {0}; give -1 for the host, or the index of an Ascend card")]
    NoSuchDevice(i64),
    /// The mock's addresses are no memory that a C program could use.
    #[error("the mock has no allocator; use the host or an Ascend card")]
    Mock,
    /// A setting came too late.
    #[error(
        "the allocator of device {0} is already open; change its settings before its first use"
    )]
    AlreadyOpen(Device),
    /// The device may no longer be called.
    #[error(
        "device {0} cannot be used after it is detached, at exit, or in a forked child; start child processes by spawning"
    )]
    Detached(Device),
    /// Nothing is being recorded.
    #[error("the allocator of device {0} is not recording; set a recording before its first use")]
    NotRecording(Device),
    /// A pointer that a C function needs is null, or a path is not UTF-8.
    #[error("the argument `{0}` is null or not valid")]
    BadArgument(&'static str),
}

fn describe(recording: &Result<PathBuf, Box<AllocatorError>>) -> String {
    match recording {
        Ok(path) => {
            let path = path.to_string_lossy();
            let quoted = shlex::try_quote(&path).unwrap_or_default();
            format!("To see what filled the memory: npumem replay {quoted}")
        }
        Err(error) => format!("The recording could not be saved: {}", error.with_causes()),
    }
}

impl AllocatorError {
    /// Its text, and then that of each of its causes.
    pub fn with_causes(&self) -> String {
        let causes = std::iter::successors(self.source(), |cause| (*cause).source());
        causes.fold(self.to_string(), |text, cause| match cause.to_string() {
            said if text.ends_with(&said) => text,
            unsaid => format!("{text}: {unsaid}"),
        })
    }
}
