//! Moves values to the host and back, beside running kernels again.
//!
//! What is away adds to the budget. So the repeats start as those of a larger budget, and the idle stretches that are
//! easiest to hide go to the host until the true one is met. [`polish`] then changes both together.

mod bound;
mod choice;
mod gap;
mod layout;
mod polish;
mod timetable;

use crate::anneal::{Cooling, anneal};
use crate::bound::Moment;
use crate::found::{Found, Goal};
use crate::limits::Limits;
use crate::model::{Model, NodeId};
use crate::seed;
use crate::timeline::Timeline;
use bound::Reach;
use choice::Taste;
use layout::{Layout, Room};

pub(crate) use polish::polish;

/// How much is first taken to be away, as shares of what the bound finds best. Each round then tries halfway from the
/// best share to its neighbours.
const AWAY_SHARES: [f64; 5] = [1.0, 0.85, 0.6, 0.3, 0.0];
const ROUGH_AWAY_SHARES: [f64; 3] = [0.95, 0.75, 0.4];
const SHARE_ROUNDS: usize = 3;
const START_HEAT: f64 = 0.03;
const BACK_CROWDINGS: [f64; 4] = [0.1, 1.0, 0.3, 0.02];
/// The room that is left for copies under way, as shares of the budget.
const MARGINS: [f64; 3] = [0.02, 0.06, 0.15];

/// A bound on the extra time, and the moment that gave it.
pub(crate) struct Bound<'a> {
    pub(crate) least_ticks: i64,
    model: &'a Model<'a>,
    moment: Moment<'a>,
    away: i64,
}

impl<'a> Bound<'a> {
    /// The best of the moments at which these nodes first run.
    pub(crate) fn new(
        model: &'a Model<'a>,
        nodes: Vec<NodeId>,
        budget: i64,
        limits: Limits<'_>,
    ) -> Option<Self> {
        let bounds = limits.map(nodes, |node, limits| {
            let moment = Moment::new(model, node);
            let reach = Reach::new(model, &moment);
            let (least_ticks, away) = reach.least_ticks(&moment, budget, &limits);
            Self {
                least_ticks,
                model,
                moment,
                away,
            }
        });
        (bounds.into_iter().rev()).max_by_key(|bound| bound.least_ticks)
    }

    /// Schedules to polish, the best first. `moves` is for the annealing of each one's repeats.
    pub(crate) fn starts(&self, budget: i64, moves: u64, limits: Limits<'_>) -> Vec<Found> {
        let ticks = |found: &Option<Found>| found.as_ref().map_or(i64::MAX, |f| f.extra_ticks);
        let mut tried: Vec<(f64, Option<Found>)> = Vec::new();
        let mut shares = AWAY_SHARES.to_vec();
        for round in 0..=SHARE_ROUNDS {
            let limits = limits.share(1.0 / (SHARE_ROUNDS + 1 - round) as f64);
            tried.extend(limits.map(shares, |share, limits| {
                (share, self.start(budget, share, moves, limits))
            }));
            tried.sort_by(|a, b| a.0.total_cmp(&b.0));
            let best = (0..tried.len()).min_by_key(|&at| ticks(&tried[at].1));
            let best = best.unwrap_or(0);
            let around = &tried[best.saturating_sub(1)..tried.len().min(best + 2)];
            shares = (around.windows(2).map(|pair| pair[0].0.midpoint(pair[1].0))).collect();
        }
        let mut starts: Vec<Found> = tried.into_iter().filter_map(|(_, found)| found).collect();
        starts.sort_by_key(|found| found.extra_ticks);
        starts
    }

    /// One schedule, for a small part of the time that [`starts`](Self::starts) takes.
    pub(crate) fn rough_start(&self, budget: i64, limits: &Limits<'_>) -> Option<Found> {
        let starts = ROUGH_AWAY_SHARES.into_iter().filter_map(|share| {
            let (_, sequence) = self.cut(budget, share, limits);
            lay_out(self.model, &sequence, budget, false)
        });
        starts.min_by_key(|found| found.extra_ticks)
    }

    fn cut(&self, budget: i64, share: f64, limits: &Limits<'_>) -> (Goal, Vec<NodeId>) {
        let budget = budget + (self.away as f64 * share) as i64;
        let verdict = self.moment.judge(budget, limits);
        let goal = Goal {
            budget,
            least_ticks: verdict.least_ticks,
        };
        (
            goal,
            seed::from_cuts(self.model, &self.moment, &verdict, budget),
        )
    }

    /// A cut sees one moment. If its repeats overfill others so that kernels wait, annealing may mend that.
    fn start(&self, budget: i64, share: f64, moves: u64, limits: Limits<'_>) -> Option<Found> {
        let model = self.model;
        let (goal, sequence) = self.cut(budget, share, &limits);
        let start = Found::of_sequence(model, &sequence);
        let as_cut = lay_out(model, &sequence, budget, !limits.is_over());
        let is_smooth = |found: &Found| found.extra_ticks == start.extra_ticks;
        if start.peak <= goal.budget || as_cut.as_ref().is_some_and(is_smooth) {
            return as_cut;
        }
        let cooling = Cooling {
            start: &start,
            heat: START_HEAT,
            moves,
            seed: 0,
        };
        let sequence = anneal(model, goal, cooling, limits).sequence;
        let annealed = lay_out(model, &sequence, budget, !limits.is_over());
        (as_cut.into_iter().chain(annealed)).min_by_key(|found| found.extra_ticks)
    }
}

/// Moves that bring these runs within the budget. A thorough call tries several tastes while kernels wait.
fn lay_out(
    model: &Model<'_>,
    sequence: &[NodeId],
    budget: i64,
    is_thorough: bool,
) -> Option<Found> {
    let timeline = Timeline::new(model, sequence);
    let mut layout = Layout::default();
    let mut attempt = |back_crowding, margin: f64| {
        let taste = Taste {
            back_crowding,
            ..Taste::default()
        };
        let room = Room {
            target: budget - (budget as f64 * margin) as i64,
            ..Room::exactly(budget)
        };
        layout.afresh(&timeline, room, taste)
    };
    let mut crowding = BACK_CROWDINGS[0];
    let mut best = attempt(crowding, 0.0)?;
    let others = BACK_CROWDINGS[1..].iter().map(|&other| (Some(other), 0.0));
    for (other, margin) in others.chain(MARGINS.map(|margin| (None, margin))) {
        if !is_thorough || best.extra_ticks == timeline.extra_ticks() {
            break;
        }
        let tried = other.unwrap_or(crowding);
        match attempt(tried, margin) {
            Some(found) if found.extra_ticks < best.extra_ticks => {
                (best, crowding) = (found, tried)
            }
            _ if other.is_none() => break,
            _ => {}
        }
    }
    Some(best)
}

/// These runs with each position as near to `aim` as moves bring it. Even below the floor, that eases packing.
pub(crate) fn squeezed(model: &Model<'_>, sequence: &[NodeId], aim: i64) -> Option<Found> {
    let room = Room {
        limit: i64::MAX,
        ..Room::exactly(aim)
    };
    Layout::default().afresh(&Timeline::new(model, sequence), room, Taste::default())
}

/// These runs within the least budget that moves are found for.
pub(crate) fn smallest(model: &Model<'_>, sequence: &[NodeId], floor: i64) -> Found {
    let timeline = Timeline::new(model, sequence);
    let mut layout = Layout::default();
    let mut best = Found::of(&timeline);
    let mut too_small = floor - 1;
    let mut budget = floor;
    while too_small + 1 < best.peak {
        match layout.afresh(&timeline, Room::exactly(budget), Taste::default()) {
            Some(found) => best = found,
            None => too_small = budget,
        }
        budget = too_small.midpoint(best.peak).max(too_small + 1);
    }
    best
}
