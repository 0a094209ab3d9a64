//! The name of an arena's block.

use device_abstraction::DeviceAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum End {
    Static,
    Dynamic,
}

/// A block of an [`Arena`](super::Arena). It is a name, not an owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ArenaBlock {
    pub(super) arena: u32,
    pub(super) end: End,
    pub(super) epoch: u64,
    pub(super) address: DeviceAddress,
    pub(super) size: u64,
}

impl ArenaBlock {
    /// Its first byte.
    pub fn address(self) -> DeviceAddress {
        self.address
    }

    /// The bytes that were asked for.
    pub fn size(self) -> u64 {
        self.size
    }
}
