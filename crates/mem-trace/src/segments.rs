//! The address ranges that PyTorch's allocator held, and when.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::block::PrivatePool;
use crate::recording::Recording;

/// Memory that the job's allocator held from the driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Where.
    pub addresses: Range<u64>,
    /// When. One that is never given back lasts until `i64::MAX`.
    pub during: Range<i64>,
    /// Mapped pages join their neighbours, which two allocations from the driver never do.
    pub is_expandable: bool,
    /// The private pool that it belongs to.
    pub pool: Option<PrivatePool>,
}

impl Segment {
    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.addresses.end - self.addresses.start
    }
}

/// The index of each block that starts in a private pool's segment, with the index of that.
pub(crate) fn private_homes(segments: &[Segment], recording: &Recording) -> Vec<(usize, usize)> {
    let mut ahead = Vec::from_iter((0..segments.len()).filter(|&at| segments[at].pool.is_some()));
    if ahead.is_empty() {
        return Vec::new();
    }
    ahead.sort_by_key(|&at| Reverse(segments[at].during.start));
    let mut by_birth = Vec::from_iter(recording.allocations.iter().enumerate());
    by_birth.sort_by_key(|(_, block)| block.allocated_at);
    let mut present = BTreeMap::new();
    let mut homes = Vec::new();
    for (index, block) in by_birth {
        let now = block.allocated_at;
        while let Some(at) = ahead.pop_if(|at| segments[*at].during.start <= now) {
            present.insert(segments[at].addresses.start, at);
        }
        let Some(addresses) = recording.addresses_of(index) else {
            continue;
        };
        while let Some((&start, &at)) = present.range(..=addresses.start).next_back() {
            if now < segments[at].during.end {
                let is_inside = addresses.start < segments[at].addresses.end;
                homes.extend(is_inside.then_some((index, at)));
                break;
            }
            present.remove(&start);
        }
    }
    homes
}

/// The reserved bytes from each time on.
pub(crate) fn curve(segments: &[Segment]) -> Vec<(i64, u64)> {
    let mut changes = BTreeMap::from([(0, 0i128)]);
    for segment in segments {
        let bytes = i128::from(segment.bytes());
        *changes.entry(segment.during.start).or_default() += bytes;
        *changes.entry(segment.during.end).or_default() -= bytes;
    }
    changes.remove(&i64::MAX);
    let mut reserved = 0;
    let level = |(time, change)| {
        reserved += change;
        (time, u64::try_from(reserved).unwrap_or(u64::MAX))
    };
    changes.into_iter().map(level).collect()
}

/// The sizes of what `blocks` leave free of the segments at `time`, largest first. Private pools are left out.
pub(crate) fn holes(
    segments: &[Segment],
    time: i64,
    blocks: impl Iterator<Item = Range<u64>>,
) -> Vec<u64> {
    let mut present: Vec<Segment> = segments
        .iter()
        .filter(|segment| segment.during.contains(&time) && segment.pool.is_none())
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
