//! What the models share.

use crate::usage::Usage;

// Addresses only ever grow, so the models count in a type that is wider than sizes.
pub(super) const MIB: u128 = 1 << 20;
/// Requests are rounded up to a multiple of this.
pub(super) const MIN_BLOCK: u128 = 512;

/// PyTorch keeps small and large blocks apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SizeClass {
    Small,
    Large,
}

impl SizeClass {
    pub(super) fn of(size: u128) -> Self {
        if size <= MIB {
            Self::Small
        } else {
            Self::Large
        }
    }

    /// The least that is taken from the driver for a block of this class.
    pub(super) fn growth(self) -> u128 {
        match self {
            Self::Small => 2 * MIB,
            Self::Large => 20 * MIB,
        }
    }
}

/// The memory that a model holds.
pub(super) struct Driver {
    pub(super) capacity: u128,
    pub(super) reserved: u128,
    pub(super) usage: Usage,
}

impl Driver {
    pub(super) fn has_room(&self, bytes: u128) -> bool {
        self.reserved + bytes <= self.capacity
    }

    pub(super) fn take(&mut self, bytes: u128, calls: u64) {
        self.reserved += bytes;
        self.usage.driver_calls += calls;
        self.usage.peak_reserved_bytes = self.usage.peak_reserved_bytes.max(self.reserved as u64);
    }

    pub(super) fn give(&mut self, bytes: u128, calls: u64) {
        self.reserved -= bytes;
        self.usage.driver_calls += calls;
    }
}

/// The blocks of one stream.
pub(super) trait Allocator {
    /// The address of a new block, or `None` if the driver has no room.
    fn alloc(&mut self, size: u128, driver: &mut Driver) -> Option<u128>;
    fn free(&mut self, address: u128, class: SizeClass);
    /// Gives back to the driver what it can.
    fn empty_cache(&mut self, driver: &mut Driver);
}
