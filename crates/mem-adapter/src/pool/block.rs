//! What a pool hands out.

use std::hash::{Hash, Hasher};

use device_abstraction::DeviceAddress;

use super::class::Class;
use super::table::Slot;
use crate::Allocation;

/// A block of a [`Pool`](crate::Pool). It must be freed by hand; after that, every copy of it is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub(super) pool: u32,
    pub(super) slot: Slot,
    pub(super) class: Class,
    pub(super) allocation: Allocation,
    pub(super) address: DeviceAddress,
    pub(super) size: u64,
}

/// No two live blocks have one address, so the other fields would only slow a table down.
impl Hash for Block {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address.hash(state);
    }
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
