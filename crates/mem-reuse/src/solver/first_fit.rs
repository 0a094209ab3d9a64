//! One first-fit pass: each item in turn takes the lowest offset at which it meets nothing.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use super::instance::{Instance, Layout};
use super::meter::Meter;
use super::occupancy::Occupancy;
use super::placed::Placed;

/// What has an address so far.
#[derive(Debug)]
pub(super) enum FirstFit {
    Timeline(Occupancy),
    PartialOrder(Placed),
}

impl FirstFit {
    pub(super) fn new(instance: &Instance) -> Self {
        match instance.clocks {
            None => Self::Timeline(Occupancy::new(instance)),
            Some(_) => Self::PartialOrder(Placed::new(instance)),
        }
    }

    /// Roughly the steps of a pass that looks at every conflict.
    pub(super) fn cost(instance: &Instance) -> u64 {
        let mut born_before = vec![0u64; instance.horizon() + 1];
        for piece in &instance.pieces {
            born_before[piece.birth as usize + 1] += 1;
        }
        for time in 1..born_before.len() {
            born_before[time] += born_before[time - 1];
        }
        let pairs = instance
            .pieces
            .iter()
            .map(|p| born_before[p.release as usize] - born_before[p.birth as usize]);
        30 * pairs.sum::<u64>()
    }

    /// The items that are not fixed, higher scores first, and the longer-lived among equals.
    pub(super) fn order_by<S: Ord>(instance: &Instance, score: impl Fn(usize) -> S) -> Vec<usize> {
        let is_free = |&item: &usize| instance.items[item].fixed_offset().is_none();
        let mut order: Vec<usize> = (0..instance.items.len()).filter(is_free).collect();
        order.sort_by_cached_key(|&item| Reverse((score(item), instance.span(item).len())));
        order
    }

    /// Places the items of `order` around the fixed ones. Gives up if told to stop, or on reaching `to_beat`.
    pub(super) fn pass(
        &mut self,
        instance: &Instance,
        order: &[usize],
        to_beat: u64,
        meter: &mut Meter<'_>,
    ) -> Option<Layout> {
        match self {
            Self::Timeline(occupancy) => occupancy.clear(),
            Self::PartialOrder(placed) => placed.clear(),
        }
        let mut offsets = vec![0; instance.items.len()];
        for (index, item) in instance.items.iter().enumerate() {
            if let Some(offset) = item.fixed_offset() {
                offsets[index] = offset;
                self.insert(instance, index, offset, meter);
            }
        }
        for &item in order {
            let offset = match self {
                Self::Timeline(occupancy) => occupancy.lowest_room(instance, item, meter),
                Self::PartialOrder(placed) => lowest_room(placed, instance, item, meter),
            };
            if meter.must_stop() || offset + instance.items[item].size >= to_beat {
                return None;
            }
            offsets[item] = offset;
            self.insert(instance, item, offset, meter);
        }
        Some(instance.layout(offsets))
    }

    fn insert(&mut self, instance: &Instance, item: usize, offset: u64, meter: &mut Meter<'_>) {
        match self {
            Self::Timeline(occupancy) => {
                for piece in instance.pieces_of(item) {
                    occupancy.insert(piece, offset, meter);
                }
            }
            Self::PartialOrder(placed) => placed.insert_item(instance, item, offset),
        }
    }
}

fn lowest_room(placed: &Placed, instance: &Instance, item: usize, meter: &mut Meter<'_>) -> u64 {
    // Half-open ranges of offsets that the item cannot have.
    let mut barred: Vec<(u64, u64)> = Vec::new();
    for piece in instance.pieces_of(item) {
        placed.visit(instance, piece, piece.start..u64::MAX, meter, |other| {
            barred.push((
                (other.start + 1).saturating_sub(piece.end),
                other.end - piece.start,
            ));
            ControlFlow::<()>::Continue(())
        });
    }
    meter.charge(200 + 25 * barred.len());
    barred.sort_unstable_by_key(|&(start, _)| start);
    let mut offset = 0;
    for &(start, end) in &barred {
        if start > offset {
            break;
        }
        if end > offset {
            offset = instance.items[item].align_up(end);
        }
    }
    offset
}
