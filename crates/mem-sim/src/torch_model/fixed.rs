//! The default policy: blocks are cut from driver allocations, and never merge across two of them.

use std::collections::{BTreeMap, BTreeSet};

use super::parts::{Allocator, Driver, MIB, MIN_BLOCK, SizeClass};

/// A request of at least this size gets a segment of its own.
const OWN_SEGMENT: u128 = 10 * MIB;
const SEGMENT_ROUNDING: u128 = 2 * MIB;

#[derive(Clone, Copy)]
struct Block {
    size: u128,
    segment: u128,
}

#[derive(Default)]
pub(super) struct FixedSegments {
    blocks: BTreeMap<u128, Block>,
    /// Free blocks by class, size and address.
    free: BTreeSet<(SizeClass, u128, u128)>,
    /// Sizes by address.
    segments: BTreeMap<u128, u128>,
    next_address: u128,
    /// A block of this size or more is never split, nor given to a much smaller request.
    max_split: u128,
}

impl FixedSegments {
    pub(super) fn new(max_split_bytes: Option<u64>) -> Self {
        Self {
            max_split: max_split_bytes.unwrap_or(u64::MAX).into(),
            ..Self::default()
        }
    }

    fn may_serve(&self, block: u128, request: u128) -> bool {
        if request < self.max_split {
            block < self.max_split
        } else {
            block < request + SizeClass::Large.growth()
        }
    }

    fn add_segment(&mut self, request: u128, driver: &mut Driver) -> Option<u128> {
        let size = if request < OWN_SEGMENT {
            SizeClass::of(request).growth()
        } else {
            request.next_multiple_of(SEGMENT_ROUNDING)
        };
        if !driver.has_room(size) {
            return None;
        }
        driver.take(size, 1);
        let segment = self.next_address;
        self.next_address += size;
        self.segments.insert(segment, size);
        self.blocks.insert(segment, Block { size, segment });
        Some(segment)
    }
}

impl Allocator for FixedSegments {
    fn empty_cache(&mut self, driver: &mut Driver) {
        self.free.retain(|&(_, size, address)| {
            let is_whole_segment = self.segments.get(&address) == Some(&size);
            if is_whole_segment {
                self.segments.remove(&address);
                self.blocks.remove(&address);
                driver.give(size, 1);
            }
            !is_whole_segment
        });
    }

    fn alloc(&mut self, size: u128, driver: &mut Driver) -> Option<u128> {
        let class = SizeClass::of(size);
        let mut fitting = self.free.range((class, size, 0)..=(class, u128::MAX, 0));
        let best = fitting.next().copied();
        let address = match best.filter(|&(_, block, _)| self.may_serve(block, size)) {
            Some(found) => self.free.take(&found)?.2,
            None => self.add_segment(size, driver)?,
        };
        let block = self.blocks[&address];
        let rest = block.size - size;
        let splits = match class {
            SizeClass::Small => rest >= MIN_BLOCK,
            SizeClass::Large => rest > MIB && size < self.max_split,
        };
        if splits {
            self.blocks.insert(address, Block { size, ..block });
            self.blocks.insert(
                address + size,
                Block {
                    size: rest,
                    ..block
                },
            );
            self.free.insert((class, rest, address + size));
        }
        Some(address)
    }

    fn free(&mut self, mut address: u128, class: SizeClass) {
        let mut block = self.blocks[&address];
        let neighbours = [
            self.blocks.range(address + 1..).next(),
            self.blocks.range(..address).next_back(),
        ];
        let neighbours = neighbours.map(|found| found.map(|(&at, &other)| (at, other)));
        for (at, other) in neighbours.into_iter().flatten() {
            if other.segment == block.segment && self.free.remove(&(class, other.size, at)) {
                self.blocks.remove(&at.max(address));
                address = at.min(address);
                block.size += other.size;
            }
        }
        self.blocks.insert(address, block);
        self.free.insert((class, block.size, address));
    }
}
