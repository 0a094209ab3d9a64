//! The strategies that work on one part, and how a round's steps are shared among them.

use std::sync::Arc;

use super::dips::{Aim, Board, Branching};
use super::first_fit::FirstFit;
use super::instance::Instance;
use super::meter::{Meter, Stop};
use super::pairs::{self, Pairs};
use super::promotion::{Greedy, Promotion, Ranking};
use super::repair::Repair;
use super::skyline::Skyline;
use super::strategy::{Outcome, Strategy, Task};
use super::threads::map_in_order;
use super::window;

const FIRST_ROUND_STEPS: u64 = 100_000;
/// Keeps progress reports and the exchange of layouts frequent.
const MAX_ROUND_STEPS: u64 = 100_000_000;
/// Up to here branching does best; beyond, a skyline pass finishes long before a descent does.
const TIGHT_ITEMS: usize = 2_500;
const MAX_BRANCHING_ITEMS: usize = 100_000;

#[derive(Clone, Debug)]
enum Kind {
    Skyline(Ranking),
    FirstFit(Ranking),
    Branching(Aim, Arc<Board>),
    Repair,
    Pairs,
}

struct Lane {
    kind: Kind,
    name: &'static str,
    /// Built when the lane first runs: many parts are done before that.
    strategy: Option<Box<dyn Strategy>>,
    share: u64,
    /// Steps that it may use. A pass cannot pause, so this can be negative.
    credit: i64,
    seed: u64,
}

impl Lane {
    fn advance(&mut self, task: &Task<'_>, stop: &Stop) -> (Outcome, u64) {
        if stop.is_due() {
            return (Outcome::default(), 0);
        }
        let (instance, seed) = (task.instance, self.seed);
        let strategy = self.strategy.get_or_insert_with(|| match self.kind.clone() {
            Kind::Skyline(ranking) => {
                Box::new(Promotion::new(instance, Greedy::Skyline(Skyline::new(instance)), ranking, seed))
            }
            Kind::FirstFit(ranking) => {
                Box::new(Promotion::new(instance, Greedy::FirstFit(FirstFit::new(instance)), ranking, seed))
            }
            Kind::Branching(aim, board) => Box::new(Branching::new(board, aim, seed)),
            Kind::Repair => Box::new(Repair::new(instance, seed)),
            Kind::Pairs => Box::new(Pairs::new(instance)),
        });
        let mut meter = Meter::new(stop, self.credit.unsigned_abs());
        let outcome = strategy.advance(task, &mut meter);
        self.credit = (self.credit - meter.spent() as i64).min(0);
        if let Some(layout) = &outcome.layout {
            tracing::trace!(strategy = self.name, peak = layout.peak, "improved");
        }
        (outcome, meter.spent())
    }
}

pub(super) struct Portfolio {
    lanes: Vec<Lane>,
    granted: u64,
}

impl Portfolio {
    /// `pass_steps` is what a skyline pass costs here. With `copies` above 1, lanes repeat with other seeds.
    pub(super) fn new(instance: &Instance, pass_steps: u64, copies: usize) -> Self {
        let items = instance.items.len();
        // Shares of: branching at the goal and between, skyline by length and by area, first fit, repair.
        let (shares, entry_steps) = match window::is_thin(instance) {
            true => ([3, 1, 2, 1, 1, 10], 4 * pass_steps),
            false if items > TIGHT_ITEMS || instance.clocks.is_some() => {
                ([1, 1, 14, 4, 1, 0], pass_steps / 2)
            }
            false => ([9, 7, 3, 2, 1, 0], pass_steps / 2),
        };
        let mut kinds = Vec::new();
        if let Some(board) =
            (items <= MAX_BRANCHING_ITEMS).then(|| Board::new(instance)).flatten().map(Arc::new)
        {
            kinds.push(("branching at the goal", Kind::Branching(Aim::Goal, board.clone()), shares[0], 0));
            kinds.push(("branching between", Kind::Branching(Aim::Between, board), shares[1], 0));
        }
        // No lane gets over half of a round, or the second thread would idle.
        let halves = if shares[2] > 10 { 2 } else { 1 };
        kinds.extend(
            (0..halves).map(|_| {
                ("skyline by length", Kind::Skyline(Ranking::Length), shares[2] / halves, entry_steps)
            }),
        );
        kinds.push(("skyline by area", Kind::Skyline(Ranking::Area), shares[3], entry_steps));
        kinds.push(("first fit by size", Kind::FirstFit(Ranking::Size), shares[4], FirstFit::cost(instance)));
        kinds.push(("repair", Kind::Repair, shares[5], 0));
        let mut kinds: Vec<_> = (0..copies).flat_map(|_| kinds.clone()).filter(|kind| kind.2 > 0).collect();
        if instance.pieces.len() <= pairs::MAX_PIECES {
            kinds.push(("pairs", Kind::Pairs, if instance.pieces.len() <= 40 { 10 } else { 2 }, 0));
        }
        // The longest jobs start first.
        kinds.sort_by_key(|kind| std::cmp::Reverse(kind.2));
        let lane = |(seed, (name, kind, share, entry_steps)): (u64, (_, _, _, u64))| Lane {
            kind,
            name,
            strategy: None,
            share,
            credit: -(entry_steps as i64),
            seed,
        };
        let lanes = (0..).zip(kinds).map(lane).collect();
        Self { lanes, granted: 0 }
    }

    /// Runs every lane that has credit, and returns the best of their results and the steps used.
    pub(super) fn round(&mut self, task: &Task<'_>, threads: usize, stop: &Stop) -> (Outcome, u64) {
        let steps = (self.granted / 4).clamp(FIRST_ROUND_STEPS, MAX_ROUND_STEPS);
        self.granted += steps;
        let shares: u64 = self.lanes.iter().map(|lane| lane.share).sum();
        for lane in &mut self.lanes {
            lane.credit += (steps * lane.share / shares) as i64;
        }
        let ready: Vec<&mut Lane> = self.lanes.iter_mut().filter(|lane| lane.credit > 0).collect();
        let threads = if steps < 10 * FIRST_ROUND_STEPS { 1 } else { threads };
        let (mut best, mut spent) = (Outcome::default(), 0);
        for (outcome, steps) in map_in_order(ready, threads, |lane| lane.advance(task, stop)) {
            spent += steps;
            best.lower_bound = best.lower_bound.max(outcome.lower_bound);
            outcome.layout.into_iter().for_each(|layout| best.offer(task, layout));
        }
        (best, spent.max(steps / 8))
    }
}
