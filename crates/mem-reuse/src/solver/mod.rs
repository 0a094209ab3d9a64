//! The search behind every plan.
//!
//! The instance is split into parts, each gets a first plan, and then the highest part gets one round of work
//! at a time, until the peak meets the goal or the effort is used.

mod antichain;
mod best_fit;
mod bound;
mod branching;
mod budget;
mod climb;
mod clocks;
mod coarse;
mod first_fit;
mod first_plan;
mod fresh_starts;
mod instance;
mod meter;
mod occupancy;
mod outward;
mod pairs;
mod placed;
mod portfolio;
mod promotion;
mod relays;
mod repair;
mod skyline;
mod slot_set;
mod split;
mod stacking;
mod strategy;
mod threads;
mod waiting;
mod window;
mod work;

use std::collections::BinaryHeap;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

pub(crate) use antichain::heaviest_antichain;
use budget::{Budget, Means};
pub(crate) use clocks::{Clocks, Stamp};
pub(crate) use instance::{Instance, Item, Piece, lcm};
pub(crate) use meter::{Meter, Stop};
pub use threads::map_in_order;
use work::Work;

use crate::{Progress, Search};

/// Below this many items, first plans are made sooner than threads are started.
const MIN_ITEMS_FOR_THREADS: usize = 5_000;
/// With a time limit, each this many threads get a copy of the portfolio.
const THREADS_PER_COPY: usize = 4;
const MAX_COPIES: usize = 8;

#[derive(Debug)]
pub(crate) struct Solution {
    pub(crate) offsets: Vec<u64>,
    pub(crate) lower_bound: u64,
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
    let budget = Budget::new(offsets.len() as u64, instance.clocks.is_some(), search);
    let whole = Some(instance)
        .filter(|whole| search.effort > 0.0 && fresh_starts::is_compared_with_greedy(whole));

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
    // Only a search against the clock may depend on the number of threads.
    let copies = search
        .time_limit
        .map_or(1, |_| threads.div_ceil(THREADS_PER_COPY).min(MAX_COPIES));
    let means = Means {
        budget: &budget,
        threads,
        copies,
        stop: &stop,
    };
    let sufficient = search.capacity.filter(|_| !search.minimize).unwrap_or(0);

    let first_goal = lower_bound.max(sufficient);
    let first_threads = if offsets.len() < MIN_ITEMS_FOR_THREADS {
        1
    } else {
        threads
    };
    let mut works = map_in_order(parts, first_threads, |part| {
        Work::start(part, first_goal, &stop)
    });
    let mut highest: BinaryHeap<(u64, usize)> = works.iter().map(Work::top).zip(0..).collect();
    let mut spent = 0;
    let mut spent_at_last_gain = 0;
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
                    / budget.steps(
                        peak,
                        lower_bound,
                        spent - spent_at_last_gain,
                        undecided.is_some(),
                    )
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
        if peak <= lower_bound.max(sufficient) || fraction >= 1.0 || stop.is_due() {
            break;
        }
        let (proved, steps) = works[index].advance(undecided.unwrap_or(lower_bound), &means);
        spent += steps;
        if works[index].top() < peak {
            spent_at_last_gain = spent;
        }
        lower_bound = lower_bound.max(proved);
        highest.push((works[index].top(), index));
    }
    tracing::debug!(parts = works.len(), steps = spent, "searched");
    let peak = works.iter().map(Work::top).max().unwrap_or(0);
    for Work { part, best, .. } in works {
        for (&item, offset) in part.members.iter().zip(best.offsets) {
            offsets[item as usize] = part.base + offset;
        }
    }
    if let Some(whole) = whole
        && peak > lower_bound.max(sufficient)
        && let Some(greedy) = fresh_starts::largest_first(whole, peak, &stop)
    {
        offsets = greedy.offsets;
    }
    Solution {
        offsets,
        lower_bound,
    }
}
