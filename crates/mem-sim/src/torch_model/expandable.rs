//! Expandable segments: one range of addresses for each size class, mapped page by page.

use std::collections::{BTreeMap, BTreeSet};

use super::parts::{Allocator, Driver, MIB, SizeClass};

/// More addresses than any trace uses.
const ENDLESS: u128 = 1 << 120;
/// Obtaining and mapping, or unmapping and returning.
const CALLS_PER_PAGE: u128 = 2;

/// torch_npu starts a block of at least this size at a multiple of [`NPU_BLOCK_ALIGNMENT`], if its hole has room.
const ALIGNED_FROM: u128 = 2 * MIB;
const NPU_BLOCK_ALIGNMENT: u128 = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Live,
    Free,
    Unmapped,
}

struct Segment {
    page: u128,
    block_alignment: u128,
    /// Size and state by address. They tile the segment.
    blocks: BTreeMap<u128, (u128, State)>,
    /// The free blocks, by size and address.
    free: BTreeSet<(u128, u128)>,
    unmapped: BTreeSet<u128>,
}

impl Segment {
    fn new(class: SizeClass, block_alignment: u128) -> Self {
        Self {
            page: class.growth(),
            block_alignment,
            blocks: BTreeMap::from([(0, (ENDLESS, State::Unmapped))]),
            free: BTreeSet::new(),
            unmapped: BTreeSet::from([0]),
        }
    }

    fn remove(&mut self, address: u128) -> (u128, State) {
        let (size, state) = self.blocks.remove(&address).expect("a block starts here");
        self.unlist(address, size, state);
        (size, state)
    }

    fn unlist(&mut self, address: u128, size: u128, state: State) {
        match state {
            State::Live => {}
            State::Free => _ = self.free.remove(&(size, address)),
            State::Unmapped => _ = self.unmapped.remove(&address),
        }
    }

    /// Adds a block, in place of a live one that starts there. Unless it is live, it merges with neighbours in the same state.
    fn insert(&mut self, mut address: u128, mut size: u128, state: State) {
        if size == 0 {
            return;
        }
        if state != State::Live {
            if self.size_if(address + size, state) > 0 {
                size += self.remove(address + size).0;
            }
            if let Some(before) = self.start_before(address, state) {
                self.blocks.remove(&address);
                self.unlist(before, address - before, state);
                size += address - before;
                address = before;
            }
        }
        self.put(address, size, state);
    }

    /// Adds a block that has no neighbour to merge with, in place of any that starts there.
    fn put(&mut self, address: u128, size: u128, state: State) {
        if size == 0 {
            return;
        }
        self.blocks.insert(address, (size, state));
        match state {
            State::Live => {}
            State::Free => _ = self.free.insert((size, address)),
            State::Unmapped => _ = self.unmapped.insert(address),
        }
    }

    /// Puts the first `size` bytes of the block at `address` in another state.
    fn change_front(&mut self, address: u128, size: u128, state: State) {
        let (whole, old_state) = self.remove(address);
        self.insert(address, size, state);
        self.insert(address + size, whole - size, old_state);
    }

    /// Cuts a live block from the free one at `hole`, and returns its address.
    fn take(&mut self, hole: u128, size: u128) -> u128 {
        let (whole, _) = self.blocks[&hole];
        self.unlist(hole, whole, State::Free);
        let end = hole + whole;
        let aligned = hole.next_multiple_of(self.block_alignment);
        let start = if size >= ALIGNED_FROM && aligned + size <= end {
            aligned
        } else {
            hole
        };
        self.put(start, size, State::Live);
        self.put(hole, start - hole, State::Free);
        self.put(start + size, end - start - size, State::Free);
        start
    }

    /// The size of the block at `address` if it is in `state`, or else 0.
    fn size_if(&self, address: u128, state: State) -> u128 {
        match self.blocks.get(&address) {
            Some(&(size, found)) if found == state => size,
            _ => 0,
        }
    }

    /// The start of the block that ends at `address`, if it is in `state`.
    fn start_before(&self, address: u128, state: State) -> Option<u128> {
        let (&start, &(size, found)) = self.blocks.range(..address).next_back()?;
        (start + size == address && found == state).then_some(start)
    }

    /// Best fit, where a block counts with the unmapped addresses that it could grow into.
    fn best_fit(&self, size: u128) -> Option<u128> {
        let reach =
            |&(size, address): &(u128, u128)| size + self.size_if(address + size, State::Unmapped);
        let mut fitting = self.free.range((size, 0)..).peekable();
        let mut best = fitting.next()?;
        // A block reaches at least its own size, so only one that can grow is ever passed over.
        while reach(best) > best.0
            && let Some(next) = fitting.next_if(|next| reach(next) < reach(best))
        {
            best = next;
        }
        Some(best.1)
    }

    /// The lowest place where mapping pages makes a free block of `size`, and the start and size of each mapping.
    fn growth(&self, size: u128) -> (u128, Vec<(u128, u128)>) {
        let from = |&unmapped: &u128| {
            let start = self.start_before(unmapped, State::Free).unwrap_or(unmapped);
            let end = start + size;
            let mut mappings = Vec::new();
            for (&address, &(len, state)) in self.blocks.range(start..end) {
                match state {
                    State::Live => return None,
                    State::Free => {}
                    State::Unmapped => {
                        mappings.push((
                            address,
                            len.min((end - address).next_multiple_of(self.page)),
                        ));
                    }
                }
            }
            Some((start, mappings))
        };
        self.unmapped
            .iter()
            .find_map(from)
            .expect("the last block is endless")
    }

    fn grow(&mut self, size: u128, driver: &mut Driver) -> Option<u128> {
        let (start, mappings) = self.growth(size);
        let bytes = mappings.iter().map(|(_, len)| len).sum();
        if !driver.has_room(bytes) {
            return None;
        }
        driver.take(bytes, self.calls_for(bytes));
        for (address, len) in mappings {
            self.change_front(address, len, State::Free);
        }
        Some(start)
    }

    fn unmap_free_pages(&mut self, driver: &mut Driver) {
        for (size, address) in self.free.clone() {
            let end = address + size;
            let pages = address.next_multiple_of(self.page)..end - end % self.page;
            if !pages.is_empty() {
                let bytes = pages.end - pages.start;
                driver.give(bytes, self.calls_for(bytes));
                self.remove(address);
                self.insert(pages.start, bytes, State::Unmapped);
                self.insert(address, pages.start - address, State::Free);
                self.insert(pages.end, end - pages.end, State::Free);
            }
        }
    }

    fn calls_for(&self, bytes: u128) -> u64 {
        (CALLS_PER_PAGE * bytes / self.page) as u64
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
    fn alloc(&mut self, size: u128, driver: &mut Driver) -> Option<u128> {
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

    fn free(&mut self, address: u128, class: SizeClass) {
        let segment = &mut self.0[class as usize];
        let (size, _) = segment.blocks[&address];
        segment.insert(address, size, State::Free);
    }
}
