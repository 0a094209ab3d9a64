//! What a job allocated, on which stream and for whom.
//!
//! Every reader of a snapshot or a profile, the pool and a dry run make a [`Recording`], through a
//! [`RecordingBuilder`]. The simulators, the guide and the page take one. A [`Log`] is the pool's file of it.
//!
//! ```
//! use mem_trace::{Category, Device, DeviceKind, Origin, RecordingBuilder, RecordingKind};
//!
//! let mut job = RecordingBuilder::new(RecordingKind::DryRun, Device::new(DeviceKind::Npu, 0));
//! let stack = [("train.py", 12, "forward")];
//! let layer = Origin::of_python(stack, Some("fc1"), Some("aten::mm"), Some(Category::Activations));
//! let layer = job.add_origin(layer);
//! let hidden = job.alloc(4096, 0, layer);
//! job.alloc(1024, 0, layer);
//! job.free(hidden);
//! job.mark_step();
//!
//! let recording = job.finish()?;
//! assert_eq!(recording.peak(), (2, 5120));
//! assert_eq!(&*recording.origins()[layer].name, "train.py:12 (forward)");
//! # Ok::<(), mem_trace::TraceError>(())
//! ```
//!
//! **Invariant:** what a recording's source could not show is in it as an [`Omission`], never as a guess.

#![forbid(unsafe_code)]

mod block;
mod builder;
mod error;
mod events;
mod facts;
mod file;
mod omission;
mod origin;
mod recording;
mod segments;

pub use block::{Allocation, PrivatePool, Refusal, Room, StreamUse};
pub use builder::RecordingBuilder;
pub use error::TraceError;
pub use events::Event;
pub use facts::{Allocator, Device, DeviceKind, OtherPools, Process, RecordingKind, TorchSettings};
pub use file::Log;
pub use omission::Omission;
pub use origin::{Category, Frame, Origin, PythonFrame};
pub use recording::Recording;
pub use segments::Segment;
