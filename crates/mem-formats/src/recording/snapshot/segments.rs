//! The history of a snapshot's segments.

use std::collections::BTreeMap;
use std::ops::Range;

use mem_trace::{PrivatePool, Segment};

/// Memory was taken from the driver, or given back.
#[derive(Clone, Debug)]
pub(super) struct Change {
    pub(super) time: i64,
    pub(super) addresses: Range<u64>,
    pub(super) grows: bool,
    pub(super) pool: Option<PrivatePool>,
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
                pool: segment.pool.or(change.pool),
                ..segment
            });
        }
        if !change.grows {
            let segment = Segment {
                addresses: start..end,
                during: 0..change.time,
                is_expandable: change.is_expandable,
                pool: change.pool,
            };
            open.insert(start, segment);
        }
    }
    closed.extend(open.into_values());
    closed
}
