//! Layouts made in quite other ways than the first plan, for when the portfolio is slow to improve on that.

use std::cmp::Reverse;

use super::first_fit::FirstFit;
use super::instance::{Instance, Layout};
use super::meter::{Meter, Stop};
use super::outward::Outward;
use super::strategy::{Outcome, Task};
use super::window;

/// Below this, the portfolio's own first-fit and branching runs do the same for less.
const MIN_ITEMS: usize = 1_000;
/// Above this, a first-fit pass over everything takes more time and memory than the rest of the search.
const MAX_FIRST_FIT_ITEMS: usize = 500_000;
/// The most steps for the quick starts together, and for the greedy pass. Only an input with thousands of
/// scattered lifetimes at once needs more, and first fit does badly on those.
pub(super) const MAX_STEPS: u64 = 600_000_000;
/// Targets less than this share of the goal apart are not told apart.
const CLOSE_ENOUGH: u64 = 2_000;
/// The next target lies this share of the way from the last one missed to the best peak.
const TARGET_SHARE_OF_GAP: u64 = 4;

pub(super) fn suit(instance: &Instance) -> bool {
    instance.items.len() >= MIN_ITEMS && instance.is_free_timeline()
}

/// A sweep and two passes, with no searching. Returns whether the sweep helped.
pub(super) fn try_quickly(task: &Task<'_>, outcome: &mut Outcome, meter: &mut Meter<'_>) -> bool {
    let instance = task.instance;
    outcome.layout = Outward::from_fullest(instance).sweep(task.goal, task.best.peak, meter);
    let sweep_helped = outcome.layout.is_some();
    if instance.items.len() <= MAX_FIRST_FIT_ITEMS && (sweep_helped || !window::is_thin(instance)) {
        for order in [fullest_then_largest, hottest_first] {
            let to_beat = outcome.peak(task);
            if to_beat > task.goal
                && let Some(layout) =
                    FirstFit::new(instance).pass(instance, &order(instance), to_beat, meter)
            {
                outcome.offer(task, layout);
            }
        }
    }
    sweep_helped
}

/// Sweeps that search where greedy passes fail, for as long as the meter allows.
pub(super) fn sweep_thoroughly(task: &Task<'_>, outcome: &mut Outcome, meter: &mut Meter<'_>) {
    let close_enough = task.goal / CLOSE_ENOUGH;
    let mut outward = Outward::from_fullest(task.instance);
    let has_moved = outward.move_to_trouble(task.goal, meter);
    if let Some(layout) = outward.sweep(task.goal, outcome.peak(task), meter) {
        outcome.offer(task, layout);
    }
    if has_moved && outcome.peak(task) > task.goal + close_enough {
        let mut unmoved = Outward::from_fullest(task.instance);
        if let Some(layout) = unmoved.sweep(task.goal, outcome.peak(task), meter) {
            outcome.offer(task, layout);
            outward = unmoved;
        }
    }
    // If the goal is out of reach, a target a little above it still beats the greedy fallback.
    let mut missed = task.goal;
    while meter.has_allowance() && outcome.peak(task) > missed + close_enough {
        let target = missed + (outcome.peak(task) - missed) / TARGET_SHARE_OF_GAP;
        match outward.sweep(target, target + 1, meter) {
            Some(layout) => outcome.offer(task, layout),
            None => missed = target + 1,
        }
    }
}

/// Whether a plan is checked against [`largest_first`]. Under a partial order that pass is quadratic.
pub(super) fn is_compared_with_greedy(whole: &Instance) -> bool {
    whole.clocks.is_none() && whole.items.len() <= MAX_FIRST_FIT_ITEMS
}

/// The planner that most frameworks have, if it gets below `to_beat`: the largest first, then the
/// longest-lived, then the earliest.
pub(super) fn largest_first(mut whole: Instance, to_beat: u64, stop: &Stop) -> Option<Layout> {
    let mut order = FirstFit::order_by(&whole, |item| {
        let span = whole.span(item);
        (whole.items[item].size, span.len(), Reverse(span.start))
    });
    order.retain(|&item| !whole.pieces_of(item).is_empty());
    whole.renumber_times();
    FirstFit::new(&whole).pass(
        &whole,
        &order,
        to_beat,
        &mut Meter::new(stop, 0).limited_to(MAX_STEPS),
    )
}

/// What is alive at the fullest instant, the longest-lived lowest; then the rest, the largest first.
fn fullest_then_largest(instance: &Instance) -> Vec<usize> {
    let (_, fullest) = instance.max_load();
    FirstFit::order_by(instance, |item| {
        let span = instance.span(item);
        (
            span.contains(&fullest).then_some(span.len()),
            instance.items[item].size,
        )
    })
}

/// By the fullest instant of each item's life, and the latest among equally full ones.
fn hottest_first(instance: &Instance) -> Vec<usize> {
    let loads = instance.loads(|piece| piece.end - piece.start);
    let mut by_end: Vec<usize> = (0..instance.items.len()).collect();
    by_end.sort_by_key(|&item| instance.span(item).end);
    // The instants so far that are fuller than all later ones.
    let mut records: Vec<u32> = Vec::new();
    let mut heat = vec![(0, 0); by_end.len()];
    let mut time = 0;
    for item in by_end {
        let span = instance.span(item);
        while time < span.end {
            while records
                .pop_if(|&mut earlier| loads[earlier as usize] <= loads[time as usize])
                .is_some()
            {}
            records.push(time);
            time += 1;
        }
        let hottest = records[records.partition_point(|&record| record < span.start)];
        heat[item] = (loads[hottest as usize], hottest);
    }
    FirstFit::order_by(instance, |item| heat[item])
}
