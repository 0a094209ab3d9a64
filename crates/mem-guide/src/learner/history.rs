//! One stream's latest requests, and what they would have needed without advice.

use mem_adapter::{Allocation, Pool, RangeAllocator};

use super::PAGE_BYTES;
use crate::demand::Demand;

/// With this many requests, the older half is forgotten.
pub(super) const MOST_REQUESTS: usize = 1 << 20;
const LIVE: u32 = 0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Seen {
    pub(super) size: u64,
    /// In requests, its own included.
    life: u32,
    is_shared: bool,
}

/// Requests are numbered from the stream's first.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    pub(super) first: u64,
    pub(super) seen: Vec<Seen>,
}

impl History {
    pub(super) fn now(&self) -> u64 {
        self.first + self.seen.len() as u64
    }

    #[inline]
    pub(super) fn allocate(&mut self, size: u64) {
        if self.seen.len() == MOST_REQUESTS {
            self.seen.drain(..MOST_REQUESTS / 2);
            self.first += MOST_REQUESTS as u64 / 2;
        }
        self.seen.push(Seen {
            size,
            life: LIVE,
            is_shared: false,
        });
    }

    #[inline]
    pub(super) fn free(&mut self, number: u64, is_shared: bool) {
        let life = (self.now() - number) as u32;
        if let Some(index) = number.checked_sub(self.first) {
            let seen = &mut self.seen[index as usize];
            (seen.life, seen.is_shared) = (life, is_shared);
        }
    }

    /// Each has its number as its recorded time.
    pub(super) fn demands(&self) -> Vec<Demand> {
        let demand = |(birth, seen): (usize, &Seen)| {
            let death = Some(birth + seen.life as usize)
                .filter(|death| seen.life != LIVE && *death < self.seen.len());
            let mut demand = Demand::new(seen.size, death);
            demand.is_shared = seen.is_shared;
            demand.recorded_at = (self.first + birth as u64) as i64;
            demand
        };
        self.seen.iter().enumerate().map(demand).collect()
    }
}

/// The two heaps of a pool that gets no advice, with no memory behind them.
pub(super) struct Shadow {
    heaps: [RangeAllocator; 2],
    /// How far each has reached.
    extents: [u64; 2],
}

/// A block of a shadow.
#[derive(Clone, Copy)]
pub(super) struct Shade(usize, Allocation);

impl Shadow {
    pub(super) fn new() -> Self {
        Self {
            heaps: [(); 2].map(|()| RangeAllocator::new(u64::MAX / 2)),
            extents: [0; 2],
        }
    }

    #[inline]
    pub(super) fn allocate(&mut self, size: u64, allocated_bytes: u64) -> Option<Shade> {
        let heap = usize::from(Pool::is_small(size, allocated_bytes));
        let allocation = self.heaps[heap].alloc(size)?;
        self.extents[heap] = self.extents[heap].max(allocation.offset() + size);
        Some(Shade(heap, allocation))
    }

    #[inline]
    pub(super) fn free(&mut self, Shade(heap, allocation): Shade) {
        self.heaps[heap].free(allocation);
    }

    pub(super) fn reserved_bytes(&self) -> u64 {
        self.extents
            .iter()
            .map(|bytes| bytes.next_multiple_of(PAGE_BYTES))
            .sum()
    }
}
