//! What other crates attach to a pool.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use device_abstraction::raw::RawStream;

use super::advice::MakeAdvisor;
use super::block::Block;
use super::fence::Flush;

/// Something that a pool has just done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants document their fields")]
pub enum Activity {
    /// It allocated a block for a stream.
    #[non_exhaustive]
    Allocated { block: Block, stream: RawStream },
    /// It freed a block.
    #[non_exhaustive]
    Freed { block: Block },
    /// Other streams have finished with a freed block of this many bytes.
    #[non_exhaustive]
    Reclaimed { bytes: u64 },
    /// It was told that a stream uses a block.
    #[non_exhaustive]
    Used { block: Block, stream: RawStream },
    /// It had no room for this many bytes on a stream. It may hold `limit` in all, and `available` is the part of
    /// the device that others did not hold.
    #[non_exhaustive]
    Refused {
        bytes: u64,
        stream: RawStream,
        limit: u64,
        available: u64,
    },
    /// It was asked to give its unused memory back.
    Trimmed,
}

pub(super) type Observer = dyn Fn(Activity) + Send + Sync;

#[derive(Clone, Default, derive_more::Debug)]
#[debug("Hooks")]
pub(super) struct Hooks {
    pub(super) make_advisor: Option<Arc<MakeAdvisor>>,
    pub(super) observer: Option<Arc<Observer>>,
    pub(super) flush: Option<Arc<Flush>>,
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
