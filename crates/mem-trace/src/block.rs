//! A recording's blocks, and the requests that got none. Times count its events from 1, and 0 is its start.

use std::ops::Range;

/// One block.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// Its size.
    pub bytes: u64,
    /// When it was allocated; 0 if that was before the recording.
    pub allocated_at: i64,
    /// When the program let go of it.
    pub freed_at: i64,
    /// When its bytes could be used again: later than `freed_at` if it waited for another stream.
    pub reusable_at: i64,
    /// Its stream, numbered from 0 in the order in which they appear.
    pub stream: u32,
    /// An index into [`Recording::origins`](crate::Recording::origins).
    pub origin: usize,
    /// [`NO_BLOCK`] if it has none. A long run has millions of blocks, so this is no `Option`.
    pub(crate) number: u32,
}

/// No block has this index or number.
pub(crate) const NO_BLOCK: u32 = u32::MAX;

impl Allocation {
    /// Its place among the allocations that the file lists; `None` if it is only inferred.
    pub fn number(&self) -> Option<usize> {
        (self.number != NO_BLOCK).then_some(self.number as usize)
    }
}

/// Where a block lay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) addresses: Range<u64>,
    pub(crate) pool: Option<PrivatePool>,
}

/// PyTorch's id of the memory of a captured graph or a `MemPool`. No other request can have that memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PrivatePool(pub u32, pub u32);

/// A block's use on a stream other than its own, as `record_stream` declares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamUse {
    /// The time of the event before it.
    pub time: i64,
    /// An index into [`Recording::allocations`](crate::Recording::allocations).
    pub block: usize,
    /// As in [`Allocation`].
    pub stream: u32,
}

/// The two bounds on what an allocator could hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Room {
    /// Its limit.
    pub limit_bytes: u64,
    /// The part of the device that others did not hold.
    pub available_bytes: u64,
}

impl Room {
    /// The lower of the two.
    pub fn bytes(self) -> u64 {
        self.limit_bytes.min(self.available_bytes)
    }
}

/// A request that the job's allocator refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// When.
    pub time: i64,
    /// What was asked for.
    pub bytes: u64,
    /// What the driver had left, if the file says.
    pub device_free_bytes: Option<u64>,
    /// What the allocator could have held, if the file says.
    pub room: Option<Room>,
    /// As in [`Allocation`].
    pub stream: u32,
    /// As in [`Allocation`].
    pub origin: usize,
    /// Whether the job went on with its work, as after a workspace that it can do without. The few small
    /// blocks that a dying job may still allocate do not count.
    pub was_survived: bool,
}
