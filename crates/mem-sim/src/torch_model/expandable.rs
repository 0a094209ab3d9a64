//! Expandable segments: one range of addresses for each size class, mapped page by page.

use std::iter::successors;
use std::ops::Range;

use super::blocks::{BlockId, Blocks, State};
use super::parts::{Allocator, Driver, MIB, SizeClass};

/// More addresses than any recording uses, as its sizes add up to 2^61 at most.
const ENDLESS: u64 = 1 << 63;
/// Obtaining and mapping, or unmapping and returning.
const CALLS_PER_PAGE: u64 = 2;

/// torch_npu starts a block of at least this size at a multiple of [`NPU_BLOCK_ALIGNMENT`], if its hole has room.
const ALIGNED_FROM: u64 = 2 * MIB;
const NPU_BLOCK_ALIGNMENT: u64 = 16 << 10;

struct Segment {
    page: u64,
    block_alignment: u64,
    blocks: Blocks,
}

impl Segment {
    fn new(class: SizeClass, block_alignment: u64) -> Self {
        let mut blocks = Blocks::default();
        blocks.add_segment(0, ENDLESS, State::Unmapped);
        Self {
            page: class.growth(),
            block_alignment,
            blocks,
        }
    }

    /// Cuts a live block from a free one.
    fn take(&mut self, hole: BlockId, size: u64) -> BlockId {
        let block = self.blocks[hole];
        let start = Some(block.address)
            .filter(|_| size >= ALIGNED_FROM)
            .map(|address| address.next_multiple_of(self.block_alignment))
            .filter(|aligned| aligned + size <= block.end())
            .unwrap_or(block.address);
        self.blocks
            .change_part(hole, start..start + size, State::Live)
    }

    /// Best fit, where a block counts with the unmapped addresses that it could grow into.
    fn best_fit(&self, size: u64) -> Option<BlockId> {
        let blocks = &self.blocks;
        let reach = |id: BlockId| {
            let after = blocks[id].after.map(|after| &blocks[after]);
            let room = after.filter(|after| after.state == State::Unmapped);
            blocks[id].size + room.map_or(0, |room| room.size)
        };
        let mut fitting = blocks.free_from(size);
        let mut best = fitting.next()?;
        // A block reaches at least its own size, so only one that can grow is ever passed over.
        while reach(best) > blocks[best].size
            && let Some(next) = fitting.next().filter(|&next| reach(next) < reach(best))
        {
            best = next;
        }
        Some(best)
    }

    /// What to map of which blocks, at the lowest place where that makes a free block of `size`.
    fn growth(&self, size: u64) -> Option<Vec<(BlockId, Range<u64>)>> {
        let blocks = &self.blocks;
        blocks.unmapped().find_map(|unmapped| {
            let free = blocks[unmapped]
                .before
                .filter(|&it| blocks[it].state == State::Free);
            let end = blocks[free.unwrap_or(unmapped)].address.checked_add(size);
            let end = end.filter(|&end| end <= ENDLESS)?;
            let onwards = successors(Some(unmapped), |&id| blocks[id].after);
            let mut mappings = Vec::new();
            for id in onwards.take_while(|&id| blocks[id].address < end) {
                let block = blocks[id];
                let needed = (end - block.address).next_multiple_of(self.page);
                match block.state {
                    State::Live => return None,
                    State::Free => {}
                    State::Unmapped => {
                        mappings.push((id, block.address..block.address + block.size.min(needed)))
                    }
                }
            }
            Some(mappings)
        })
    }

    fn grow(&mut self, size: u64, driver: &mut Driver) -> Option<BlockId> {
        let mappings = self.growth(size)?;
        let bytes = mappings.iter().map(|(_, it)| it.end - it.start).sum();
        if !driver.has_room(bytes) {
            return None;
        }
        driver.take(bytes, self.calls_for(bytes));
        // Each merges with those before it.
        let mut hole = None;
        for (id, pages) in mappings {
            hole = Some(self.blocks.change_part(id, pages, State::Free));
        }
        hole
    }

    fn unmap_free_pages(&mut self, driver: &mut Driver) {
        for id in Vec::from_iter(self.blocks.free_from(self.page)) {
            let (address, end) = (self.blocks[id].address, self.blocks[id].end());
            let pages = address.next_multiple_of(self.page)..end - end % self.page;
            if !pages.is_empty() {
                let bytes = pages.end - pages.start;
                driver.give(bytes, self.calls_for(bytes));
                self.blocks.change_part(id, pages, State::Unmapped);
            }
        }
    }

    fn calls_for(&self, bytes: u64) -> u64 {
        CALLS_PER_PAGE * (bytes / self.page)
    }
}

/// By [`SizeClass`].
pub(super) struct ExpandableSegments([Segment; 2]);

impl ExpandableSegments {
    pub(super) fn on_cuda() -> Self {
        Self([SizeClass::Small, SizeClass::Large].map(|class| Segment::new(class, 1)))
    }

    pub(super) fn on_npu() -> Self {
        Self(
            [SizeClass::Small, SizeClass::Large]
                .map(|class| Segment::new(class, NPU_BLOCK_ALIGNMENT)),
        )
    }
}

impl Allocator for ExpandableSegments {
    fn alloc(&mut self, size: u64, driver: &mut Driver) -> Option<BlockId> {
        let segment = &mut self.0[SizeClass::of(size) as usize];
        let hole = segment
            .best_fit(size)
            .or_else(|| segment.grow(size, driver))?;
        Some(segment.take(hole, size))
    }

    fn empty_cache(&mut self, driver: &mut Driver) {
        for segment in &mut self.0 {
            segment.unmap_free_pages(driver);
        }
    }

    fn free(&mut self, block: BlockId, class: SizeClass) {
        self.0[class as usize].blocks.free(block);
    }
}
