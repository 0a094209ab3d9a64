//! The memory behind a paged pool's addresses.
//!
//! Each mapping costs two messages to the device, whatever its size. So while there is room to spare, several
//! pages are mapped as one run. A run can be given up only as a whole, so runs shrink to single pages as the pool
//! nears its limit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use device_abstraction::{AddressSpace, Context, DeviceAddress};

use super::hooks::{Activity, Hooks};
use crate::Result;

/// A run takes at most this part of the room that is left, which bounds what a live block can pin.
const RUNS_PER_ROOM: u64 = 2048;
/// A run reaches past its request by at most this part of what is mapped.
const MAPPED_PER_PAGE_AHEAD: u64 = 32;
/// Obtaining and mapping, unmapping and returning, or unmapping and mapping again.
const CALLS_PER_CHANGE: u64 = 2;

/// All sizes and positions are in pages.
pub(super) struct Runs {
    context: Context,
    space: AddressSpace,
    pub(super) page_size: u64,
    pub(super) longest: u64,
    limit: u64,
    /// Past this many pages, idle ones are used before any new one.
    preferred_limit: u64,
    most: u64,
    hooks: Hooks,
    /// How many pages the device could have given in all, when it was last asked.
    ceiling: u64,
    /// The end of each run, by its first page.
    ends: BTreeMap<u64, u64>,
    /// The first pages of the runs that no stream holds any part of.
    idle: BTreeSet<u64>,
    pub(super) mapped_pages: u64,
    pub(super) idle_pages: u64,
    pub(super) driver_calls: u64,
}

/// How a paged pool is cut up.
pub(super) struct Paging {
    pub(super) page_size: u64,
    /// The most pages in a run.
    pub(super) longest_run: u64,
    /// The most pages that may be mapped.
    pub(super) limit: u64,
    /// The pages that the device has in all.
    pub(super) most: u64,
    /// The pages that the device has free.
    pub(super) available: u64,
}

/// Whether the last run for a request may be longer than that needs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Ahead,
    Exact,
}

/// What it would take to use some pages.
pub(super) struct Cost {
    pub(super) unmapped: u64,
    /// The pages that would be added to those that cannot be given up.
    pub(super) pinned: u64,
}

impl Runs {
    pub(super) fn new(
        context: &Context,
        space: AddressSpace,
        paging: &Paging,
        hooks: Hooks,
        driver_calls: u64,
    ) -> Self {
        Self {
            context: context.clone(),
            space,
            page_size: paging.page_size,
            longest: paging.longest_run,
            limit: paging.limit,
            preferred_limit: u64::MAX,
            most: paging.most,
            hooks,
            ceiling: paging.available,
            ends: BTreeMap::new(),
            idle: BTreeSet::new(),
            mapped_pages: 0,
            idle_pages: 0,
            driver_calls,
        }
    }

    pub(super) fn page_count(&self) -> u64 {
        self.space.buffer().len() / self.page_size
    }

    /// The new pages that the limit allows.
    pub(super) fn budget(&self) -> u64 {
        self.limit.saturating_sub(self.mapped_pages)
    }

    pub(super) fn set_limit(&mut self, pages: u64) -> u64 {
        self.limit = pages.min(self.most).min(self.page_count());
        self.limit
    }

    /// Sets the preferred limit, and gives the pages that it leaves beside those in use.
    pub(super) fn prefer_within(&mut self, pages: u64) -> u64 {
        self.preferred_limit = pages;
        pages
            .min(self.limit)
            .min(self.ceiling)
            .saturating_sub(self.mapped_pages - self.idle_pages)
    }

    /// Asks the device how many pages it has free.
    pub(super) fn ask_available(&mut self) -> Result<u64> {
        self.driver_calls += 1;
        let available = self.context.memory_info()?.free / self.page_size;
        self.ceiling = self.mapped_pages + available;
        Ok(available)
    }

    /// The most pages that the next mapping may have.
    pub(super) fn next_length(&self) -> u64 {
        let room = self
            .limit
            .min(self.ceiling)
            .saturating_sub(self.mapped_pages);
        (room / RUNS_PER_ROOM).clamp(1, self.preferred_length())
    }

    /// Pages can be moved to keep within the preferred limit only if runs are short.
    fn preferred_length(&self) -> u64 {
        (self.preferred_limit / RUNS_PER_ROOM).clamp(1, self.longest)
    }

    /// The runs that have a page in `pages`, highest first.
    pub(super) fn overlapping(&self, pages: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let below = self.ends.range(..pages.end).rev();
        below
            .map(|(&start, &end)| start..end)
            .take_while(move |run| run.end > pages.start)
    }

    pub(super) fn cost(&self, pages: Range<u64>) -> Cost {
        let mut unmapped = pages.end - pages.start;
        let mut idle = 0;
        for run in self.overlapping(pages.clone()) {
            unmapped -= run.end.min(pages.end) - run.start.max(pages.start);
            if self.idle.contains(&run.start) {
                idle += run.end - run.start;
            }
        }
        Cost {
            unmapped,
            pinned: unmapped + idle,
        }
    }

    /// Puts memory behind `wanted` and marks it as used: new pages up to `budget`, and then idle ones.
    /// If that is not enough, it gives the new pages back and returns `false`.
    pub(super) fn occupy(&mut self, wanted: Range<u64>, budget: u64, reach: Reach) -> Result<bool> {
        let ahead = u64::from(reach == Reach::Ahead) * self.mapped_pages / MAPPED_PER_PAGE_AHEAD;
        let reach = self.page_count().min(wanted.end + ahead);
        let mut fresh = Vec::new();
        let backed = self.back(&wanted, reach, budget, &mut fresh);
        if backed != Ok(true) {
            let undone = fresh.into_iter().try_for_each(|first| self.unmap(first));
            return backed.and(undone).map(|()| false);
        }
        for run in self.overlapping(wanted).collect::<Vec<_>>() {
            if self.idle.remove(&run.start) {
                self.idle_pages -= run.end - run.start;
            }
        }
        Ok(true)
    }

    /// Marks as idle the runs that have a page in `freed` and lie wholly in `unused`.
    pub(super) fn vacate(&mut self, freed: Range<u64>, unused: Range<u64>) {
        for run in self.overlapping(freed).collect::<Vec<_>>() {
            if unused.start <= run.start && run.end <= unused.end && self.idle.insert(run.start) {
                self.idle_pages += run.end - run.start;
            }
        }
    }

    pub(super) fn unmap_idle(&mut self, to_keep: &[Range<u64>]) -> Result<()> {
        for first in self.idle.clone() {
            if self.ends[&first] - first > self.preferred_length()
                || !to_keep
                    .iter()
                    .any(|pages| pages.start <= first && self.ends[&first] <= pages.end)
            {
                self.unmap(first)?;
            }
        }
        Ok(())
    }

    fn back(
        &mut self,
        wanted: &Range<u64>,
        reach: u64,
        mut budget: u64,
        fresh: &mut Vec<u64>,
    ) -> Result<bool> {
        let mut page = wanted.start;
        while page < wanted.end {
            if let Some(run) = self.overlapping(page..page + 1).next() {
                page = run.end;
                continue;
            }
            let next_run = self
                .ends
                .range(page..)
                .next()
                .map_or(reach, |(start, _)| *start);
            let mut length = (next_run.min(reach) - page)
                .min(self.next_length())
                .min(budget);
            if self.mapped_pages + length > self.preferred_limit {
                length = length.min(wanted.end - page);
            }
            if self.mapped_pages + length > self.preferred_limit
                && self.idle_run_outside(wanted).is_some()
            {
                length = 0;
            }
            if length > 0 {
                match self.map(page..page + length) {
                    Ok(()) => {
                        fresh.push(page);
                        budget -= length;
                    }
                    // Another process was quicker. Single pages may still be left.
                    Err(error) if error.is_out_of_memory() && length > 1 => {
                        self.ceiling = self.mapped_pages
                    }
                    Err(error) if error.is_out_of_memory() => budget = 0,
                    Err(error) => return Err(error.into()),
                }
                continue;
            }
            match self.idle_run_outside(wanted) {
                None => return Ok(false),
                Some(donor) if donor.end - donor.start == 1 => self.move_page(donor.start, page)?,
                // Memory is short, so it comes back as shorter runs.
                Some(donor) => {
                    self.unmap(donor.start)?;
                    budget += donor.end - donor.start;
                }
            }
        }
        Ok(true)
    }

    fn idle_run_outside(&self, wanted: &Range<u64>) -> Option<Range<u64>> {
        let above = self.idle.range(wanted.end..).rev();
        let below = self.idle.range(..wanted.start).rev();
        let mut runs = above.chain(below).map(|first| *first..self.ends[first]);
        runs.find(|run| run.start >= wanted.end || run.end <= wanted.start)
    }

    fn map(&mut self, run: Range<u64>) -> device_abstraction::Result<()> {
        self.driver_calls += CALLS_PER_CHANGE;
        self.space.map_run(run.clone())?;
        self.add_idle(run);
        Ok(())
    }

    fn unmap(&mut self, first: u64) -> Result<()> {
        self.driver_calls += CALLS_PER_CHANGE;
        let result = self.space.unmap(first);
        self.forget_if_unmapped(first);
        Ok(result?)
    }

    fn move_page(&mut self, from: u64, to: u64) -> Result<()> {
        self.driver_calls += CALLS_PER_CHANGE;
        let result = self.space.move_page(from, to);
        self.forget_if_unmapped(from);
        result?;
        self.add_idle(to..to + 1);
        Ok(())
    }

    fn add_idle(&mut self, run: Range<u64>) {
        self.ends.insert(run.start, run.end);
        self.idle.insert(run.start);
        self.mapped_pages += run.end - run.start;
        self.idle_pages += run.end - run.start;
        self.tell(run, |address, bytes| Activity::Mapped { address, bytes });
    }

    fn tell(&self, run: Range<u64>, activity: fn(DeviceAddress, u64) -> Activity) {
        let address = || {
            self.space
                .buffer()
                .address()
                .offset(run.start * self.page_size)
        };
        self.hooks
            .tell(|| activity(address(), (run.end - run.start) * self.page_size));
    }

    /// Makes our record of an idle run agree with the driver, also after a call that failed half way.
    fn forget_if_unmapped(&mut self, first: u64) {
        if !self.space.is_mapped(first)
            && let Some(end) = self.ends.remove(&first)
        {
            self.idle.remove(&first);
            self.mapped_pages -= end - first;
            self.idle_pages -= end - first;
            self.tell(first..end, |address, bytes| Activity::Unmapped {
                address,
                bytes,
            });
        }
    }
}
