//! The default policy: blocks are cut from driver allocations, and never merge across two of them.

use super::blocks::{BlockId, Blocks, State};
use super::parts::{Allocator, Driver, MIB, MIN_BLOCK, SizeClass};

/// A request of at least this size gets a segment of its own.
const OWN_SEGMENT: u64 = 10 * MIB;
const SEGMENT_ROUNDING: u64 = 2 * MIB;

#[derive(Default)]
pub(super) struct FixedSegments {
    /// By [`SizeClass`].
    blocks: [Blocks; 2],
    next_address: u64,
    /// A block of this size or more is never split, nor given to a much smaller request.
    max_split: u64,
}

impl FixedSegments {
    pub(super) fn new(max_split_bytes: Option<u64>) -> Self {
        Self {
            max_split: max_split_bytes.unwrap_or(u64::MAX),
            ..Self::default()
        }
    }

    fn may_serve(&self, block: u64, request: u64) -> bool {
        if request < self.max_split {
            block < self.max_split
        } else {
            block - request < SizeClass::Large.growth()
        }
    }

    fn add_segment(&mut self, request: u64, driver: &mut Driver) -> Option<BlockId> {
        let class = SizeClass::of(request);
        let size = if request < OWN_SEGMENT {
            class.growth()
        } else {
            request.checked_next_multiple_of(SEGMENT_ROUNDING)?
        };
        if !driver.has_room(size) {
            return None;
        }
        driver.take(size, 1);
        // Addresses only break ties, so they may repeat once they run out.
        let address = self.next_address.min(u64::MAX - size);
        self.next_address = address + size;
        Some(self.blocks[class as usize].add_segment(address, size, State::Free))
    }
}

impl Allocator for FixedSegments {
    fn empty_cache(&mut self, driver: &mut Driver) {
        for blocks in &mut self.blocks {
            let is_whole = |&id: &BlockId| blocks[id].before.or(blocks[id].after).is_none();
            for id in Vec::from_iter(blocks.free_from(0).filter(is_whole)) {
                driver.give(blocks[id].size, 1);
                blocks.remove_segment(id);
            }
        }
    }

    fn alloc(&mut self, size: u64, driver: &mut Driver) -> Option<BlockId> {
        let class = SizeClass::of(size);
        let blocks = &self.blocks[class as usize];
        let best = blocks.free_from(size).next();
        let best = best.filter(|&id| self.may_serve(blocks[id].size, size));
        let id = best.or_else(|| self.add_segment(size, driver))?;
        let blocks = &mut self.blocks[class as usize];
        let block = blocks[id];
        let rest = block.size - size;
        let splits = match class {
            SizeClass::Small => rest >= MIN_BLOCK,
            SizeClass::Large => rest > MIB && size < self.max_split,
        };
        let end = block.end() - if splits { rest } else { 0 };
        Some(blocks.change_part(id, block.address..end, State::Live))
    }

    fn free(&mut self, block: BlockId, class: SizeClass) {
        self.blocks[class as usize].free(block);
    }
}
