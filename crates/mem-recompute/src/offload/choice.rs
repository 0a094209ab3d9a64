//! Which gaps to spend on the host, so that every position is within the budget.

use std::cmp::Reverse;

use fastrand::Rng;
use hashbrown::HashSet;

use super::gap::{Gap, Row};
use crate::found::Absence;
use crate::model::{Model, STEP_TICKS, ValueId};
use crate::timeline::{Key, Timeline};

/// A copy with this share of the step to hide in is expected to hide by half, as others want the link too.
const CROWDING: f64 = 0.3;

/// How to choose.
#[derive(Clone, Copy, Debug)]
pub(super) struct Taste {
    /// How crowded the way back is thought to be, beside the way out. The less, the more weights are chosen.
    pub(super) back_crowding: f64,
    /// Each candidate's cost is multiplied by up to one more than this.
    pub(super) noise: f64,
    pub(super) shunned: Option<ValueId>,
}

impl Default for Taste {
    fn default() -> Self {
        Self {
            back_crowding: 1.0,
            noise: 0.0,
            shunned: None,
        }
    }
}

/// The chosen gaps of a timeline, and the loads with all of them empty from end to end.
#[derive(Default)]
pub(super) struct Choice {
    pub(super) row: Row,
    pub(super) gaps: Vec<Gap>,
    /// The results that have a place on the host, and the sum of those. They are kept only under a limit.
    places: HashSet<(ValueId, Key)>,
    host_bytes: u64,
    changes: Vec<i64>,
}

impl Choice {
    /// Starts from those of `absences` that still hold.
    pub(super) fn read(&mut self, timeline: &Timeline<'_>, absences: &[Absence]) {
        let model = timeline.model;
        self.row.read(timeline);
        self.places.clear();
        self.host_bytes = 0;
        let mut gaps = std::mem::take(&mut self.gaps);
        gaps.clear();
        gaps.extend(absences.iter().filter_map(|&a| self.row.gap(timeline, a)));
        sort_by_use(&mut gaps);
        gaps.retain(|gap| self.take_place(model, gap));
        self.changes.clear();
        self.changes.resize(self.row.len() + 1, 0);
        for gap in &gaps {
            self.changes[gap.from] += gap.size(model);
            self.changes[gap.until] -= gap.size(model);
        }
        let mut away = 0;
        for (load, change) in self.row.loads.iter_mut().zip(&self.changes) {
            away += change;
            *load -= away;
        }
        self.gaps = gaps;
    }

    /// Brings each position down to `target`, the fullest first. It gives up at one that stays above `limit`.
    pub(super) fn lower_all(
        &mut self,
        timeline: &Timeline<'_>,
        [target, limit]: [i64; 2],
        taste: Taste,
        rng: &mut Rng,
    ) -> bool {
        let loads = &self.row.loads;
        let mut crowded: Vec<usize> = (0..loads.len()).filter(|&at| loads[at] > target).collect();
        crowded.sort_by_key(|&at| Reverse(loads[at]));
        let fits = crowded.into_iter().all(|at| {
            self.lower(timeline, at, target, taste, rng);
            self.row.loads[at] <= limit
        });
        sort_by_use(&mut self.gaps);
        fits
    }

    /// Takes the cheapest gaps around one position until it is down to `target`, or none is left.
    pub(super) fn lower(
        &mut self,
        timeline: &Timeline<'_>,
        at: usize,
        target: i64,
        taste: Taste,
        rng: &mut Rng,
    ) {
        let model = timeline.model;
        let excess = self.row.loads[at] - target;
        if excess <= 0 {
            return;
        }
        let mut is_taken = vec![false; model.values.len()];
        let mut is_hosted = is_taken.clone();
        for gap in &self.gaps {
            is_taken[gap.value()] |= (gap.from..gap.until).contains(&at);
            is_hosted[gap.value()] = true;
        }
        let key = self.row.keys[at];
        let mut candidates = Vec::new();
        for &value in model.movable.iter().filter(|&&value| !is_taken[value]) {
            let Some(gap) = self.row.gap(timeline, Absence { value, key }) else {
                continue;
            };
            let is_new_weight = model.values[value].is_weight && !is_hosted[value];
            let outer = [0, timeline.end()].into_iter().filter(|_| is_new_weight);
            let outer = outer.filter_map(|key| self.row.gap(timeline, Absence { value, key }));
            let others = outer.filter(|other| other.until != gap.until);
            let gaps: smallvec::SmallVec<[Gap; 3]> = [gap].into_iter().chain(others).collect();
            let waits = gaps.iter().map(|gap| self.wait(model, gap, at, taste));
            let cost = waits.sum::<f64>() / gap.size(model).min(excess) as f64;
            let cost = match taste.shunned == Some(value) {
                true => f64::MAX,
                false => cost * (1.0 + taste.noise * rng.f64()),
            };
            candidates.push((cost, gaps));
        }
        while self.row.loads[at] > target {
            let costs = candidates.iter().map(|(cost, _)| cost).enumerate();
            let Some((cheapest, _)) = costs.min_by(|a, b| a.1.total_cmp(b.1)) else {
                break;
            };
            for gap in candidates.swap_remove(cheapest).1 {
                if self.take_place(model, &gap) {
                    let size = gap.size(model);
                    let idle = &mut self.row.loads[gap.from..gap.until];
                    idle.iter_mut().for_each(|load| *load -= size);
                    self.gaps.push(gap);
                }
            }
        }
    }

    /// A guess at how long kernels would wait for a gap's copies, if it had to be empty at `at`.
    fn wait(&self, model: &Model<'_>, gap: &Gap, at: usize, taste: Taste) -> f64 {
        let starts = &self.row.starts;
        let ticks = gap.ticks(model);
        let wait = |window: f64, crowding: f64| {
            let half_hidden = crowding * STEP_TICKS;
            ticks * half_hidden / (half_hidden + window) + (ticks - window).max(0.0)
        };
        let (gone_by, gone_until) = match (gap.from..gap.until).contains(&at) {
            true => (starts[at], starts[at + 1]),
            false => (starts[gap.until], starts[gap.from]),
        };
        let store = gap.written.map(|written| gone_by - starts[written + 1]);
        let load = (gap.until < self.row.len()).then(|| starts[gap.until] - gone_until);
        store.map_or(0.0, |window| wait(window, CROWDING))
            + load.map_or(0.0, |window| wait(window, CROWDING * taste.back_crowding))
    }

    /// Whether the host has a place for the gap's result, or room for one.
    fn take_place(&mut self, model: &Model<'_>, gap: &Gap) -> bool {
        let Some(limit) = model.link.and_then(|link| link.host_bytes) else {
            return true;
        };
        let result = (gap.value(), gap.made);
        let bytes = model.graph[model.values[gap.value()].tensor].bytes();
        if bytes <= limit - self.host_bytes && self.places.insert(result) {
            self.host_bytes += bytes;
        }
        self.places.contains(&result)
    }
}

fn sort_by_use(gaps: &mut Vec<Gap>) {
    gaps.sort_by_key(|gap| (gap.until, gap.value()));
    gaps.dedup_by_key(|gap| (gap.until, gap.value()));
}
