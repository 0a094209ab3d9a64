//! What the models share.

use super::blocks::BlockId;
use crate::usage::Usage;

pub(super) const MIB: u64 = 1 << 20;
/// Requests are rounded up to a multiple of this.
pub(super) const MIN_BLOCK: u64 = 512;

/// PyTorch keeps small and large blocks apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SizeClass {
    Small,
    Large,
}

impl SizeClass {
    pub(super) fn of(size: u64) -> Self {
        if size <= MIB {
            Self::Small
        } else {
            Self::Large
        }
    }

    /// The least that is taken from the driver for a block of this class.
    pub(super) fn growth(self) -> u64 {
        match self {
            Self::Small => 2 * MIB,
            Self::Large => 20 * MIB,
        }
    }
}

/// The memory that a model holds.
pub(super) struct Driver {
    pub(super) capacity: u64,
    pub(super) reserved: u64,
    pub(super) usage: Usage,
}

impl Driver {
    pub(super) fn has_room(&self, bytes: u64) -> bool {
        bytes <= self.capacity - self.reserved
    }

    pub(super) fn take(&mut self, bytes: u64, calls: u64) {
        self.reserved += bytes;
        self.usage.driver_calls += calls;
        self.usage.peak_reserved_bytes = self.usage.peak_reserved_bytes.max(self.reserved);
    }

    pub(super) fn give(&mut self, bytes: u64, calls: u64) {
        self.reserved -= bytes;
        self.usage.driver_calls += calls;
    }
}

/// The blocks of one stream.
pub(super) trait Allocator {
    /// A new block, or `None` if the driver has no room.
    fn alloc(&mut self, size: u64, driver: &mut Driver) -> Option<BlockId>;
    fn free(&mut self, block: BlockId, class: SizeClass);
    /// Gives back to the driver what it can.
    fn empty_cache(&mut self, driver: &mut Driver);
}
