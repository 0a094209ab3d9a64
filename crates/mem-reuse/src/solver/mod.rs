//! The search behind every plan.
//!
//! The instance is split into parts, each gets a first plan, and then the highest part gets one round of its
//! portfolio at a time, until the peak meets the goal or the effort is used.

mod antichain;
mod bound;
mod climb;
mod clocks;
mod dips;
mod first_fit;
mod first_plan;
mod haste;
mod instance;
mod meter;
mod pairs;
mod placed;
mod portfolio;
mod promotion;
mod repair;
mod skyline;
mod slot_set;
mod split;
mod strategy;
mod threads;
mod waiting;
mod window;

use std::collections::BinaryHeap;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

pub(crate) use antichain::heaviest_antichain;
pub(crate) use clocks::{Clocks, Stamp};
use instance::Layout;
pub(crate) use instance::{Instance, Item, Piece, lcm};

pub(crate) use meter::{Meter, Stop};
use portfolio::Portfolio;
use split::Part;
use strategy::Task;

use crate::{Progress, Search};

/// The default effort is this many steps for each item, within the limits below.
const STEPS_PER_ITEM: u64 = 1_000_000;
const MAX_STEPS: u64 = 520_000_000;
/// Huge instances get at least this for each item.
const MIN_STEPS_PER_ITEM: u64 = 1_500;
/// How much harder to try while it is not known whether a capacity can be met.
const UNDECIDED_FACTOR: f64 = 8.0;

#[derive(Debug)]
pub(crate) struct Solution {
    pub(crate) offsets: Vec<u64>,
    pub(crate) lower_bound: u64,
}

struct Work {
    part: Part,
    best: Layout,
    pass_steps: u64,
    portfolio: Option<Portfolio>,
}

impl Work {
    fn top(&self) -> u64 {
        self.part.base + self.best.peak
    }
}

/// Finds offsets. `lower_bound` is a bound that the caller knows; `started` is when the time limit began.
pub(crate) fn solve(
    instance: Instance,
    lower_bound: u64,
    search: &Search,
    started: Instant,
) -> Solution {
    let mut lower_bound = lower_bound.max(bound::static_bound(&instance));
    let mut offsets = vec![0; instance.items.len()];
    let parts = split::split(&instance, &mut offsets);
    // No exact search helps in a partial order, so the heuristics get longer.
    let effort = search.effort * if instance.clocks.is_some() { 2.0 } else { 1.0 };
    drop(instance);

    let items = offsets.len() as u64;
    let budget = (items * STEPS_PER_ITEM)
        .min(MAX_STEPS)
        .max(items * MIN_STEPS_PER_ITEM) as f64
        * effort;
    let threads = search
        .threads
        .or_else(|| std::thread::available_parallelism().ok())
        .map_or(1, NonZeroUsize::get);
    // Verifying and returning take about as long as setting up did.
    let deadline = search
        .time_limit
        .and_then(|limit| started.checked_add(limit.saturating_sub(started.elapsed())));
    let stop = Stop {
        deadline,
        cancel: search.cancel.clone(),
    };
    let enough = |lower_bound: u64| {
        lower_bound.max(search.capacity.filter(|_| !search.minimize).unwrap_or(0))
    };

    let first_goal = enough(lower_bound);
    let mut works = threads::map_in_order(parts, if items < 5_000 { 1 } else { threads }, |part| {
        let mut meter = Meter::new(&stop, u64::MAX);
        let best = first_plan::first_plan(
            &part.instance,
            first_goal.saturating_sub(part.base),
            &mut meter,
        );
        Work {
            part,
            best,
            pass_steps: meter.spent(),
            portfolio: None,
        }
    });
    let mut highest: BinaryHeap<(u64, usize)> = works.iter().map(Work::top).zip(0..).collect();
    let mut spent = 0;
    while let Some((peak, index)) = highest.pop() {
        let undecided = search
            .capacity
            .filter(|capacity| (lower_bound..peak).contains(capacity));
        let fraction = match search.time_limit {
            Some(limit) => started
                .elapsed()
                .div_duration_f64(limit.max(Duration::from_nanos(1))),
            None => {
                spent as f64
                    / (budget
                        * if undecided.is_some() {
                            UNDECIDED_FACTOR
                        } else {
                            keenness(peak, lower_bound)
                        })
            }
        };
        // Not a number if the budget is 0.
        let fraction = if fraction >= 0.0 {
            fraction.min(1.0)
        } else {
            1.0
        };
        if let Some(observer) = &search.observer {
            observer(Progress {
                peak_bytes: peak.max(lower_bound),
                lower_bound_bytes: lower_bound,
                fraction,
            });
        }
        if peak <= enough(lower_bound) || fraction >= 1.0 || stop.is_due() {
            break;
        }
        let Work {
            part,
            best,
            pass_steps,
            portfolio,
        } = &mut works[index];
        // Only a search against the clock may depend on the number of threads.
        let copies = if search.time_limit.is_some() {
            threads.div_ceil(4).min(8)
        } else {
            1
        };
        let portfolio =
            portfolio.get_or_insert_with(|| Portfolio::new(&part.instance, *pass_steps, copies));
        let goal = undecided.unwrap_or(lower_bound) - part.base;
        let (outcome, steps) = portfolio.round(
            &Task {
                instance: &part.instance,
                best,
                goal,
            },
            threads,
            &stop,
        );
        spent += steps;
        lower_bound = lower_bound.max(part.base + outcome.lower_bound);
        if let Some(layout) = outcome.layout {
            *best = layout;
        }
        highest.push((works[index].top(), index));
    }
    tracing::debug!(parts = works.len(), steps = spent, "searched");
    for Work { part, best, .. } in works {
        part.members
            .iter()
            .zip(best.offsets)
            .for_each(|(&item, offset)| offsets[item as usize] = part.base + offset);
    }
    Solution {
        offsets,
        lower_bound,
    }
}

/// The last few bytes of a large plan are worth less of the user's time.
fn keenness(peak: u64, lower_bound: u64) -> f64 {
    if peak.saturating_sub(lower_bound) <= lower_bound / 1_000_000 {
        0.5
    } else {
        1.0
    }
}
