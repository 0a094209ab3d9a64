//! Free ranges that merge with their neighbours. No queued work touches them, so anyone may have them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Debug, Default)]
pub(crate) struct Gaps {
    ends: BTreeMap<u64, u64>,
    by_size: BTreeSet<(u64, u64)>,
}

impl Gaps {
    /// Adds a range, and returns the gap that it has become part of.
    pub(crate) fn give(&mut self, mut range: Range<u64>) -> Range<u64> {
        if let Some(before) = self.ending_at(range.start) {
            self.remove(&before);
            range.start = before.start;
        }
        if let Some(&end) = self.ends.get(&range.end) {
            self.remove(&(range.end..end));
            range.end = end;
        }
        self.insert(range.clone());
        range
    }

    /// Removes `part`, which lies in `gap`.
    pub(crate) fn take(&mut self, gap: &Range<u64>, part: &Range<u64>) {
        self.remove(gap);
        self.insert(gap.start..part.start);
        self.insert(part.end..gap.end);
    }

    pub(crate) fn ending_at(&self, end: u64) -> Option<Range<u64>> {
        self.ends
            .range(..end)
            .next_back()
            .map(|(start, end)| *start..*end)
            .filter(|gap| gap.end == end)
    }

    pub(crate) fn starting_at(&self, start: u64) -> Option<Range<u64>> {
        self.ends.get(&start).map(|end| start..*end)
    }

    /// The gaps of at least `size`, smallest first.
    pub(crate) fn fitting(&self, size: u64) -> impl Iterator<Item = Range<u64>> {
        self.by_size
            .range((size, 0)..)
            .map(|&(size, start)| start..start + size)
    }

    pub(crate) fn containing(&self, offset: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.ends.range(..=offset).next_back()?;
        (offset < end).then_some(start..end)
    }

    pub(crate) fn largest(&self) -> Option<Range<u64>> {
        self.by_size
            .last()
            .map(|&(size, start)| start..start + size)
    }

    /// The highest gap of at least `size`.
    pub(crate) fn last_fitting(&self, size: u64) -> Option<Range<u64>> {
        self.iter().rfind(|gap| gap.end - gap.start >= size)
    }

    /// All gaps, lowest first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = Range<u64>> {
        self.ends.iter().map(|(start, end)| *start..*end)
    }

    fn insert(&mut self, gap: Range<u64>) {
        if !gap.is_empty() {
            self.ends.insert(gap.start, gap.end);
            self.by_size.insert((gap.end - gap.start, gap.start));
        }
    }

    fn remove(&mut self, gap: &Range<u64>) {
        self.ends.remove(&gap.start);
        self.by_size.remove(&(gap.end - gap.start, gap.start));
    }
}
