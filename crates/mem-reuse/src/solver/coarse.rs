//! Solves the largest items alone, and then fits ever smaller ones around them.
//!
//! Small items multiply a search's choices and hardly change its answer. No layout is lower than the best of
//! some of its items, so what is proved of them holds for all.

use super::budget::Means;
use super::first_fit::FirstFit;
use super::instance::{Instance, Layout};
use super::meter::Meter;
use super::portfolio::Portfolio;
use super::strategy::{Outcome, Task};
use super::{fresh_starts, stacking};

const MIN_LEVEL_ITEMS: usize = 32;
const MAX_LEVEL_ITEMS: usize = 50_000;
/// A level lacks at most one part in this many of the whole's max load.
const MISSING_LOAD_DIVISOR: u64 = 32;
const PASS_STEPS_PER_ITEM: u64 = 500;

/// Some of the largest items, and how far the search on them has got.
struct Level {
    instance: Instance,
    best: Layout,
    goal: u64,
    lower_bound: u64,
}

impl Level {
    fn improve(&mut self, search: impl FnOnce(&Task<'_>) -> Outcome) {
        if self.best.peak > self.goal {
            let found = search(&Task {
                instance: &self.instance,
                best: &self.best,
                goal: self.goal,
            });
            self.lower_bound = self.lower_bound.max(found.lower_bound);
            self.goal = self.goal.max(found.lower_bound);
            if let Some(layout) = found.layout {
                self.best = layout;
            }
        }
    }

    /// Each method may take so many `steps`.
    fn solve(&mut self, attempt: u32, steps: u64, means: &Means<'_>, meter: &mut Meter<'_>) {
        // It would only do the same again.
        if attempt == 0 {
            self.improve(|task| meter.with_allowance(steps, |meter| stacking::search(task, meter)));
        }
        let pass_steps = PASS_STEPS_PER_ITEM * self.instance.items.len() as u64;
        let mut portfolio = Portfolio::new(&self.instance, pass_steps, 1, attempt);
        meter.with_allowance(steps, |meter| {
            while self.best.peak > self.goal && meter.has_allowance() {
                self.improve(|task| {
                    let (found, spent) = portfolio.round(task, means.threads, means.stop);
                    meter.charge(spent as usize);
                    found
                });
            }
        });
        self.improve(|task| {
            let mut found = Outcome::default();
            meter.with_allowance(steps, |meter| {
                fresh_starts::sweep_thoroughly(task, &mut found, meter)
            });
            found
        });
    }
}

/// Takes about so many `steps`, and another way in each `attempt`. The instance is a timeline with no fixed item.
pub(super) fn refine(task: &Task<'_>, attempt: u32, steps: u64, means: &Means<'_>) -> Outcome {
    let whole = task.instance;
    let by_size = FirstFit::order_by(whole, |item| whole.items[item].size);
    let mut meter =
        Meter::new(means.stop, steps).limited_to(steps.saturating_add(fresh_starts::MAX_STEPS));
    let mut outcome = Outcome::default();
    let mut offsets = vec![None; whole.items.len()];
    let mut goal = task.goal;
    for count in level_counts(whole, &by_size) {
        let mut members = by_size[..count].to_vec();
        members.sort_unstable();
        let mut instance = whole.subset(&members);
        instance.renumber_times();
        let Some(best) = complete(
            &instance,
            members.iter().map(|&item| offsets[item]),
            &mut meter,
        ) else {
            break;
        };
        let mut level = Level {
            instance,
            best,
            goal,
            lower_bound: 0,
        };
        level.solve(
            attempt,
            steps.saturating_sub(meter.spent()) / 4,
            means,
            &mut meter,
        );
        outcome.lower_bound = outcome.lower_bound.max(level.lower_bound);
        if level.best.peak >= outcome.peak(task) {
            break;
        }
        goal = level.goal.max(level.best.peak);
        for (&item, offset) in members.iter().zip(level.best.offsets) {
            offsets[item] = Some(offset);
        }
        if let Some(layout) = complete(whole, offsets.iter().copied(), &mut meter) {
            outcome.offer(task, layout);
        }
        if outcome.peak(task) <= goal {
            break;
        }
    }
    outcome
}

/// How many of the largest items each level has, fewest first.
fn level_counts(whole: &Instance, by_size: &[usize]) -> Vec<usize> {
    let (full, _) = whole.max_load();
    let is_nearly_full = |count: usize| {
        whole.subset(&by_size[..count]).max_load().0 >= full - full / MISSING_LOAD_DIVISOR
    };
    let halves = std::iter::successors(Some(by_size.len() / 2), |count| Some(count / 2));
    let mut counts: Vec<usize> = halves
        .skip_while(|&count| count > MAX_LEVEL_ITEMS)
        .take_while(|&count| count >= MIN_LEVEL_ITEMS && is_nearly_full(count))
        .collect();
    counts.reverse();
    counts
}

/// Gives each item that has no offset its lowest room, the largest first.
fn complete(
    instance: &Instance,
    offsets: impl Iterator<Item = Option<u64>>,
    meter: &mut Meter<'_>,
) -> Option<Layout> {
    let mut around = instance.clone();
    for (item, offset) in around.items.iter_mut().zip(offsets) {
        *item = item.fixed(offset);
    }
    let order = FirstFit::order_by(&around, |item| around.items[item].size);
    FirstFit::new(&around).pass(&around, &order, u64::MAX, meter)
}
