//! A source that maps pages on demand, and moves idle ones when it may map no more.
//!
//! Whatever a stream's heap holds is mapped, so allocating from a heap never looks at pages.

use std::ops::Range;

use device_abstraction::{AddressSpace, Context, MemoryInfo};

use super::source::Source;
use crate::error::Room;
use crate::gaps::Gaps;
use crate::{RangeAllocator, Result, round_down};

/// How many of the tightest gaps are compared for the pages that they already have.
const GAPS_COMPARED: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Page {
    Unmapped,
    /// Mapped, and wholly inside a gap.
    Idle,
    /// Mapped, and at least partly in a stream's heap.
    Used,
}

pub(super) struct PageSource {
    context: Context,
    space: AddressSpace,
    gaps: Gaps,
    page_size: u64,
    /// Pages past the end of this are unmapped.
    pages: Vec<Page>,
    limit: usize,
    mapped: usize,
    idle: usize,
    driver_calls: u64,
}

/// A part of a gap that could be supplied.
struct Candidate {
    gap: Range<u64>,
    part: Range<u64>,
    unmapped: usize,
    /// The pages that it would add to those in use.
    pinned: usize,
}

impl PageSource {
    pub(super) fn new(
        context: &Context,
        space: AddressSpace,
        page_size: u64,
        limit: u64,
        driver_calls: u64,
    ) -> Self {
        let mut gaps = Gaps::default();
        gaps.give(0..space.buffer().len());
        let (context, limit) = (context.clone(), (limit / page_size) as usize);
        Self {
            context,
            space,
            gaps,
            page_size,
            pages: Vec::new(),
            limit,
            mapped: 0,
            idle: 0,
            driver_calls,
        }
    }

    fn touched(&self, range: &Range<u64>) -> Range<usize> {
        (range.start / self.page_size) as usize..range.end.div_ceil(self.page_size) as usize
    }

    fn candidate(&self, gap: &Range<u64>, start: u64, size: u64) -> Candidate {
        // The rest of the last page comes too, so that the next small requests find it in the heap.
        let part = start..(start + size).next_multiple_of(self.page_size).min(gap.end);
        let touched = self.touched(&part);
        let known =
            &self.pages[touched.start.min(self.pages.len())..touched.end.min(self.pages.len())];
        let count = |state| known.iter().filter(|page| **page == state).count();
        let pinned = touched.len() - count(Page::Used);
        Candidate {
            gap: gap.clone(),
            part,
            unmapped: pinned - count(Page::Idle),
            pinned,
        }
    }

    /// The place that needs the fewest driver calls, of those that add at most `spare` pages to the used ones.
    fn choose(&self, heap: &RangeAllocator, size: u64, spare: usize) -> Option<Candidate> {
        let tightest = self
            .gaps
            .fitting(size)
            .take(GAPS_COMPARED)
            .map(|gap| self.candidate(&gap, gap.start, size));
        let top = self.gaps.iter().next_back().and_then(|gap| {
            let missing = size - heap.hole_ending_at(gap.start);
            (missing <= gap.end - gap.start).then(|| self.candidate(&gap, gap.start, missing))
        });
        let affordable = |candidate: &Candidate| candidate.pinned <= spare;
        tightest
            .chain(top)
            .filter(affordable)
            .min_by_key(|candidate| candidate.unmapped)
            .or_else(|| {
                // At most the two end pages can be shared, so only then can another place do better.
                let close = (size / self.page_size) as usize <= spare + 2;
                self.gaps
                    .fitting(size)
                    .take_while(|_| close)
                    .find_map(|gap| {
                        let starts = [gap.start, gap.end - size];
                        starts
                            .into_iter()
                            .map(|start| self.candidate(&gap, start, size))
                            .find(affordable)
                    })
            })
    }

    /// Makes our record of a page agree with the driver, also after a call that failed half way.
    fn refresh(&mut self, page: usize) {
        let (was, is) = (
            self.pages[page] != Page::Unmapped,
            self.space.is_mapped(page as u64),
        );
        self.pages[page] = if is { Page::Idle } else { Page::Unmapped };
        self.mapped = self.mapped + usize::from(is) - usize::from(was);
        self.idle = self.idle + usize::from(is) - usize::from(was);
    }

    fn unmap(&mut self, page: usize) -> Result<()> {
        self.driver_calls += 2;
        let result = self.space.unmap(page as u64);
        self.refresh(page);
        Ok(result?)
    }

    /// Puts memory behind `wanted`: new pages up to `budget`, noted in `fresh`, and then idle ones.
    fn back(
        &mut self,
        wanted: Range<usize>,
        mut budget: usize,
        fresh: &mut Vec<usize>,
    ) -> Result<bool> {
        let mut donors = (0..self.pages.len())
            .rev()
            .filter(|page| !wanted.contains(page));
        for page in wanted.clone() {
            if self.pages[page] == Page::Unmapped && fresh.len() < budget {
                self.driver_calls += 2;
                match self.space.map(page as u64) {
                    Ok(()) => fresh.push(page),
                    // Another process was quicker.
                    Err(error) if error.is_out_of_memory() => budget = 0,
                    Err(error) => return Err(error.into()),
                }
                self.refresh(page);
            }
            if self.pages[page] == Page::Unmapped {
                let Some(donor) = donors.find(|donor| self.pages[*donor] == Page::Idle) else {
                    return Ok(false);
                };
                self.driver_calls += 2;
                let result = self.space.move_page(donor as u64, page as u64);
                self.refresh(donor);
                self.refresh(page);
                result?;
            }
        }
        Ok(true)
    }
}

impl Source for PageSource {
    fn supply(&mut self, heap: &RangeAllocator, size: u64) -> Result<Option<Range<u64>>> {
        let mut budget = self.limit - self.mapped;
        let mut choice = self.choose(heap, size, budget + self.idle);
        if budget > 0 && choice.as_ref().is_some_and(|choice| choice.unmapped > 1) {
            // Asking first saves mapping many pages only to give them back.
            self.driver_calls += 1;
            let available = (self.context.memory_info()?.free / self.page_size) as usize;
            if available < budget {
                budget = available;
                choice = self.choose(heap, size, budget + self.idle);
            }
        }
        let Some(Candidate { gap, part, .. }) = choice else {
            return Ok(None);
        };
        let touched = self.touched(&part);
        self.pages
            .resize(self.pages.len().max(touched.end), Page::Unmapped);
        let mut fresh = Vec::new();
        let backed = self.back(touched.clone(), budget, &mut fresh);
        if backed != Ok(true) {
            let undone = fresh.into_iter().try_for_each(|page| self.unmap(page));
            return backed.and(undone).map(|()| None);
        }
        for page in &mut self.pages[touched] {
            self.idle -= usize::from(std::mem::replace(page, Page::Used) == Page::Idle);
        }
        self.gaps.take(&gap, &part);
        Ok(Some(part))
    }

    fn give(&mut self, range: Range<u64>) {
        let touched = self.touched(&range);
        let gap = self.gaps.give(range);
        let inside =
            gap.start.div_ceil(self.page_size) as usize..(gap.end / self.page_size) as usize;
        for page in touched.start.max(inside.start)..touched.end.min(inside.end) {
            self.pages[page] = Page::Idle;
            self.idle += 1;
        }
    }

    fn trim(&mut self) -> Result<()> {
        (0..self.pages.len()).try_for_each(|page| {
            if self.pages[page] == Page::Idle {
                self.unmap(page)
            } else {
                Ok(())
            }
        })
    }

    fn reserved(&self) -> u64 {
        self.mapped as u64 * self.page_size
    }

    fn idle(&self) -> Vec<Range<u64>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for gap in self.gaps.iter() {
            let known = self
                .touched(&gap)
                .take_while(|page| *page < self.pages.len());
            for page in known.filter(|page| self.pages[*page] != Page::Unmapped) {
                let start = page as u64 * self.page_size;
                let piece = gap.start.max(start)..gap.end.min(start + self.page_size);
                match ranges.last_mut() {
                    Some(last) if last.end == piece.start => last.end = piece.end,
                    _ => ranges.push(piece),
                }
            }
        }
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
        self.driver_calls
    }
}
