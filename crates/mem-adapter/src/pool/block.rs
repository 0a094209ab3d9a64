//! What a pool hands out.

use device_abstraction::DeviceAddress;

use super::class::Class;
use super::table::Slot;
use crate::Allocation;

/// A block of a [`Pool`](crate::Pool). It must be freed by hand; after that, every copy of it is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub(super) pool: u32,
    pub(super) slot: Slot,
    pub(super) class: Class,
    pub(super) allocation: Allocation,
    pub(super) address: DeviceAddress,
    pub(super) size: u64,
}

impl Block {
    /// Its first byte.
    pub fn address(self) -> DeviceAddress {
        self.address
    }

    /// The bytes that were asked for.
    pub fn size(self) -> u64 {
        self.size
    }
}
