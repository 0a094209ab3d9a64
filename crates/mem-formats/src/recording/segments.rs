//! The address ranges that PyTorch's allocator held, and when.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub(super) addresses: Range<u64>,
    pub(super) during: Range<i64>,
    /// Mapped pages join their neighbours, which two allocations from the driver never do.
    pub(super) is_expandable: bool,
}

/// Memory was taken from the driver, or given back.
#[derive(Clone, Debug)]
pub(super) struct Change {
    pub(super) time: i64,
    pub(super) addresses: Range<u64>,
    pub(super) grows: bool,
    pub(super) is_expandable: bool,
}

/// A snapshot holds only the last state, so the history is found by undoing each change. `last` begin at 0.
pub(super) fn history(last: Vec<Segment>, changes: &[Change]) -> Vec<Segment> {
    let by_start = |segment: Segment| (segment.addresses.start, segment);
    let mut open: BTreeMap<u64, Segment> = last.into_iter().map(by_start).collect();
    let mut closed = Vec::new();
    for change in changes.iter().rev() {
        let Range { start, end } = change.addresses;
        while let Some((&key, segment)) = open.range(..end).next_back()
            && segment.addresses.end > start
            && let Some(segment) = open.remove(&key)
        {
            let part = |addresses| Segment {
                addresses,
                ..segment.clone()
            };
            let outside = [segment.addresses.start..start, end..segment.addresses.end];
            open.extend(
                outside
                    .into_iter()
                    .filter(|rest| !rest.is_empty())
                    .map(part)
                    .map(by_start),
            );
            closed.push(Segment {
                addresses: start.max(segment.addresses.start)..end.min(segment.addresses.end),
                during: change.time..segment.during.end,
                ..segment
            });
        }
        if !change.grows {
            let segment = Segment {
                addresses: start..end,
                during: 0..change.time,
                is_expandable: change.is_expandable,
            };
            open.insert(start, segment);
        }
    }
    closed.extend(open.into_values());
    closed
}

/// The reserved bytes from each time on.
pub(super) fn curve(segments: &[Segment]) -> Vec<(i64, u64)> {
    let mut changes = BTreeMap::from([(0, 0i128)]);
    for Segment {
        addresses, during, ..
    } in segments
    {
        let bytes = i128::from(addresses.end - addresses.start);
        *changes.entry(during.start).or_default() += bytes;
        *changes.entry(during.end).or_default() -= bytes;
    }
    changes.remove(&i64::MAX);
    let mut reserved = 0;
    let level = |(time, change)| {
        reserved += change;
        (time, u64::try_from(reserved).unwrap_or(u64::MAX))
    };
    changes.into_iter().map(level).collect()
}

/// The sizes of what `blocks` leave free of the segments at `time`, largest first.
pub(super) fn holes(
    segments: &[Segment],
    time: i64,
    blocks: impl Iterator<Item = Range<u64>>,
) -> Vec<u64> {
    let mut present: Vec<Segment> = segments
        .iter()
        .filter(|segment| segment.during.contains(&time))
        .cloned()
        .collect();
    present.sort_by_key(|segment| segment.addresses.start);
    present.dedup_by(|next, previous| {
        let joins = next.is_expandable
            && previous.is_expandable
            && previous.addresses.end == next.addresses.start;
        if joins {
            previous.addresses.end = next.addresses.end;
        }
        joins
    });
    let taken: BTreeMap<u64, u64> = blocks.map(|block| (block.start, block.end)).collect();
    let mut holes = Vec::new();
    for Segment { addresses, .. } in present {
        let mut free_from = addresses.start;
        for (&start, &end) in taken.range(addresses.clone()) {
            holes.push(start.saturating_sub(free_from));
            free_from = free_from.max(end);
        }
        holes.push(addresses.end.saturating_sub(free_from));
    }
    holes.retain(|&bytes| bytes > 0);
    holes.sort_unstable_by(|a, b| b.cmp(a));
    holes
}
