//! The safe layer: owns what [`crate::raw`] hands out, checks bounds, and outlives queued work.

mod buffer;
mod context;
mod dump;
mod event;
mod pinned;
mod queue;
mod space;
mod stream;

pub use buffer::DeviceBuffer;
pub use context::Context;
pub(crate) use context::WeakContext;
pub use dump::{DebugTarget, DumpControl, ModelHandle};
pub use event::Event;
pub use pinned::PinnedBuffer;
pub use space::AddressSpace;
pub use stream::Stream;
