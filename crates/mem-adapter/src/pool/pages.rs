//! A source that maps pages on demand, and moves idle ones when it may map no more.
//!
//! Whatever a stream's heap holds is mapped, so allocating from a heap never looks at pages.

use std::ops::Range;

use device_abstraction::MemoryInfo;

use super::class::Class;
use super::runs::{Cost, Reach, Runs};
use super::source::{Need, Source};
use crate::error::Room;
use crate::gaps::Gaps;
use crate::{Result, round_down};

/// How many of the tightest gaps are compared for the pages that they already have.
const GAPS_COMPARED: usize = 16;

pub(super) struct PageSource {
    /// The addresses that no stream holds, mapped or not.
    gaps: Gaps,
    runs: Runs,
    page_size: u64,
}

/// A part of a gap that could be supplied.
struct Candidate {
    gap: Range<u64>,
    part: Range<u64>,
    cost: Cost,
}

impl PageSource {
    pub(super) fn new(runs: Runs) -> Self {
        let page_size = runs.page_size;
        let mut gaps = Gaps::default();
        gaps.give(0..runs.page_count() * page_size);
        Self {
            gaps,
            runs,
            page_size,
        }
    }

    fn touched(&self, range: &Range<u64>) -> Range<u64> {
        range.start / self.page_size..range.end.div_ceil(self.page_size)
    }

    fn candidate(&self, need: &Need<'_>, gap: &Range<u64>, part: Range<u64>) -> Candidate {
        // Some of the rest of the last page comes too, so that the next small requests find it in the heap.
        // It is no more than the stream holds already, so that many small streams share a page.
        let end = part
            .end
            .next_multiple_of(self.page_size)
            .min(part.end + need.held)
            .min(gap.end);
        Candidate {
            gap: gap.clone(),
            part: part.start..end,
            cost: self.runs.cost(self.touched(&part)),
        }
    }

    /// Where to put the request, with at most `budget` new pages.
    fn choose(&self, need: &Need<'_>, budget: u64) -> Option<Candidate> {
        let size = need.size;
        let at_start =
            |gap: &Range<u64>, size| self.candidate(need, gap, gap.start..gap.start + size);
        let at_end = |gap: &Range<u64>| self.candidate(need, gap, gap.end - size..gap.end);
        let spare = budget + self.runs.idle_pages;
        let is_affordable = |candidate: &Candidate| candidate.cost.pinned <= spare;

        if need.class == Class::Persistent
            && let Some(far) = self.gaps.last_fitting(size).as_ref().map(at_end)
            && far.cost.unmapped <= budget
        {
            return Some(far);
        }
        let tightest = self
            .gaps
            .fitting(size)
            .take(GAPS_COMPARED)
            .map(|gap| at_start(&gap, size));
        let extension = self.gaps.largest().and_then(|gap| {
            let missing = size - need.heap.hole_ending_at(gap.start);
            (missing <= gap.end - gap.start).then(|| at_start(&gap, missing))
        });
        let affordable = tightest.chain(extension).filter(is_affordable);
        if let Some(cheapest) = affordable.min_by_key(|candidate| candidate.cost.unmapped) {
            return Some(cheapest);
        }
        // Only the runs at its two ends can be in use already, so no other place saves more than those.
        if size / self.page_size > spare + 2 * self.runs.longest {
            return None;
        }
        let mut others = self
            .gaps
            .fitting(size)
            .flat_map(|gap| [at_start(&gap, size), at_end(&gap)]);
        others.find(is_affordable)
    }
}

impl Source for PageSource {
    fn supply(&mut self, need: &Need<'_>) -> Result<Option<Range<u64>>> {
        let mut budget = self.runs.budget();
        let mut choice = self.choose(need, budget);
        let needs_several_runs =
            |choice: &Candidate| choice.cost.unmapped > self.runs.next_length();
        if budget > 0 && choice.as_ref().is_some_and(needs_several_runs) {
            // Asking first saves mapping many pages only to give them back.
            let available = self.runs.ask_available()?;
            if available < budget {
                budget = available;
                choice = self.choose(need, budget);
            }
        }
        let Some(Candidate { gap, part, .. }) = choice else {
            return Ok(None);
        };
        if !self
            .runs
            .occupy(self.touched(&part), budget, Reach::Ahead)?
        {
            return Ok(None);
        }
        self.gaps.take(&gap, &part);
        Ok(Some(part))
    }

    fn supply_exactly(&mut self, range: &Range<u64>) -> Result<bool> {
        let gap = self.gaps.containing(range.start);
        let Some(gap) = gap.filter(|gap| range.end <= gap.end) else {
            return Ok(false);
        };
        let pages = self.touched(range);
        let budget = self.runs.budget();
        let is_affordable = self.runs.cost(pages.clone()).pinned <= budget + self.runs.idle_pages;
        if !is_affordable || !self.runs.occupy(pages, budget, Reach::Exact)? {
            return Ok(false);
        }
        self.gaps.take(&gap, range);
        Ok(true)
    }

    fn set_limit(&mut self, bytes: u64) -> u64 {
        self.runs.set_limit(bytes / self.page_size) * self.page_size
    }

    fn prefer_within(&mut self, bytes: u64) -> u64 {
        self.runs.prefer_within(bytes / self.page_size) * self.page_size
    }

    fn runs(&self) -> (Vec<Range<u64>>, u64) {
        let pages = self.runs.page_count();
        let in_bytes = |run: Range<u64>| run.start * self.page_size..run.end * self.page_size;
        let mut runs = Vec::from_iter(self.runs.overlapping(0..pages).map(in_bytes));
        runs.reverse();
        (runs, pages * self.page_size)
    }

    fn has_far_end(&self) -> bool {
        true
    }

    fn give(&mut self, range: Range<u64>) {
        let freed = self.touched(&range);
        let gap = self.gaps.give(range);
        self.runs.vacate(
            freed,
            gap.start.div_ceil(self.page_size)..gap.end / self.page_size,
        );
    }

    fn trim(&mut self, to_keep: &[Range<u64>]) -> Result<()> {
        let to_keep = Vec::from_iter(to_keep.iter().map(|range| self.touched(range)));
        self.runs.unmap_idle(&to_keep)
    }

    fn reserved(&self) -> u64 {
        self.runs.mapped_pages * self.page_size
    }

    fn idle(&self) -> Vec<Range<u64>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for gap in self.gaps.iter().rev() {
            for run in self.runs.overlapping(self.touched(&gap)) {
                let piece = gap.start.max(run.start * self.page_size)
                    ..gap.end.min(run.end * self.page_size);
                match ranges.last_mut() {
                    Some(above) if above.start == piece.end => above.start = piece.start,
                    _ => ranges.push(piece),
                }
            }
        }
        ranges.reverse();
        ranges
    }

    fn room(&self, device: Option<MemoryInfo>) -> Room {
        let (free, total) = device.map_or((0, u64::MAX), |device| (device.free, device.total));
        let now = self.reserved() + round_down(free, self.page_size);
        Room {
            now,
            without_mark: now,
            without_pools: now,
            without_others: round_down(total, self.page_size),
        }
    }

    fn held_by_others(&self, device: MemoryInfo) -> u64 {
        device
            .total
            .saturating_sub(device.free)
            .saturating_sub(self.reserved())
    }

    fn page_size(&self) -> Option<u64> {
        Some(self.page_size)
    }

    fn driver_calls(&self) -> u64 {
        self.runs.driver_calls
    }
}
