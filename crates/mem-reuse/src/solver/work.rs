//! The search on one part: a first plan, rounds of the portfolio, and fresh starts in between.

use std::sync::OnceLock;

use super::budget::Means;
use super::instance::Layout;
use super::meter::{Meter, Stop};
use super::portfolio::Portfolio;
use super::split::Part;
use super::strategy::{Outcome, Task};
use super::{coarse, first_plan, fresh_starts};

/// The quick fresh starts come once the portfolio has had this many passes, or this share of the budget.
const PASSES_BEFORE_FRESH_START: u64 = 3;
const BUDGET_SHARE_BEFORE_FRESH_START: u64 = 16;
/// The largest items are first solved alone after this share of the budget, and again after so many times as long.
const BUDGET_SHARE_BEFORE_COARSE_SEARCH: u64 = 8;
const COARSE_SEARCH_SPACING: u64 = 4;
/// A smaller gap is the small items' doing.
const PEAK_PER_COARSE_GAP: u64 = 10_000;
/// The thorough sweep may take this many budgets.
const THOROUGH_SWEEP_BUDGETS: u64 = 2;

/// What is still to be tried beside the portfolio.
#[derive(Clone, Copy, Debug)]
enum Next {
    QuickStarts,
    /// With the peak that the quick starts left.
    ThoroughSweep(u64),
    Nothing,
}

pub(super) struct Work {
    pub(super) part: Part,
    pub(super) best: Layout,
    /// What the first plan cost, and what the portfolio has cost since.
    pass_steps: u64,
    spent: u64,
    portfolio: Option<Portfolio>,
    next: Next,
    /// How often the largest items have been solved alone.
    coarse_searches: u32,
    max_load: OnceLock<u64>,
}

impl Work {
    /// Makes the first plan. `goal` counts from the bottom of the whole.
    pub(super) fn start(part: Part, goal: u64, stop: &Stop) -> Self {
        let mut meter = Meter::new(stop, u64::MAX);
        let best =
            first_plan::first_plan(&part.instance, goal.saturating_sub(part.base), &mut meter);
        let next = if fresh_starts::suit(&part.instance) {
            Next::QuickStarts
        } else {
            Next::Nothing
        };
        Self {
            part,
            best,
            pass_steps: meter.spent(),
            spent: 0,
            portfolio: None,
            next,
            coarse_searches: 0,
            max_load: OnceLock::new(),
        }
    }

    pub(super) fn top(&self) -> u64 {
        self.part.base + self.best.peak
    }

    fn is_coarse_search_due(&self, task: &Task<'_>, budget: u64) -> bool {
        let first = (budget / BUDGET_SHARE_BEFORE_COARSE_SEARCH).max(1);
        self.spent
            >= first.saturating_mul(COARSE_SEARCH_SPACING.saturating_pow(self.coarse_searches))
            && task.instance.is_free_timeline()
            && task.best.peak - *self.max_load.get_or_init(|| task.instance.max_load().0)
                > task.best.peak / PEAK_PER_COARSE_GAP
    }

    /// Tries to get down to `goal`. Returns a lower bound, and the steps that count against the budget.
    pub(super) fn advance(&mut self, goal: u64, means: &Means<'_>) -> (u64, u64) {
        let instance = &self.part.instance;
        let task = Task {
            instance,
            best: &self.best,
            goal: goal - self.part.base,
        };
        let usual = means.budget.usual();
        let quick_from = (PASSES_BEFORE_FRESH_START * self.pass_steps)
            .min(usual / BUDGET_SHARE_BEFORE_FRESH_START);
        let mut outcome = Outcome::default();
        let mut steps = 0;
        match self.next {
            Next::QuickStarts if self.spent >= quick_from => {
                let mut meter = Meter::new(means.stop, 0).limited_to(fresh_starts::MAX_STEPS);
                let sweep_helped = fresh_starts::try_quickly(&task, &mut outcome, &mut meter);
                self.next = if sweep_helped {
                    Next::ThoroughSweep(outcome.peak(&task))
                } else {
                    Next::Nothing
                };
            }
            _ if self.is_coarse_search_due(&task, usual) => {
                // Its steps come on top, so that the other strategies lose none.
                let allowance = usual.saturating_mul(u64::from(self.coarse_searches) + 1);
                outcome = coarse::refine(&task, self.coarse_searches, allowance, means);
                self.coarse_searches += 1;
            }
            Next::ThoroughSweep(earlier_peak)
                if self.spent >= thorough_from(&task, earlier_peak, usual) =>
            {
                let allowance = usual.saturating_mul(THOROUGH_SWEEP_BUDGETS);
                let mut meter = Meter::new(means.stop, allowance)
                    .limited_to(allowance.saturating_add(fresh_starts::MAX_STEPS));
                fresh_starts::sweep_thoroughly(&task, &mut outcome, &mut meter);
                self.next = Next::Nothing;
                // Half of them, so that the portfolio still gets a turn at what the sweep left.
                steps = meter.spent() / 2;
            }
            _ => {
                let portfolio = self.portfolio.get_or_insert_with(|| {
                    Portfolio::new(instance, self.pass_steps, means.copies, 0)
                });
                (outcome, steps) = portfolio.round(&task, means.threads, means.stop);
                self.spent += steps;
            }
        }
        if let Some(layout) = outcome.layout {
            self.best = layout;
        }
        (self.part.base + outcome.lower_bound, steps)
    }
}

/// After a quarter of the budget, unless the portfolio has halved the gap since `earlier_peak`: then it gets
/// three quarters.
fn thorough_from(task: &Task<'_>, earlier_peak: u64, budget: u64) -> u64 {
    let gap = task.best.peak.saturating_sub(task.goal);
    let is_closing = gap <= earlier_peak.saturating_sub(task.goal) / 2;
    budget / 4 * if is_closing { 3 } else { 1 }
}
