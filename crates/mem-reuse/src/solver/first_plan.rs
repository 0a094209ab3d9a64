//! The plan that a search starts from. There is always one, however little time is left.

use std::time::Instant;

use super::instance::{Instance, Item, Layout};
use super::meter::Meter;
use super::placed::Placed;
use super::promotion::Ranking;
use super::skyline::Skyline;
use super::{best_fit, window};

/// A skyline pass jumps about in time, and is several times faster while its items fit in the cache.
const STRETCH: usize = 4_096;
const MIN_ITEMS_FOR_STRETCHES: usize = 8 * STRETCH;

/// One skyline pass around the fixed offsets; and another around the hints, which wins a tie.
pub(super) fn first_plan(instance: &Instance, goal: u64, meter: &mut Meter<'_>) -> Layout {
    if meter.must_stop() {
        return best_fit::finish(instance, instance.fixed_offsets());
    }
    let is_free = |item: &Item| item.fixed_offset().or(item.hint()).is_none();
    if instance.items.len() > MIN_ITEMS_FOR_STRETCHES
        && instance.items.iter().all(is_free)
        && window::is_thin(instance)
    {
        return best_fit::finish(instance, stretch_by_stretch(instance, meter));
    }
    let mut skyline = Skyline::new(instance);
    let scores = Ranking::Length.scores(instance);
    let mut complete = |mut offsets: Vec<Option<u64>>, meter: &mut Meter<'_>| {
        skyline.place(instance, &scores, &mut offsets, meter);
        best_fit::finish(instance, offsets)
    };
    match valid_hints(instance, meter).map(|offsets| complete(offsets, meter)) {
        Some(hinted) if hinted.peak <= goal => hinted,
        hinted => {
            let fresh = complete(instance.fixed_offsets(), meter);
            hinted
                .filter(|hinted| hinted.peak <= fresh.peak)
                .unwrap_or(fresh)
        }
    }
}

/// One skyline pass over each stretch of items in turn, around those that reach in from earlier stretches.
fn stretch_by_stretch(instance: &Instance, meter: &mut Meter<'_>) -> Vec<Option<u64>> {
    let loads = instance.loads(|piece| piece.end - piece.start);
    let mut offsets = Vec::with_capacity(instance.items.len());
    let mut reaching_in: Vec<(usize, u64)> = Vec::new();
    let started = Instant::now();
    while offsets.len() < instance.items.len() && !meter.must_stop() {
        // Giving up only at the deadline would leave no time for the plan that replaces this one.
        if meter.will_be_late(started.elapsed(), offsets.len(), instance.items.len()) {
            break;
        }
        // A seam wastes some room, so it goes where there is most to spare.
        let seams = offsets.len() + STRETCH..instance.items.len().min(offsets.len() + 2 * STRETCH);
        let seam = seams.min_by_key(|&item| loads[instance.span(item).start as usize]);
        let items = offsets.len()..seam.unwrap_or(instance.items.len());
        let time = instance.span(items.start).start..u32::MAX;
        reaching_in.retain(|&(item, _)| instance.span(item).end > time.start);
        let cut = window::cut_out(
            instance,
            &time,
            items.clone(),
            reaching_in.iter().copied(),
            u64::MAX,
        );
        let mut placed = cut.fixed_offsets();
        Skyline::new(&cut).place(&cut, &Ranking::Length.scores(&cut), &mut placed, meter);
        offsets.extend(&placed[..items.len()]);
        reaching_in.extend(
            items
                .zip(placed)
                .filter_map(|(item, offset)| Some((item, offset?))),
        );
    }
    // Cut short, it is no use: the rest would go on top of it, which doubles the peak.
    let is_whole = offsets.len() == instance.items.len() && offsets.iter().all(Option::is_some);
    if is_whole {
        offsets
    } else {
        instance.fixed_offsets()
    }
}

/// The fixed offsets and, from the bottom up, each hint that contradicts nothing before it.
fn valid_hints(instance: &Instance, meter: &mut Meter<'_>) -> Option<Vec<Option<u64>>> {
    let mut hints: Vec<(u64, usize)> = instance
        .items
        .iter()
        .enumerate()
        .filter_map(|(index, item)| Some((item.hint()?, index)))
        .collect();
    if hints.is_empty() {
        return None;
    }
    hints.sort_unstable();
    let stacked = instance.items.iter().fold(0u64, |sum, item| {
        sum.saturating_add(item.size).saturating_add(item.alignment)
    });
    let mut offsets = instance.fixed_offsets();
    let mut placed = Placed::new(instance);
    for (item, offset) in offsets.iter().enumerate() {
        if let Some(offset) = *offset {
            placed.insert_item(instance, item, offset);
        }
    }
    for (hint, item) in hints {
        if hint.checked_add(stacked).is_none() || meter.must_stop() {
            break;
        }
        let is_clear = |piece| {
            placed
                .obstacle(instance, piece, piece.bytes_at(hint), meter)
                .is_none()
        };
        if hint.is_multiple_of(instance.items[item].alignment)
            && instance.pieces_of(item).iter().all(is_clear)
        {
            placed.insert_item(instance, item, hint);
            offsets[item] = Some(hint);
        }
    }
    Some(offsets)
}
