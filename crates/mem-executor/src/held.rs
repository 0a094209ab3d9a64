//! Arena blocks that go back to the arena when nothing refers to them.

use std::sync::Arc;

use device_abstraction::DeviceBuffer;
use mem_adapter::{Arena, ArenaBlock};
use parking_lot::Mutex;

use crate::error::Result;

/// Every buffer of the block holds this, so a replica, a shared weight or a queued copy keeps the block.
#[derive(Debug)]
pub(crate) struct HeldBlock {
    arena: Arena,
    block: Mutex<ArenaBlock>,
}

impl HeldBlock {
    pub(crate) fn new(arena: &Arena, block: ArenaBlock) -> Arc<Self> {
        Arc::new(Self {
            arena: arena.clone(),
            block: block.into(),
        })
    }

    pub(crate) fn is_live(&self) -> bool {
        self.arena.is_live(*self.block.lock())
    }

    pub(crate) fn grow(&self, arena: &Arena, bytes: u64, tag: &str) -> mem_adapter::Result<()> {
        let mut block = self.block.lock();
        *block = arena.grow_dynamic(*block, bytes, tag)?;
        Ok(())
    }

    pub(crate) fn buffer(self: &Arc<Self>) -> Result<DeviceBuffer> {
        let buffer = self.arena.buffer(*self.block.lock())?;
        Ok(buffer.with_owner(self.clone()))
    }
}

impl Drop for HeldBlock {
    fn drop(&mut self) {
        self.arena.free(*self.block.get_mut());
    }
}
