//! A value for each byte of a range, stored by runs.

use std::collections::BTreeMap;
use std::ops::Range;

/// Each run is stored at its start and lasts until the next; the first starts at 0.
pub(super) struct Intervals<V>(BTreeMap<u64, V>);

impl<V: Clone> Intervals<V> {
    pub(super) fn new(value: V) -> Self {
        Self(BTreeMap::from([(0, value)]))
    }

    fn run_at(&self, at: u64) -> (u64, &V) {
        let (start, value) = self.0.range(..=at).next_back().expect("a run starts at 0");
        (*start, value)
    }

    fn split(&mut self, at: u64) {
        let (start, value) = self.run_at(at);
        if start != at {
            self.0.insert(at, value.clone());
        }
    }

    /// The runs that meet a non-empty `range`, each with its first byte inside the range.
    pub(super) fn runs(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &V)> {
        let first = self.run_at(range.start).0;
        self.0
            .range(first..range.end)
            .map(move |(start, value)| (range.start.max(*start), value))
    }

    pub(super) fn update(&mut self, range: Range<u64>, change: impl FnMut(&mut V)) {
        self.split(range.start);
        self.split(range.end);
        self.0
            .range_mut(range)
            .map(|(_, value)| value)
            .for_each(change);
    }

    pub(super) fn set(&mut self, range: Range<u64>, value: V) {
        self.split(range.end);
        self.0
            .extract_if(range.start + 1..range.end, |_, _| true)
            .for_each(drop);
        self.0.insert(range.start, value);
    }
}
