//! How many steps a search may take.

use super::meter::Stop;
use crate::Search;

/// The default effort is this many steps for each item, within the limits below.
const STEPS_PER_ITEM: u64 = 1_000_000;
const MAX_STEPS: u64 = 520_000_000;
/// Huge instances get at least this for each item.
const MIN_STEPS_PER_ITEM: u64 = 1_500;
/// No exact search helps in a partial order, so the heuristics get longer.
const PARTIAL_ORDER_FACTOR: f64 = 2.0;
/// How much harder to try while it is not known whether a capacity can be met.
const UNDECIDED_FACTOR: f64 = 8.0;
/// The last few bytes of a large plan are worth less of the user's time.
const NEGLIGIBLE_GAP: f64 = 1e-6;
const NEGLIGIBLE_GAP_FACTOR: f64 = 0.5;
/// A gap in this range is worth closing, and on real traces a few more rounds usually close it. A wider one
/// that has lasted so long belongs to an input whose bound is out of reach.
const CLOSABLE_GAPS: std::ops::Range<f64> = 1e-4..0.025;
const CLOSABLE_GAP_MIN_BYTES: u64 = 64 << 10;
const CLOSABLE_GAP_STEPS: u64 = 4 * MAX_STEPS;
/// On a timeline, a wider gap counts as closable if it has shrunk within this share of the usual steps.
const RECENT_SHARE: f64 = 0.5;
/// Smaller instances have had many passes by then.
const CLOSABLE_GAP_MIN_ITEMS: u64 = 1_000;

#[derive(Debug)]
pub(super) struct Budget {
    usual: f64,
    for_closable_gap: f64,
    recent: f64,
}

impl Budget {
    pub(super) fn new(items: u64, is_partial_order: bool, search: &Search) -> Self {
        let steps = (items * STEPS_PER_ITEM)
            .min(MAX_STEPS)
            .max(items * MIN_STEPS_PER_ITEM);
        let factor = if is_partial_order {
            PARTIAL_ORDER_FACTOR
        } else {
            1.0
        };
        let usual = steps as f64 * factor * search.effort;
        let extended = if items < CLOSABLE_GAP_MIN_ITEMS {
            0
        } else {
            CLOSABLE_GAP_STEPS
        };
        Self {
            usual,
            for_closable_gap: usual.max(extended as f64 * search.effort),
            recent: if is_partial_order {
                0.0
            } else {
                usual * RECENT_SHARE
            },
        }
    }

    pub(super) fn usual(&self) -> u64 {
        self.usual as u64
    }

    /// The steps to spend in all on a search that has stood at `peak` for `idle_steps`.
    pub(super) fn steps(
        &self,
        peak: u64,
        lower_bound: u64,
        idle_steps: u64,
        is_undecided: bool,
    ) -> f64 {
        let gap = peak.saturating_sub(lower_bound) as f64 / lower_bound as f64;
        let is_shrinking = gap >= CLOSABLE_GAPS.end && (idle_steps as f64) < self.recent;
        let is_closable = CLOSABLE_GAPS.contains(&gap) || is_shrinking;
        if is_undecided {
            self.usual * UNDECIDED_FACTOR
        } else if gap <= NEGLIGIBLE_GAP {
            self.usual * NEGLIGIBLE_GAP_FACTOR
        } else if is_closable && peak - lower_bound >= CLOSABLE_GAP_MIN_BYTES {
            self.for_closable_gap
        } else {
            self.usual
        }
    }
}

/// What a round may use.
pub(super) struct Means<'a> {
    pub(super) budget: &'a Budget,
    pub(super) threads: usize,
    /// How often each strategy runs side by side, with other seeds.
    pub(super) copies: usize,
    pub(super) stop: &'a Stop,
}
