//! The search for a schedule within a budget of live bytes. Bounds come first, and their cuts start the annealing.

use std::cmp::{Reverse, min_by_key};

use crate::anneal::{Cooling, anneal};
use crate::bound::{MOMENTS, Moment, crowded_nodes};
use crate::found::{Found, Goal};
use crate::limits::Limits;
use crate::model::{Model, NodeId, percent};
use crate::{offload, seed};

/// The default effort, in moves. Small graphs get more for each node, up to a total.
const MOVES_PER_NODE: f64 = 250.0;
const SMALL_GRAPH_MOVES_PER_NODE: f64 = 10_000.0;
const SMALL_GRAPH_MOVES: f64 = 900_000.0;
/// The same with a link, where each move looks at every node: in nodes looked at.
const VISITS: f64 = 3e7;
const MOST_VISITS_PER_NODE: f64 = 2_000.0;
/// The coolings of each round, which run side by side. A mild one polishes, and a hot one looks elsewhere.
const HEATS: [[f64; 2]; 4] = [[0.03, 0.3], [0.1, 2.0], [0.05, 0.5], [0.01, 0.1]];
/// At the default effort, the search ends this near to the bound.
const NEGLIGIBLE_GAP: f64 = 0.001;
/// The share of the effort for following a change of the budget, and for each start of a search with a link.
const REFIT_EFFORT: f64 = 0.06;
const REFIT_HEAT: f64 = 0.02;
const START_EFFORT: f64 = 0.01;
/// Under a time limit, each stage gets this share of the time that is left when it starts.
const BOUND_TIME: f64 = 0.15;
const START_TIME: f64 = 0.3;
const EXPLORE_TIME: f64 = 0.6;
const REFIT_TIME: f64 = 0.2;

pub(crate) fn moves_for(model: &Model<'_>, effort: f64) -> u64 {
    let nodes = model.nodes.len() as f64;
    let for_small = (nodes * SMALL_GRAPH_MOVES_PER_NODE).min(SMALL_GRAPH_MOVES);
    (for_small.max(nodes * MOVES_PER_NODE) * effort) as u64
}

pub(crate) struct Explorer<'a> {
    pub(crate) model: &'a Model<'a>,
    pub(crate) limits: Limits<'a>,
    pub(crate) effort: f64,
    pub(crate) budget: i64,
    /// No schedule within the budget takes less.
    pub(crate) least_ticks: i64,
}

impl<'a> Explorer<'a> {
    pub(crate) fn new(
        model: &'a Model<'a>,
        capacity: u64,
        effort: f64,
        limits: Limits<'a>,
    ) -> Self {
        Self {
            model,
            limits,
            effort,
            budget: model.units(capacity.saturating_sub(model.bytes_outside)),
            least_ticks: 0,
        }
    }

    /// Bounds the extra time at the moments at which `sequence` is fullest. Returns schedules to start from.
    pub(crate) fn bound(&mut self, sequence: &[NodeId], wants_starts: bool) -> Vec<Found> {
        let Self { model, budget, .. } = *self;
        let limits = self.limits.share(BOUND_TIME);
        if model.link.is_some() {
            let Some(bound) = offload::Bound::new(model, sequence, budget, MOMENTS, limits) else {
                return Vec::new();
            };
            self.least_ticks = self.least_ticks.max(bound.least_ticks);
            tracing::debug!(percent = percent(self.least_ticks), "bounded");
            let moves = moves_for(model, self.effort * START_EFFORT);
            let limits = self.limits.share(START_TIME);
            let starts = wants_starts.then(|| bound.starts(budget, moves, limits));
            return starts.unwrap_or_default();
        }
        let judged = limits.map(crowded_nodes(model, sequence, MOMENTS), |node, limits| {
            let moment = Moment::new(model, node);
            (moment.judge(budget, &limits), moment)
        });
        let best = (judged.iter()).min_by_key(|(verdict, _)| Reverse(verdict.least_ticks));
        let Some((verdict, moment)) = best else {
            return Vec::new();
        };
        self.least_ticks = self.least_ticks.max(verdict.least_ticks);
        tracing::debug!(percent = percent(self.least_ticks), "bounded");
        let sequence = seed::from_cuts(model, moment, verdict, budget);
        vec![Found::of_sequence(model, &sequence)]
    }

    /// Anneals from the first two starts, and then from the best so far. `report` hears of each round's best.
    pub(crate) fn explore(&self, starts: &[Found], report: impl Fn(&Found, f64)) -> Found {
        let Self { model, budget, .. } = *self;
        // A time limit asks for the bound itself.
        let gap = match self.limits.time_left() {
            None => NEGLIGIBLE_GAP / self.effort.max(1.0),
            Some(_) => 0.0,
        };
        let goal = Goal {
            budget,
            least_ticks: (self.least_ticks as f64 * (1.0 + gap)) as i64,
        };
        let moves = self.moves(1.0) / (2 * HEATS.len() as u64);
        let limits = self.limits.share(EXPLORE_TIME);
        let mut best = Found::of_sequence(model, &model.given_order());
        for (round, heats) in HEATS.iter().enumerate() {
            let cooling = |(at, &heat): (usize, &f64)| Cooling {
                start: match round {
                    0 if !starts.is_empty() => &starts[at % starts.len()],
                    _ => &best,
                },
                heat,
                moves,
                seed: (round * heats.len() + at) as u64,
            };
            let coolings = heats.iter().enumerate().map(cooling).collect();
            let limits = limits.share(1.0 / (HEATS.len() - round) as f64);
            for found in limits.map(coolings, |cooling, limits| self.cool(goal, cooling, limits)) {
                let percent = percent(found.extra_ticks);
                tracing::debug!(round, found.peak, percent, "annealed");
                best = min_by_key(best, found, |found| found.rank(budget));
            }
            report(&best, (round + 1) as f64 / HEATS.len() as f64);
            if goal.is_met_by(&best) {
                break;
            }
        }
        best
    }

    /// A schedule like `start` for a slightly different budget.
    pub(crate) fn refit(&self, start: &Found, budget: i64, seed: u64) -> Found {
        let cooling = Cooling {
            start,
            heat: REFIT_HEAT,
            moves: self.moves(REFIT_EFFORT),
            seed,
        };
        let goal = Goal {
            budget,
            least_ticks: self.least_ticks,
        };
        self.cool(goal, cooling, self.limits.share(REFIT_TIME))
    }

    fn moves(&self, share: f64) -> u64 {
        let nodes = self.model.nodes.len().max(1) as f64;
        match self.model.link {
            Some(_) => {
                ((VISITS / nodes).min(MOST_VISITS_PER_NODE * nodes) * self.effort * share) as u64
            }
            None => moves_for(self.model, self.effort * share),
        }
    }

    fn cool(&self, goal: Goal, cooling: Cooling<'_>, limits: Limits<'_>) -> Found {
        match self.model.link {
            Some(_) => offload::polish(self.model, goal, cooling, limits)
                .unwrap_or_else(|| cooling.start.clone()),
            None => anneal(self.model, goal, cooling, limits),
        }
    }

    /// The smallest schedule that is found, whatever the budget and the time that it takes.
    pub(crate) fn smallest(&self, floor: i64) -> Found {
        let model = self.model;
        let given = model.given_order();
        let moved = offload::smallest(model, &given, floor);
        if moved.peak <= floor {
            return moved;
        }
        // No budget is aimed at, as the lowest peak of the runs is where moves have least to do.
        let goal = Goal {
            budget: floor,
            least_ticks: i64::MAX,
        };
        let cuts = crowded_nodes(model, &given, 1).into_iter().map(|node| {
            let moment = Moment::new(model, node);
            let budget = moment
                .least_load(&self.limits)
                .midpoint(moment.plain_load());
            seed::from_cuts(model, &moment, &moment.judge(budget, &self.limits), budget)
        });
        let starts = cuts.chain([given.clone()]).zip(HEATS[0]).collect();
        let found = self.limits.map(starts, |(start, heat), limits| {
            let cooling = Cooling {
                start: &Found::of_sequence(model, &start),
                heat,
                moves: moves_for(model, self.effort / 2.0),
                seed: 0,
            };
            offload::smallest(model, &anneal(model, goal, cooling, limits).sequence, floor)
        });
        (found.into_iter()).fold(moved, |best, found| {
            min_by_key(best, found, |f| f.rank(floor))
        })
    }
}
