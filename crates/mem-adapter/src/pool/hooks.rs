//! How other crates watch a pool, and advise it where to put blocks.

use std::fmt;
use std::num::NonZeroU64;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use device_abstraction::Stream;
use device_abstraction::raw::RawStream;

use super::Block;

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

/// Where an [`Advisor`] would put a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// Where the pool would without advice.
    Anywhere,
    /// With the persistent blocks, to keep it out of the plan's way.
    Aside,
    /// With the persistent blocks, because the plan says so.
    Persistent,
    /// In the stream's region.
    At(Spot),
}

/// A planned place in a stream's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    pub(super) offset: u64,
    pub(super) number: u32,
    pub(super) neighbour: u32,
}

impl Spot {
    /// The spot with this `number`, at `offset`. The pool looks for it from the block that it last put in the spot
    /// numbered `neighbour`, so that should be live and near. It affects only the speed.
    pub fn new(offset: u64, number: u32, neighbour: u32) -> Self {
        Self {
            offset,
            number,
            neighbour,
        }
    }
}

/// Advises a pool on the requests of one stream.
///
/// Advice is never trusted: a block gets its spot only if that is a hole of the same stream. The methods run
/// under the pool's locks, so they must be quick and must not call the pool.
pub trait Advisor: Send {
    /// The size of the region. The pool sets it aside at the first [`Place::At`], if that wastes little.
    fn region_bytes(&self) -> u64;
    /// How many spots there are.
    fn spot_count(&self) -> u32;
    /// Where to put a block that occupies `size` bytes, and a label for it.
    fn advise(&mut self, size: u64, has_region: bool) -> (Place, NonZeroU64);
    /// The block could not have its spot. Returns where else to put it.
    fn missed(&mut self, size: u64, has_region: bool, label: NonZeroU64) -> Place;
    /// The block was freed, or could not be allocated at all.
    fn freed(&mut self, label: NonZeroU64);
}

pub(super) type MakeAdvisor = dyn Fn(u64) -> Option<Box<dyn Advisor>> + Send + Sync;
pub(super) type Observer = dyn Fn(Activity) + Send + Sync;
pub(super) type Flush = dyn Fn(&Stream) + Send + Sync;

#[derive(Clone, Default)]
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

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}

// A builder only stores its hooks, so it may cross `catch_unwind` whatever they capture.
impl UnwindSafe for Hooks {}
impl RefUnwindSafe for Hooks {}
