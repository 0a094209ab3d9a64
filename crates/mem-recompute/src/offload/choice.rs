//! Which gaps to spend on the host, so that every position is within the budget.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;
use hashbrown::HashSet;
use smallvec::SmallVec;

use super::gap::{Gap, Row};
use crate::found::Absence;
use crate::model::{Model, STEP_TICKS, ValueId};
use crate::timeline::{Key, Timeline};

/// A copy with this share of the step to hide in is expected to hide by half, as others want the link too.
const CROWDING: f64 = 0.3;

/// Looking at a gap takes about as long as looking at this many positions.
const VISITS_PER_GAP: usize = 3;

/// How to choose.
#[derive(Clone, Copy, Debug)]
pub(super) struct Taste {
    /// How crowded the way back is thought to be, beside the way out. The less, the more weights are chosen.
    pub(super) back_crowding: f64,
    /// If not all, how many candidates to draw, once they are enough to make room.
    pub(super) draws: Option<usize>,
    pub(super) shunned: Option<ValueId>,
}

impl Default for Taste {
    fn default() -> Self {
        Self {
            back_crowding: 1.0,
            draws: None,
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
    /// The work so far, in positions looked at.
    pub(super) visits: u64,
}

impl Choice {
    /// Starts from those of `absences` that still hold.
    pub(super) fn read(&mut self, timeline: &Timeline<'_>, absences: &[Absence]) {
        let model = timeline.model;
        self.row.read(timeline);
        self.visits += (self.row.len() + 2 * VISITS_PER_GAP * absences.len()) as u64;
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
        target: i64,
        limit: i64,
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
        // A weight that goes to the host for the first time must also start and end there.
        let gaps_of = |row: &Row, value: ValueId| -> Option<SmallVec<[Gap; 3]>> {
            let gap = row.gap(timeline, Absence { value, key })?;
            let is_new_weight = model.values[value].is_weight && !is_hosted[value];
            let outer = [0, timeline.end()].into_iter().filter(|_| is_new_weight);
            let outer = outer.filter_map(|key| row.gap(timeline, Absence { value, key }));
            Some(
                outer
                    .filter(|other| other.until != gap.until)
                    .chain([gap])
                    .collect(),
            )
        };
        let mut candidates = Vec::new();
        let mut offered = 0;
        let host_room = self.host_room(model);
        let may_go = |&value: &ValueId| {
            !is_taken[value] && (is_hosted[value] || model.values[value].bytes <= host_room)
        };
        self.visits += (self.gaps.len() / VISITS_PER_GAP) as u64;
        for value in draw_order(&model.movable, taste, rng).filter(may_go) {
            self.visits += 1;
            let Some(gaps) = gaps_of(&self.row, value) else {
                continue;
            };
            self.visits += (VISITS_PER_GAP * gaps.len()) as u64;
            let size = model.values[value].size;
            let waits = gaps.iter().map(|gap| self.wait(model, gap, at, taste));
            if taste.shunned == Some(value) {
                candidates.push((f64::MAX, value));
            } else {
                candidates.push((waits.sum::<f64>() / size.min(excess) as f64, value));
                offered += size;
            }
            if taste
                .draws
                .is_some_and(|draws| candidates.len() >= draws && offered >= 2 * excess)
            {
                break;
            }
        }
        // Costs are not negative, so their bits are in the same order.
        let by_cost = candidates
            .into_iter()
            .map(|(cost, value)| Reverse((cost.to_bits(), value)));
        let mut candidates: BinaryHeap<_> = by_cost.collect();
        while self.row.loads[at] > target
            && let Some(Reverse((_, value))) = candidates.pop()
        {
            for gap in gaps_of(&self.row, value).unwrap_or_default() {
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

    fn host_room(&self, model: &Model<'_>) -> u64 {
        let limit = model.link.and_then(|link| link.host_bytes);
        limit.map_or(u64::MAX, |limit| limit - self.host_bytes)
    }

    /// Whether the host has a place for the gap's result, or room for one.
    fn take_place(&mut self, model: &Model<'_>, gap: &Gap) -> bool {
        if model.link.is_none_or(|link| link.host_bytes.is_none()) {
            return true;
        }
        let result = (gap.value(), gap.made);
        let bytes = model.values[gap.value()].bytes;
        if bytes <= self.host_room(model) && self.places.insert(result) {
            self.host_bytes += bytes;
        }
        self.places.contains(&result)
    }
}

/// Every value once, and scattered if only some are to be drawn.
fn draw_order<'a>(
    values: &'a [ValueId],
    taste: Taste,
    rng: &mut Rng,
) -> impl Iterator<Item = ValueId> + use<'a> {
    let slots = values.len().next_power_of_two();
    // An odd stride visits each slot of a power of two.
    let [start, stride] = taste
        .draws
        .map_or([0, 1], |_| [rng.u32(..), rng.u32(..) | 1]);
    let slot = move |turn: u32| start.wrapping_add(turn.wrapping_mul(stride)) as usize % slots;
    (0..slots as u32).filter_map(move |turn| values.get(slot(turn)).copied())
}

fn sort_by_use(gaps: &mut Vec<Gap>) {
    gaps.sort_by_key(|gap| (gap.until, gap.value()));
    gaps.dedup_by_key(|gap| (gap.until, gap.value()));
}
