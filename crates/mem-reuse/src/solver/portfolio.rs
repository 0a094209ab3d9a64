//! The strategies that work on one part, and how a round's steps are shared among them.

use std::sync::Arc;

use super::branching::{Aim, Board, Branching};
use super::climb::Climb;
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
/// A round gets one part in this many of all the steps before it.
const ROUND_GROWTH_DIVISOR: u64 = 4;
/// A shorter round ends sooner than threads are started.
const MIN_STEPS_FOR_THREADS: u64 = 1_000_000;
/// A round counts as at least one part in this many of its steps, so that idle rounds use up the budget too.
const IDLE_ROUND_DIVISOR: u64 = 8;
/// Up to this many pieces the exact search on pairs usually finishes, so it gets the larger share.
const FEW_PIECES: usize = 40;
const PAIRS_SHARE_OF_FEW: u64 = 10;
const PAIRS_SHARE: u64 = 2;
/// On a thin instance repair does better, so a skyline contender first saves up for this many passes.
const THIN_ENTRY_PASSES: u64 = 4;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Skyline(Ranking),
    FirstFit(Ranking),
    Branching(Aim),
    Repair,
    Climb,
    Pairs,
}

/// The strategies that suit an instance, and their shares. None has half, or a second thread would idle.
fn mix(instance: &Instance) -> &'static [(Kind, u64)] {
    const GOAL: Kind = Kind::Branching(Aim::Goal);
    const BETWEEN: Kind = Kind::Branching(Aim::Between);
    const LENGTH: Kind = Kind::Skyline(Ranking::Length);
    const AREA: Kind = Kind::Skyline(Ranking::Area);
    const SIZE: Kind = Kind::FirstFit(Ranking::Size);
    const CLIMB: Kind = Kind::Climb;
    if window::is_thin(instance) {
        &[
            (Kind::Repair, 8),
            (GOAL, 3),
            (BETWEEN, 1),
            (LENGTH, 3),
            (AREA, 1),
            (SIZE, 1),
        ]
    } else if instance.items.len() > TIGHT_ITEMS {
        &[
            (LENGTH, 7),
            (LENGTH, 7),
            (AREA, 4),
            (GOAL, 1),
            (BETWEEN, 1),
            (SIZE, 1),
        ]
    } else if instance.clocks.is_some() {
        &[
            (CLIMB, 5),
            (CLIMB, 5),
            (CLIMB, 5),
            (CLIMB, 5),
            (LENGTH, 3),
            (AREA, 2),
            (GOAL, 2),
            (BETWEEN, 1),
            (SIZE, 1),
        ]
    } else {
        &[(GOAL, 9), (BETWEEN, 7), (LENGTH, 3), (AREA, 2), (SIZE, 1)]
    }
}

struct Contender {
    kind: Kind,
    board: Option<Arc<Board>>,
    /// Built when the contender first runs: many parts are done before that.
    strategy: Option<Box<dyn Strategy>>,
    share: u64,
    /// Steps that it may use. A pass cannot pause, so this can be negative.
    credit: i64,
    seed: u64,
}

impl Contender {
    fn advance(&mut self, task: &Task<'_>, stop: &Stop) -> (Outcome, u64) {
        if stop.is_due() {
            return (Outcome::default(), 0);
        }
        let instance = task.instance;
        let seed = self.seed;
        let strategy = self.strategy.get_or_insert_with(|| match self.kind {
            Kind::Skyline(ranking) => Box::new(Promotion::new(
                instance,
                Greedy::Skyline(Skyline::new(instance)),
                ranking,
                seed,
            )),
            Kind::FirstFit(ranking) => Box::new(Promotion::new(
                instance,
                Greedy::FirstFit(FirstFit::new(instance)),
                ranking,
                seed,
            )),
            Kind::Branching(aim) => Box::new(Branching::new(
                self.board.clone().expect("its contender has a board"),
                aim,
                seed,
            )),
            Kind::Climb => Box::new(Climb::new(instance, seed)),
            Kind::Repair => Box::new(Repair::new(instance, seed)),
            Kind::Pairs => Box::new(Pairs::new(instance)),
        });
        let mut meter = Meter::new(stop, self.credit.unsigned_abs());
        let outcome = strategy.advance(task, &mut meter);
        self.credit = (self.credit - meter.spent() as i64).min(0);
        if let Some(layout) = &outcome.layout {
            tracing::trace!(strategy = ?self.kind, peak = layout.peak, "improved");
        }
        (outcome, meter.spent())
    }
}

pub(super) struct Portfolio {
    contenders: Vec<Contender>,
    granted: u64,
}

impl Portfolio {
    /// `pass_steps` is what a skyline pass costs here. With `copies` above 1, contenders repeat with other seeds.
    /// Each `attempt` has seeds of its own.
    pub(super) fn new(instance: &Instance, pass_steps: u64, copies: usize, attempt: u32) -> Self {
        let board = (instance.items.len() <= MAX_BRANCHING_ITEMS)
            .then(|| Board::new(instance))
            .flatten()
            .map(Arc::new);
        let mut kinds = mix(instance).repeat(copies);
        if instance.pieces.len() <= pairs::MAX_PIECES {
            let share = if instance.pieces.len() <= FEW_PIECES {
                PAIRS_SHARE_OF_FEW
            } else {
                PAIRS_SHARE
            };
            kinds.push((Kind::Pairs, share));
        }
        kinds.retain(|(kind, _)| board.is_some() || !matches!(kind, Kind::Branching(_)));
        // The longest jobs start first.
        kinds.sort_by_key(|&(_, share)| std::cmp::Reverse(share));
        // A pass cannot pause, so its contender saves up before the first one.
        let skyline_steps = if window::is_thin(instance) {
            THIN_ENTRY_PASSES * pass_steps
        } else {
            pass_steps / 2
        };
        let contender = |(seed, (kind, share))| {
            let entry_steps = match kind {
                Kind::Skyline(_) | Kind::Climb => skyline_steps,
                Kind::FirstFit(_) => FirstFit::cost(instance),
                _ => 0,
            };
            Contender {
                kind,
                board: board.clone(),
                strategy: None,
                share,
                credit: -(entry_steps as i64),
                seed,
            }
        };
        Self {
            contenders: (u64::from(attempt) << 32..)
                .zip(kinds)
                .map(contender)
                .collect(),
            granted: 0,
        }
    }

    /// Runs every contender that has credit, and returns the best of their results and the steps used.
    pub(super) fn round(&mut self, task: &Task<'_>, threads: usize, stop: &Stop) -> (Outcome, u64) {
        let steps = (self.granted / ROUND_GROWTH_DIVISOR).clamp(FIRST_ROUND_STEPS, MAX_ROUND_STEPS);
        self.granted += steps;
        let shares: u64 = self
            .contenders
            .iter()
            .map(|contender| contender.share)
            .sum();
        for contender in &mut self.contenders {
            contender.credit += (steps * contender.share / shares) as i64;
        }
        let ready: Vec<&mut Contender> = self
            .contenders
            .iter_mut()
            .filter(|contender| contender.credit > 0)
            .collect();
        let threads = if steps < MIN_STEPS_FOR_THREADS {
            1
        } else {
            threads
        };
        let mut best = Outcome::default();
        let mut spent = 0;
        for (outcome, steps) in
            map_in_order(ready, threads, |contender| contender.advance(task, stop))
        {
            spent += steps;
            best.lower_bound = best.lower_bound.max(outcome.lower_bound);
            if let Some(layout) = outcome.layout {
                best.offer(task, layout);
            }
        }
        (best, spent.max(steps / IDLE_ROUND_DIVISOR))
    }
}
