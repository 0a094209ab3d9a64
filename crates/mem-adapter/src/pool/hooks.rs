//! What other crates attach to a pool.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use device_abstraction::DeviceAddress;
use device_abstraction::raw::RawStream;

use super::advice::MakeAdvisor;
use super::block::Block;
use super::fence::{Flush, QueueEvent};

/// Something that a pool has just done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants document their fields")]
pub enum Activity {
    /// It allocated a block for a stream, and for the request's [`origin`](crate::Request::origin).
    #[non_exhaustive]
    Allocated {
        block: Block,
        stream: RawStream,
        origin: Option<u32>,
    },
    /// It freed a block. One that `is_pending` waits for other streams, and is then `Reclaimed`.
    #[non_exhaustive]
    Freed { block: Block, is_pending: bool },
    /// Other streams have finished with a freed block of this many bytes.
    #[non_exhaustive]
    Reclaimed { address: DeviceAddress, bytes: u64 },
    /// It was told that a stream uses a block.
    #[non_exhaustive]
    Used { block: Block, stream: RawStream },
    /// It had no room for this many bytes on a stream. It may hold `limit` in all, and `available` is the part of
    /// the device that others did not hold.
    #[non_exhaustive]
    Refused {
        bytes: u64,
        stream: RawStream,
        origin: Option<u32>,
        limit: u64,
        available: u64,
    },
    /// It was asked to give its unused memory back.
    Trimmed,
    /// It put memory behind some addresses. It holds its locks while it says so.
    #[non_exhaustive]
    Mapped { address: DeviceAddress, bytes: u64 },
    /// It took the memory from behind some addresses. It holds its locks while it says so.
    #[non_exhaustive]
    Unmapped { address: DeviceAddress, bytes: u64 },
}

pub(super) type Observer = dyn Fn(Activity) + Send + Sync;

#[derive(Clone, Default, derive_more::Debug)]
#[debug("Hooks")]
pub(super) struct Hooks {
    pub(super) make_advisor: Option<Arc<MakeAdvisor>>,
    pub(super) observer: Option<Arc<Observer>>,
    pub(super) flush: Option<Arc<Flush>>,
    pub(super) queue_event: Option<Arc<QueueEvent>>,
    pub(super) relieve: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Hooks {
    #[inline]
    pub(super) fn tell(&self, activity: impl FnOnce() -> Activity) {
        if let Some(observer) = &self.observer {
            observer(activity());
        }
    }
}

// A builder only stores its hooks, so it may cross `catch_unwind` whatever they capture.
impl UnwindSafe for Hooks {}
impl RefUnwindSafe for Hooks {}
