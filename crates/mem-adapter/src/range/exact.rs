//! Taking a range that the caller has chosen.

use std::ops::Range;

use super::node::{ABSENT, END, HOLE, NONE};
use super::{Allocation, RangeAllocator};

impl RangeAllocator {
    /// Takes `range` if it lies in one hole. The search walks from the allocation with index `near`, or from the
    /// start if there is none.
    #[inline(always)]
    pub(crate) fn alloc_at(&mut self, range: Range<u64>, near: u32) -> Option<Allocation> {
        let nodes = &self.nodes[..];
        let is_live = nodes
            .get(near as usize)
            .is_some_and(|node| node.state > ABSENT);
        let mut id = if is_live { near } else { NONE };
        let mut node = &nodes[id as usize];
        while node.offset > range.start {
            id = node.prev;
            node = &nodes[id as usize];
        }
        while node.offset + node.size <= range.start && id != END {
            id = node.next;
            node = &nodes[id as usize];
        }
        let hole = node.offset..node.offset + node.size;
        if node.state != HOLE || range.end > hole.end {
            return None;
        }
        let is_top = node.next == END;
        if !is_top {
            self.holes.remove(&mut self.nodes, id);
        }
        if hole.start < range.start {
            let below = self.cut_front(id, range.start - hole.start);
            self.nodes[below as usize].state = HOLE;
            self.holes.insert(&mut self.nodes, below);
        }
        if range.end < hole.end {
            let rest = id;
            id = self.cut_front(rest, range.end - range.start);
            if !is_top {
                self.holes.insert(&mut self.nodes, rest);
            }
        }
        Some(self.issue(id))
    }

    /// The highest stretch that overlaps `range` and is not ours.
    pub(crate) fn absent_at(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let top = self.nodes[END as usize].offset;
        if range.end > top {
            return Some(top..u64::MAX);
        }
        let (&start, &id) = self.absent.range(..range.end).next_back()?;
        let end = start + self.nodes[id as usize].size;
        (end > range.start).then_some(start..end)
    }

    /// How much it must grow at the top for a block of `size`.
    pub(crate) fn lack_for(&self, size: u64) -> u64 {
        match self.hole_for(size) {
            Some(_) => 0,
            None => size - self.hole_ending_at(self.nodes[END as usize].offset),
        }
    }

    /// How much of `range` is not ours.
    pub(crate) fn absent_bytes(&self, range: &Range<u64>) -> u64 {
        let overlap = |(piece, _): (Range<u64>, _)| {
            piece
                .end
                .min(range.end)
                .saturating_sub(piece.start.max(range.start))
        };
        range.end - range.start - self.pieces().map(overlap).sum::<u64>()
    }

    /// The bytes in the holes that are smaller than `size` and that growth at the top cannot extend.
    pub(crate) fn inner_hole_bytes_under(&self, size: u64) -> u64 {
        let top = self.nodes[END as usize].offset;
        self.holes()
            .filter(|hole| hole.end < top)
            .map(|hole| hole.end - hole.start)
            .filter(|bytes| *bytes < size)
            .sum()
    }
}
