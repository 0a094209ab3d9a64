//! Where a pool's memory comes from.

use std::ops::Range;

use device_abstraction::MemoryInfo;

use super::class::Class;
use crate::arena::Lease;
use crate::error::Room;
use crate::gaps::Gaps;
use crate::{RangeAllocator, Result, align_down};

/// A request that a stream's heap has no hole for.
pub(super) struct Need<'a> {
    pub(super) heap: &'a RangeAllocator,
    pub(super) class: Class,
    pub(super) size: u64,
    /// The bytes that the stream holds already.
    pub(super) held: u64,
}

/// Supplies the streams' heaps with ranges that have memory behind them, and takes them back.
pub(super) trait Source: Send {
    /// A range that, added to the heap, makes a hole of at least the size needed; `None` if there is no room.
    fn supply(&mut self, need: &Need<'_>) -> Result<Option<Range<u64>>>;
    /// Supplies just this range, if no stream holds any of it and there is room.
    fn supply_exactly(&mut self, range: &Range<u64>) -> Result<bool>;
    /// Stops growth at about `bytes`, and returns where exactly.
    fn set_limit(&mut self, bytes: u64) -> u64;
    /// From now on, moves unused memory rather than hold more than `bytes`. Gives what that leaves for new blocks.
    fn prefer_within(&mut self, _bytes: u64) -> u64 {
        u64::MAX
    }
    /// What is mapped, lowest first, and where the offsets end.
    fn runs(&self) -> (Vec<Range<u64>>, u64) {
        (Vec::new(), 0)
    }
    /// Whether persistent blocks come from the other end of its range than common ones.
    fn has_far_end(&self) -> bool;
    /// Takes back a range that no queued work touches.
    fn give(&mut self, range: Range<u64>);
    /// Lets go of as much unused memory as it can. What lies wholly in one of the ranges `to_keep` may stay.
    fn trim(&mut self, to_keep: &[Range<u64>]) -> Result<()>;
    /// Lets go of the blocks that were never freed, too. No queued work touches them, and no call follows.
    fn close(&mut self) {}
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
    fn page_size(&self) -> Option<u64> {
        None
    }
    /// Learns of a new peak of live bytes.
    fn note_peak(&self, _live: u64) {}
    fn driver_calls(&self) -> u64;
}

/// Borrows exactly what is missing from the arena's static end, which costs no driver call.
pub(super) struct ArenaSource {
    lease: Lease,
    gaps: Gaps,
    limit: u64,
    reserved: u64,
    /// Whether the arena is the pool's own, so that no dynamic block needs its far end.
    owns_arena: bool,
}

impl ArenaSource {
    pub(super) fn new(lease: Lease, limit: u64, owns_arena: bool) -> Self {
        Self {
            lease,
            gaps: Gaps::default(),
            limit,
            reserved: 0,
            owns_arena,
        }
    }

    /// The last `size` bytes of the furthest gap or free range of the arena that has as many.
    fn take_from_far_end(&mut self, size: u64) -> Option<Range<u64>> {
        let gap = self.gaps.last_fitting(size);
        let beyond = gap.as_ref().map_or(0, |gap| gap.end);
        if let Some(part) = self.lease.borrow_last(size, beyond) {
            self.reserved += size;
            return Some(part);
        }
        let gap = gap?;
        let part = gap.end - size..gap.end;
        self.gaps.take(&gap, &part);
        Some(part)
    }
}

impl Source for ArenaSource {
    fn supply(&mut self, need: &Need<'_>) -> Result<Option<Range<u64>>> {
        let Need {
            heap, class, size, ..
        } = *need;
        if class == Class::Persistent
            && self.owns_arena
            && let Some(part) = self.take_from_far_end(size)
        {
            return Ok(Some(part));
        }
        let fitting = self.gaps.fitting(size).next();
        if let Some(gap) = fitting {
            let part = gap.start..gap.start + size;
            self.gaps.take(&gap, &part);
            return Ok(Some(part));
        }
        let missing = |start| size.saturating_sub(heap.hole_ending_at(start));
        let Some((part, borrowed)) = self.lease.grow(
            &mut self.gaps,
            self.limit.saturating_sub(self.reserved),
            missing,
        ) else {
            return Ok(None);
        };
        self.reserved += borrowed;
        let gap = self
            .gaps
            .starting_at(part.start)
            .expect("the lease made this gap");
        self.gaps.take(&gap, &part);
        Ok(Some(part))
    }

    fn supply_exactly(&mut self, range: &Range<u64>) -> Result<bool> {
        let most = self.limit.saturating_sub(self.reserved);
        let Some(borrowed) = self.lease.cover(&mut self.gaps, most, range) else {
            return Ok(false);
        };
        self.reserved += borrowed;
        let gap = self
            .gaps
            .containing(range.start)
            .expect("the lease made this gap");
        self.gaps.take(&gap, range);
        Ok(true)
    }

    fn set_limit(&mut self, bytes: u64) -> u64 {
        self.limit = align_down(bytes).min(self.lease.capacity);
        self.limit
    }

    fn has_far_end(&self) -> bool {
        self.owns_arena
    }

    fn give(&mut self, range: Range<u64>) {
        self.gaps.give(range);
    }

    fn trim(&mut self, _: &[Range<u64>]) -> Result<()> {
        for gap in std::mem::take(&mut self.gaps).iter() {
            self.reserved -= gap.end - gap.start;
            self.lease.give_back(gap);
        }
        Ok(())
    }

    fn close(&mut self) {
        self.lease.give_back_all();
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
        // Making an arena asks for the free memory, and allocates.
        if self.owns_arena { 2 } else { 0 }
    }
}
