//! Completes a layout when there is no time to search, as a best-fit allocator would.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Range;

use super::instance::{Instance, Layout};

/// Puts the items that have no offset above all others, in one sweep through time.
pub(super) fn finish(instance: &Instance, offsets: Vec<Option<u64>>) -> Layout {
    let ends = instance
        .items
        .iter()
        .zip(&offsets)
        .filter_map(|(item, &at)| Some(at? + item.size));
    let mut holes = Holes {
        top: ends.max().unwrap_or(0),
        ..Holes::default()
    };
    let mut rest: Vec<usize> = (0..offsets.len())
        .filter(|&item| offsets[item].is_none())
        .collect();
    rest.sort_by_key(|&item| instance.span(item).start);
    let mut offsets: Vec<u64> = offsets.into_iter().map(Option::unwrap_or_default).collect();
    let mut alive = BinaryHeap::new();
    for index in rest {
        let item = &instance.items[index];
        let span = instance.span(index);
        while let Some(&Reverse((end, start, size))) = alive.peek()
            && end <= span.start
        {
            alive.pop();
            holes.give(start..start + size);
        }
        let size = item.size + (item.alignment - 1);
        let start = holes.take(size);
        offsets[index] = item.align_up(start);
        holes.give(start..offsets[index]);
        holes.give(offsets[index] + item.size..start + size);
        alive.push(Reverse((span.end, offsets[index], item.size)));
    }
    instance.layout(offsets)
}

/// What is free below `top`. Everything above it is free too.
#[derive(Default)]
struct Holes {
    top: u64,
    size_at: BTreeMap<u64, u64>,
    by_size: BTreeSet<(u64, u64)>,
}

impl Holes {
    fn take(&mut self, size: u64) -> u64 {
        let Some(&(room, start)) = self.by_size.range((size, 0)..).next() else {
            self.top += size;
            return self.top - size;
        };
        self.remove(start);
        self.insert(start + size..start + room);
        start
    }

    fn give(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start == end {
            return;
        }
        if let Some((&below, &size)) = self.size_at.range(..start).next_back()
            && below + size == start
        {
            start -= self.remove(below);
        }
        end += self.remove(end);
        if end == self.top {
            self.top = start
        } else {
            self.insert(start..end)
        }
    }

    fn insert(&mut self, hole: Range<u64>) {
        if !hole.is_empty() {
            self.size_at.insert(hole.start, hole.end - hole.start);
            self.by_size.insert((hole.end - hole.start, hole.start));
        }
    }

    /// Returns the size of the hole that began there, or 0.
    fn remove(&mut self, start: u64) -> u64 {
        self.size_at
            .remove(&start)
            .inspect(|&size| _ = self.by_size.remove(&(size, start)))
            .unwrap_or(0)
    }
}
