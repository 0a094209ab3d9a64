//! A lower bound with a link, from one [`Moment`].
//!
//! Whatever is away at that moment adds to the budget. But it has left by then, unless it is a weight that nothing
//! has written, and it comes back afterwards, unless it is a weight that nothing needs. The link needs time for both,
//! and what the kernels on that side do not cover is a wait. Repeats after the moment cover it too.

use crate::bound::{Line, Moment, Side};
use crate::limits::Limits;
use crate::model::{Model, STEP_TICKS};

/// How often the bound on repeats is sharpened where the last one was lowest.
const SHARPENINGS: usize = 3;
/// Each takes a third off the range.
const NARROWINGS: usize = 120;
/// Covers the rounding of floats.
const ROUNDING: f64 = 1e-9;

/// How much can be away at a moment.
pub(super) struct Reach {
    /// The most without a wait for stores, without one for loads, and at all.
    out: f64,
    back: f64,
    most: f64,
    ticks_per_unit: f64,
}

impl Reach {
    pub(super) fn new(model: &Model<'_>, moment: &Moment<'_>) -> Self {
        let unit = model.unit as f64;
        let speed = model.link.map_or(0, |link| link.bytes_per_second);
        let ticks_per_unit = model.ticks_per_second * unit / speed as f64;
        let ticks_on = |side: Side| {
            let nodes = (0..model.nodes.len()).filter(|&node| moment.side(node) == side);
            nodes.map(|node| model.nodes[node].ticks).sum::<i64>() as f64
        };
        let before = STEP_TICKS - ticks_on(Side::Future) - model.nodes[moment.node].ticks as f64;
        let after = STEP_TICKS - ticks_on(Side::Past);

        let mut is_read_later = vec![false; model.values.len()];
        for node in (0..model.nodes.len()).filter(|&node| moment.side(node) == Side::Future) {
            for &value in &model.nodes[node].inputs {
                is_read_later[value] = true;
            }
        }
        let padding = model.padding_bytes() as f64 / unit;
        let mut unwritten = 0.0;
        let mut unneeded = 0.0;
        for (value, is_read_later) in model.values.iter().zip(is_read_later) {
            let size = value.size as f64;
            let is_written = |&node: &usize| moment.side(node) == Side::Past;
            if value.is_weight && !value.writers.iter().any(is_written) {
                unwritten += size;
            }
            if value.is_weight && !is_read_later {
                unneeded += size;
            }
        }
        let host_bytes = model.link.and_then(|link| link.host_bytes);
        Self {
            out: padding + unwritten + before.max(0.0) / ticks_per_unit,
            back: padding + unneeded + after.max(0.0) / ticks_per_unit,
            most: padding + host_bytes.unwrap_or(u64::MAX) as f64 / unit,
            ticks_per_unit,
        }
    }

    /// No schedule within the budget takes less extra time. Also returns how much is then away.
    pub(super) fn least_ticks(
        &self,
        moment: &Moment<'_>,
        budget: i64,
        limits: &Limits<'_>,
    ) -> (i64, i64) {
        let least = (moment.least_load(limits) - budget).max(0) as f64;
        let most = self.most.min((moment.plain_load() - budget) as f64);
        let range = [least, most.max(least)];
        let mut away = self.out.min(self.back).clamp(range[0], range[1]);
        let mut lines = Vec::new();
        let mut ticks = 0.0;
        for _ in 0..SHARPENINGS {
            let judged = away;
            lines.extend(moment.judge(budget + judged.ceil() as i64, limits).lines);
            let cost = |away: f64| self.ticks(&lines, budget, away);
            away = lowest_point(range, cost);
            ticks = cost(away);
            if (away - judged).abs() < 1.0 {
                break;
            }
        }
        let ticks = ticks * (1.0 - ROUNDING) - STEP_TICKS * ROUNDING;
        (ticks.max(0.0) as i64, away as i64)
    }

    fn ticks(&self, lines: &[Line], budget: i64, away: f64) -> f64 {
        let repeats = lines.iter().map(|line| line.at(budget as f64 + away));
        let wait = |reach: f64| (away - reach).max(0.0) * self.ticks_per_unit;
        wait(self.out) + repeats.fold(wait(self.back), f64::max)
    }
}

/// Where a convex function is lowest; of equal points, the leftmost.
fn lowest_point([mut left, mut right]: [f64; 2], height: impl Fn(f64) -> f64) -> f64 {
    for _ in 0..NARROWINGS {
        let third = (right - left) / 3.0;
        if height(left + third) <= height(right - third) {
            right -= third;
        } else {
            left += third;
        }
    }
    left
}
