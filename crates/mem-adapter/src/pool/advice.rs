//! How another crate advises a pool where to put blocks.

use std::any::Any;
use std::num::NonZeroU64;
use std::ops::Range;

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
    /// The advisor has a new plan, and has not yet noted this request. The pool gives back the stream's unused
    /// memory, takes the plan's [`footprint`](Advisor::footprint), and asks again.
    AfterRearranging,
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
pub trait Advisor: Any + Send {
    /// The size of the region. The pool sets it aside at the first [`Place::At`], if that wastes little.
    fn region_bytes(&self) -> u64;
    /// How many spots there are.
    fn spot_count(&self) -> u32;
    /// Where to put a block that occupies `size` bytes, and a label for it.
    fn advise(&mut self, size: u64, has_region: bool) -> (Place, NonZeroU64);
    /// The block could not have its spot. Returns where else to put it.
    fn missed(&mut self, size: u64, has_region: bool, label: NonZeroU64) -> Place;
    /// The block was freed, or could not be allocated at all. Other streams may have shared it.
    fn freed(&mut self, label: NonZeroU64, was_shared: bool);
    /// The offsets that the new plan uses, and whether no block lies against it, so that they can all get memory now.
    /// The region is the whole pool from then on.
    fn footprint(&mut self) -> (Vec<Range<u64>>, bool) {
        (Vec::new(), false)
    }
    /// The most that the stream should hold, which is no more than it would by now without advice.
    fn ceiling_bytes(&self) -> u64 {
        0
    }
    /// Whether the pool should wait for the stream and move pages, rather than pass that ceiling.
    fn is_frugal(&self) -> bool {
        false
    }
}

/// A pool's offsets, as one stream sees them.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The stream's live blocks, with their labels.
    pub blocks: Vec<(Range<u64>, NonZeroU64)>,
    /// What other streams hold, and the stream's blocks that have no label.
    pub taken: Vec<Range<u64>>,
    /// What is mapped, lowest first. Each can be given back only as a whole.
    pub runs: Vec<Range<u64>>,
    /// Where the offsets end.
    pub end: u64,
}

pub(super) type MakeAdvisor = dyn Fn(u64) -> Option<Box<dyn Advisor>> + Send + Sync;
