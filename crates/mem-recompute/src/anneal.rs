//! Simulated annealing on extra time plus a price for the load above the budget.
//!
//! The price rises while the schedule is over the budget and falls while it is within, so the search keeps
//! crossing the boundary, where the best schedules lie. Only exactly rounded arithmetic is used, so that every
//! machine takes the same path.

use fastrand::Rng;

use crate::found::{Found, Goal};
use crate::limits::Limits;
use crate::model::{Model, NodeId, mean};
use crate::moves::Mover;
use crate::timeline::{Run, SPACING, Timeline};

/// Keys are spread out afresh after this many moves for each node.
const ROUND_MOVES_PER_NODE: usize = 8;
const MIN_ROUND_MOVES: usize = 1_024;
/// The price changes by at least this share after each batch of moves, and by this much over a short cooling.
const MIN_PRICE_STEP: f64 = 0.04;
const MIN_PRICE_TRAVEL: f64 = 40.0;
const MIN_BATCH_MOVES: usize = 32;
const NODES_PER_BATCH_MOVE: usize = 64;
/// How far the price may stray from its natural scale, as a factor.
const PRICE_RANGE: f64 = 1e4;
const FIRST_PRICE: f64 = 0.05;

/// One cooling.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cooling<'a> {
    pub(crate) start: &'a Found,
    /// The first temperature, in mean costs of a node.
    pub(crate) heat: f64,
    /// A time limit takes the place of this.
    pub(crate) moves: u64,
    pub(crate) seed: u64,
}

struct Annealer {
    mover: Mover,
    budget: i64,
    mean_size: f64,
    /// In ticks for a unit of excess.
    price: f64,
    natural_price: f64,
    price_factor: f64,
    temperature: f64,
    /// That of the schedule that was last accepted.
    area: i128,
}

pub(crate) fn anneal(
    model: &Model<'_>,
    goal: Goal,
    cooling: Cooling<'_>,
    limits: Limits<'_>,
) -> Found {
    let nodes = model.nodes.len();
    let mean_ticks = model.mean_ticks();
    let results = model.values.iter().filter(|value| !value.is_weight);
    let mean_size = mean(results.map(|value| value.size));
    let natural_price = mean_ticks / mean_size;
    let batch = MIN_BATCH_MOVES.max(nodes / NODES_PER_BATCH_MOVE);
    let price_step = MIN_PRICE_TRAVEL * batch as f64 / cooling.moves.max(1) as f64;
    let mut annealer = Annealer {
        mover: Mover::new(model, cooling.seed),
        budget: goal.budget,
        mean_size,
        price: natural_price * FIRST_PRICE,
        natural_price,
        price_factor: 1.0 + price_step.clamp(MIN_PRICE_STEP, 1.0),
        temperature: 0.0,
        area: 0,
    };
    let batches = MIN_ROUND_MOVES.max(nodes * ROUND_MOVES_PER_NODE) / batch;

    let mut current = annealer.pruned(model, &cooling.start.sequence);
    let mut best = current.clone();
    let mut moves = 0;
    let mut is_over = false;
    while !is_over && !goal.is_met_by(&best) {
        let mut timeline = Timeline::new(model, &current.sequence);
        let mut record = Record {
            rank: best.rank(goal.budget),
            mark: None,
        };
        for _ in 0..batches {
            let counted = moves as f64 / cooling.moves.max(1) as f64;
            let left = 1.0 - limits.time_used().unwrap_or(counted);
            is_over = left <= 0.0 || limits.search.is_cancelled();
            if is_over {
                break;
            }
            // Until something fits, time hardly matters, and it is the load that must not freeze.
            let scale = if record.rank.0 > goal.budget {
                mean_ticks.max(annealer.price * mean_size)
            } else {
                mean_ticks
            };
            annealer.temperature = cooling.heat * scale * left * left * left;
            annealer.run_batch(&mut timeline, batch, &mut record);
            moves += batch as u64;
        }
        current = Found::of(&timeline);
        if let Some(mark) = record.mark {
            timeline.roll_back(mark);
            timeline.settle();
            best = Found::of(&timeline);
        }
    }
    annealer.pruned(model, &best.sequence)
}

/// The best state so far, and where it is in this round's journal.
struct Record {
    rank: (i64, i64),
    mark: Option<usize>,
}

impl Annealer {
    fn run_batch(&mut self, timeline: &mut Timeline<'_>, moves: usize, record: &mut Record) {
        let mut excess = timeline.excess(self.budget);
        let mut peak = timeline.peak();
        let mut has_fitted = false;
        self.area = timeline.area();
        for _ in 0..moves {
            let rng = &mut self.mover.rng;
            let level = match excess {
                0 => peak - (rng.f64() * self.mean_size) as i64,
                _ => self.budget + 1,
            };
            // After a refused move this is a little out of date, which does no harm to a hint.
            let hot = timeline.key_reaching(level, rng);
            if let Some(new_excess) = self.try_move(timeline, hot, excess) {
                excess = new_excess;
                peak = timeline.peak();
                let rank = (peak.max(self.budget), timeline.extra_ticks());
                if rank <= record.rank {
                    record.rank = rank;
                    record.mark = Some(timeline.mark());
                }
            }
            has_fitted |= excess == 0;
        }
        timeline.settle();
        let step = if has_fitted {
            1.0 / self.price_factor
        } else {
            self.price_factor
        };
        let natural = self.natural_price;
        self.price = (self.price * step).max(natural / PRICE_RANGE);
        if self.price > natural * PRICE_RANGE {
            // No single move helps, however dear. A low price lets it climb out.
            self.price = natural * FIRST_PRICE;
        }
    }

    /// Returns the new excess if the move is kept.
    fn try_move(&mut self, timeline: &mut Timeline<'_>, hot: u64, excess: i64) -> Option<i64> {
        let mark = timeline.mark();
        let ticks = timeline.extra_ticks();
        self.mover.propose(timeline, hot);
        if timeline.mark() == mark {
            return None;
        }
        let luck = exponential(&mut self.mover.rng);
        let added_ticks = timeline.extra_ticks() - ticks;
        let allowance = self.temperature * luck - added_ticks as f64;
        if allowance + self.price * excess as f64 >= 0.0 {
            timeline.settle();
            let new_excess = timeline.excess(self.budget);
            let is_kept = if added_ticks == 0 && new_excess == excess {
                // Short lifetimes leave room for later moves, and for the packer.
                (timeline.area() - self.area) as f64 <= luck * self.mean_size * SPACING as f64
            } else {
                self.price * (new_excess - excess) as f64 <= allowance
            };
            if is_kept {
                self.area = timeline.area();
                return Some(new_excess);
            }
        }
        timeline.roll_back(mark);
        None
    }

    /// Drops every run that the budget does not need, the dearest first.
    fn pruned(&mut self, model: &Model<'_>, sequence: &[NodeId]) -> Found {
        let mut timeline = Timeline::new(model, sequence);
        let mut runs: Vec<Run> = timeline.all_runs().rev().collect();
        for &run in &runs {
            self.mover.remove_if_unread(&mut timeline, run);
        }
        timeline.settle();
        let limit = timeline.peak().max(self.budget);
        runs.sort_by_key(|run| std::cmp::Reverse(model.nodes[run.node].ticks));
        for run in runs {
            if timeline.runs(run.node)[1..].contains(&run.key) {
                let mark = timeline.mark();
                let excess = timeline.excess(self.budget);
                self.mover.remove(&mut timeline, run);
                timeline.settle();
                if timeline.peak() > limit || timeline.excess(self.budget) > excess {
                    timeline.roll_back(mark);
                    timeline.settle();
                }
            }
        }
        Found::of(&timeline)
    }
}

/// About `-log2` of a uniform number, without the logarithm, which differs between machines.
pub(crate) fn exponential(rng: &mut Rng) -> f64 {
    f64::from(rng.u32(..).leading_zeros()) + rng.f64()
}
