//! Where a pool's memory comes from.

use std::ops::Range;

use device_abstraction::MemoryInfo;

use super::gaps::Gaps;
use crate::arena::Lease;
use crate::error::Room;
use crate::{RangeAllocator, Result};

/// Supplies the streams' heaps with ranges that have memory behind them, and takes them back.
pub(super) trait Source: Send {
    /// A range that, added to `heap`, makes a hole of at least `size`; `None` if there is no room.
    fn supply(&mut self, heap: &RangeAllocator, size: u64) -> Result<Option<Range<u64>>>;
    /// Takes back a range that no queued work touches.
    fn give(&mut self, range: Range<u64>);
    /// Lets go of as much unused memory as it can.
    fn trim(&mut self) -> Result<()>;
    /// The bytes held, used or not.
    fn reserved(&self) -> u64;
    /// The ranges that are held but belong to no stream, lowest first.
    fn idle(&self) -> Vec<Range<u64>>;
    /// How much could be held, apart from the pool's limit.
    fn room(&self, device: Option<MemoryInfo>) -> Room;
    fn held_by_others(&self, device: MemoryInfo) -> u64;
    /// The tag and size of the blocks that compete with the pool for its room.
    fn neighbours(&self) -> Vec<(String, u64)> {
        Vec::new()
    }
    /// Learns of a new peak of live bytes.
    fn note_peak(&self, _live: u64) {}
    fn driver_calls(&self) -> u64;
}

/// Grows the arena's static end by exactly what is missing, which costs no driver call.
pub(super) struct ArenaSource {
    lease: Lease,
    gaps: Gaps,
    limit: u64,
    reserved: u64,
    driver_calls: u64,
}

impl ArenaSource {
    pub(super) fn new(lease: Lease, limit: u64, driver_calls: u64) -> Self {
        Self { lease, gaps: Gaps::default(), limit, reserved: 0, driver_calls }
    }
}

impl Source for ArenaSource {
    fn supply(&mut self, heap: &RangeAllocator, size: u64) -> Result<Option<Range<u64>>> {
        let fitting = self.gaps.fitting(size).next();
        if let Some(gap) = fitting {
            let part = gap.start..gap.start + size;
            self.gaps.take(&gap, &part);
            return Ok(Some(part));
        }
        let mut last_gap = 0..0;
        let Some(grown) = self.lease.grow(|end| {
            last_gap = self.gaps.ending_at(end).unwrap_or(end..end);
            let at_hand = end - last_gap.start + heap.hole_ending_at(last_gap.start);
            Some(size.saturating_sub(at_hand)).filter(|missing| *missing <= self.limit - self.reserved)
        }) else {
            return Ok(None);
        };
        self.reserved += grown.end - grown.start;
        self.gaps.take(&last_gap, &last_gap);
        Ok(Some(last_gap.start..grown.end))
    }

    fn give(&mut self, range: Range<u64>) {
        self.gaps.give(range);
    }

    fn trim(&mut self) -> Result<()> {
        let last = self.gaps.iter().next_back();
        if let Some(gap) = last.filter(|gap| self.lease.shrink(gap)) {
            self.gaps.take(&gap, &gap);
            self.reserved -= gap.end - gap.start;
        }
        Ok(())
    }

    fn reserved(&self) -> u64 {
        self.reserved
    }

    fn idle(&self) -> Vec<Range<u64>> {
        self.gaps.iter().collect()
    }

    fn room(&self, _: Option<MemoryInfo>) -> Room {
        self.lease.room_beside(self.reserved)
    }

    fn held_by_others(&self, device: MemoryInfo) -> u64 {
        self.lease.held_by_others(device)
    }

    fn neighbours(&self) -> Vec<(String, u64)> {
        self.lease.neighbours()
    }

    fn note_peak(&self, live: u64) {
        self.lease.note_use(live);
    }

    fn driver_calls(&self) -> u64 {
        self.driver_calls
    }
}
