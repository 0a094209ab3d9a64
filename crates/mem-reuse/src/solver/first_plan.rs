//! The plan that a search starts from. There is always one, however little time is left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashMap;

use super::instance::{Instance, Item, Layout};
use super::meter::Meter;
use super::placed::Placed;
use super::promotion::Ranking;
use super::skyline::Skyline;
use super::window;

/// A skyline pass jumps about in time, and is several times faster while its items fit in the cache.
const STRETCH: usize = 4_096;

/// One skyline pass around the fixed offsets; and another around the hints, which wins a tie.
pub(super) fn first_plan(instance: &Instance, goal: u64, meter: &mut Meter<'_>) -> Layout {
    if meter.must_stop() {
        return finish_in_haste(instance, instance.fixed_offsets());
    }
    let is_free = |item: &Item| item.fixed_offset().or(item.hint()).is_none();
    if instance.items.len() > 8 * STRETCH && instance.items.iter().all(is_free) && window::is_thin(instance) {
        return finish_in_haste(instance, stretch_by_stretch(instance, meter));
    }
    let mut skyline = Skyline::new(instance);
    let scores = Ranking::Length.scores(instance);
    let mut complete = |mut offsets: Vec<Option<u64>>, meter: &mut Meter<'_>| {
        skyline.place(instance, &scores, &mut offsets, meter);
        finish_in_haste(instance, offsets)
    };
    match valid_hints(instance, meter).map(|offsets| complete(offsets, meter)) {
        Some(hinted) if hinted.peak <= goal => hinted,
        hinted => {
            let fresh = complete(instance.fixed_offsets(), meter);
            hinted.filter(|hinted| hinted.peak <= fresh.peak).unwrap_or(fresh)
        }
    }
}

/// One skyline pass over each stretch of items in turn, around those that reach in from earlier stretches.
fn stretch_by_stretch(instance: &Instance, meter: &mut Meter<'_>) -> Vec<Option<u64>> {
    let loads = instance.loads(|piece| piece.end - piece.start);
    let mut offsets = Vec::with_capacity(instance.items.len());
    let mut reaching_in: Vec<(usize, u64)> = Vec::new();
    while offsets.len() < instance.items.len() && !meter.must_stop() {
        // A seam wastes some room, so it goes where there is most to spare.
        let seams = offsets.len() + STRETCH..instance.items.len().min(offsets.len() + 2 * STRETCH);
        let seam = seams.min_by_key(|&item| loads[instance.span(item).start as usize]);
        let items = offsets.len()..seam.unwrap_or(instance.items.len());
        let time = instance.span(items.start).start..u32::MAX;
        reaching_in.retain(|&(item, _)| instance.span(item).end > time.start);
        let cut = window::cut_out(instance, &time, items.clone(), reaching_in.iter().copied(), u64::MAX);
        let mut placed = cut.fixed_offsets();
        Skyline::new(&cut).place(&cut, &Ranking::Length.scores(&cut), &mut placed, meter);
        offsets.extend(&placed[..items.len()]);
        reaching_in.extend(items.zip(placed).filter_map(|(item, offset)| Some((item, offset?))));
    }
    offsets.resize(instance.items.len(), None);
    offsets
}

/// The fixed offsets and, from the bottom up, each hint that contradicts nothing before it.
fn valid_hints(instance: &Instance, meter: &mut Meter<'_>) -> Option<Vec<Option<u64>>> {
    let mut hints: Vec<(u64, usize)> =
        instance.items.iter().enumerate().filter_map(|(index, item)| Some((item.hint()?, index))).collect();
    if hints.is_empty() {
        return None;
    }
    hints.sort_unstable();
    let stacked = instance
        .items
        .iter()
        .fold(0u64, |sum, item| sum.saturating_add(item.size).saturating_add(item.alignment));
    let mut offsets = instance.fixed_offsets();
    let mut placed = Placed::new(instance);
    for (item, offset) in offsets.iter().enumerate() {
        offset.iter().for_each(|&offset| placed.insert_item(instance, item, offset));
    }
    for (hint, item) in hints {
        if hint.checked_add(stacked).is_none() || meter.must_stop() {
            break;
        }
        let is_clear = |piece| placed.obstacle(instance, piece, piece.bytes_at(hint), meter).is_none();
        if hint.is_multiple_of(instance.items[item].alignment)
            && instance.pieces_of(item).iter().all(is_clear)
        {
            placed.insert_item(instance, item, hint);
            offsets[item] = Some(hint);
        }
    }
    Some(offsets)
}

/// Puts the items that have no offset above all others, reusing a slot only within a size class.
fn finish_in_haste(instance: &Instance, offsets: Vec<Option<u64>>) -> Layout {
    let mut top = instance
        .items
        .iter()
        .zip(&offsets)
        .filter_map(|(item, &at)| Some(at? + item.size))
        .max()
        .unwrap_or(0);
    let mut rest: Vec<usize> = (0..offsets.len()).filter(|&item| offsets[item].is_none()).collect();
    rest.sort_by_key(|&item| instance.span(item).start);
    let mut offsets: Vec<u64> = offsets.into_iter().map(Option::unwrap_or_default).collect();
    let class_of = |index: usize| {
        let item = &instance.items[index];
        let shift = item.size.max(4).ilog2() - 2;
        (shift, item.size >> shift, item.alignment)
    };
    let mut class_sizes = HashMap::new();
    for &index in &rest {
        let size = class_sizes.entry(class_of(index)).or_insert(0);
        *size = instance.items[index].size.max(*size);
    }
    // Slots are as large as their class's largest member, which could overflow only for absurd sizes.
    let padded = |&index: &usize| {
        u128::from(class_sizes[&class_of(index)]) + u128::from(instance.items[index].alignment)
    };
    let may_share = u128::from(top) + rest.iter().map(padded).sum::<u128>() < u128::from(u64::MAX);
    let mut slots: HashMap<_, BinaryHeap<Reverse<(u32, u64)>>> = HashMap::new();
    for index in rest {
        let (item, span, class) = (&instance.items[index], instance.span(index), class_of(index));
        let slots = slots.entry(class).or_default();
        offsets[index] = match slots.peek() {
            Some(&Reverse((free_from, offset))) if may_share && free_from <= span.start => {
                slots.pop();
                offset
            }
            _ => {
                let offset = item.align_up(top);
                top = offset + if may_share { class_sizes[&class] } else { item.size };
                offset
            }
        };
        slots.push(Reverse((span.end, offsets[index])));
    }
    instance.layout(offsets)
}
