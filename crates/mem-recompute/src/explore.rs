//! The search for a schedule within a budget of live bytes. Bounds come first, and their cuts start the annealing.

use std::cmp::{Reverse, min_by_key};

use crate::anneal::{Cooling, anneal};
use crate::bound::{MOMENTS, Moment, Verdict, crowded_nodes, late_crowded_node};
use crate::found::{Found, Goal};
use crate::limits::Limits;
use crate::model::{Model, NodeId, percent};
use crate::{offload, seed};

/// The default effort, in moves. Small graphs get more for each node, up to a total.
const MOVES_PER_NODE: f64 = 250.0;
const SMALL_GRAPH_MOVES_PER_NODE: f64 = 10_000.0;
const SMALL_GRAPH_MOVES: f64 = 900_000.0;
/// The same with a link, in the units of [`offload::polish`].
const VISITS: f64 = 6.5e7;
const VISITS_PER_NODE: f64 = 2e6;
/// The coolings of each round, which run side by side. A mild one polishes, and a hot one looks elsewhere.
const HEATS: [[f64; 2]; 4] = [[0.03, 0.3], [0.1, 2.0], [0.05, 0.5], [0.01, 0.1]];
/// See [`Explorer::is_settled`].
const LARGE_GRAPH_NODES: usize = 2_000;
const SETTLED_GAP: f64 = 0.02;
/// At the default effort, the search ends this near to the bound.
const NEGLIGIBLE_GAP: f64 = 0.001;
/// The share of the effort for following a change of the budget, and for each start of a search with a link.
const REFIT_EFFORT: f64 = 0.06;
const LINK_REFIT_EFFORT: f64 = 0.17;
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
    /// What is tried in place of hot coolings.
    spare_start: Option<Found>,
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
            spare_start: None,
        }
    }

    /// Bounds the extra time at the moments at which the given order is fullest. Returns schedules to start from.
    pub(crate) fn starts(&mut self) -> Vec<Found> {
        let Self { model, budget, .. } = *self;
        let nodes = crowded_nodes(model, &model.given_order(), MOMENTS);
        if model.link.is_some() {
            let (least_ticks, starts) = self.starts_with_link(nodes, budget);
            self.least_ticks = least_ticks;
            return starts;
        }
        let Some((verdict, moment)) = self.judge(nodes) else {
            return Vec::new();
        };
        self.least_ticks = verdict.least_ticks;
        if model.nodes.len() >= LARGE_GRAPH_NODES {
            self.spare_start = seed::within(model, &moment, budget, &self.limits.share(BOUND_TIME));
        }
        let sequence = seed::from_cuts(model, &moment, &verdict, budget);
        vec![Found::of_sequence(model, &sequence)]
    }

    /// Also judges the moments at which a schedule that was found is fullest.
    pub(crate) fn raise_bound(&mut self, found: &Found) {
        let model = self.model;
        let mut nodes = crowded_nodes(model, &found.sequence, MOMENTS);
        nodes.extend(late_crowded_node(model));
        let least_ticks = match model.link {
            Some(_) => {
                offload::Bound::new(model, nodes, self.budget, self.limits.share(BOUND_TIME))
                    .map(|bound| bound.least_ticks)
            }
            None => self.judge(nodes).map(|(verdict, _)| verdict.least_ticks),
        };
        self.least_ticks = self.least_ticks.max(least_ticks.unwrap_or(0));
    }

    /// The moment with the best bound, without a link.
    fn judge(&self, nodes: Vec<NodeId>) -> Option<(Verdict, Moment<'a>)> {
        let judged = self.limits.share(BOUND_TIME).map(nodes, |node, limits| {
            let moment = Moment::new(self.model, node);
            (moment.judge(self.budget, &limits), moment)
        });
        (judged.into_iter()).min_by_key(|(verdict, _)| Reverse(verdict.least_ticks))
    }

    fn starts_with_link(&self, nodes: Vec<NodeId>, budget: i64) -> (i64, Vec<Found>) {
        let bound = offload::Bound::new(self.model, nodes, budget, self.limits.share(BOUND_TIME));
        let moves = moves_for(self.model, self.effort * START_EFFORT);
        bound.map_or((0, Vec::new()), |bound| {
            (
                bound.least_ticks,
                bound.starts(budget, moves, self.limits.share(START_TIME)),
            )
        })
    }

    /// Anneals from the first two starts, and then from the best so far. `report` hears of each round's best.
    pub(crate) fn explore(&mut self, starts: &[Found], report: impl Fn(&Found, f64)) -> Found {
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
        let mut wants_heat = true;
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
            let coolings = heats.iter().enumerate().map(cooling);
            let coolings = coolings.take(1 + usize::from(wants_heat)).collect();
            let limits = limits.share(1.0 / (HEATS.len() - round) as f64);
            let results = limits.map(coolings, |cooling, limits| self.cool(goal, cooling, limits));
            if round == 0 {
                wants_heat = !self.is_settled(&results);
            }
            for found in results {
                let percent = percent(found.extra_ticks);
                tracing::debug!(round, found.peak, percent, "annealed");
                best = min_by_key(best, found, |found| found.rank(budget));
            }
            report(&best, (round + 1) as f64 / HEATS.len() as f64);
            if goal.is_met_by(&best) {
                self.spare_start = None;
                break;
            }
        }
        if wants_heat {
            self.spare_start = None;
        }
        best
    }

    /// After [`explore`](Self::explore) has left out hot coolings, a schedule from another start.
    pub(crate) fn spare(&self) -> Option<Found> {
        Some(self.refit(self.spare_start.as_ref()?, self.budget, 0))
    }

    /// Whether hot coolings would be wasted. On a large graph they spoil more places than they mend, once different
    /// starts agree or the bound is near.
    fn is_settled(&self, results: &[Found]) -> bool {
        let ticks = results.iter().map(|found| found.extra_ticks as f64);
        let least = ticks.clone().fold(f64::MAX, f64::min);
        let most = ticks.fold(0.0, f64::max);
        self.model.nodes.len() >= LARGE_GRAPH_NODES
            && self.model.link.is_none()
            && self.limits.time_left().is_none()
            && self.effort <= 1.0
            && results.iter().all(|found| found.peak <= self.budget)
            && (most - least).min(least - self.least_ticks as f64) <= least * SETTLED_GAP
    }

    /// A schedule like `start` for a slightly different budget.
    pub(crate) fn refit(&self, start: &Found, budget: i64, seed: u64) -> Found {
        let cooling = Cooling {
            start,
            heat: REFIT_HEAT,
            moves: self.moves(self.model.link.map_or(REFIT_EFFORT, |_| LINK_REFIT_EFFORT)),
            seed,
        };
        let goal = Goal {
            budget,
            least_ticks: self.least_ticks,
        };
        let found = self.cool(goal, cooling, self.limits.share(REFIT_TIME));
        if found.peak <= budget || self.model.link.is_none() {
            return found;
        }
        // Moves alone cannot do it, as the host is full or the runs hold too much.
        let nodes = crowded_nodes(self.model, &self.model.given_order(), 1);
        match self.starts_with_link(nodes, budget).1.first() {
            Some(start) => self.cool(
                goal,
                Cooling { start, ..cooling },
                self.limits.share(REFIT_TIME),
            ),
            None => found,
        }
    }

    /// The length of a cooling that gets this share of the effort.
    fn moves(&self, share: f64) -> u64 {
        let nodes = self.model.nodes.len() as f64;
        match self.model.link {
            Some(_) => (VISITS.min(VISITS_PER_NODE * nodes) * self.effort * share) as u64,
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
