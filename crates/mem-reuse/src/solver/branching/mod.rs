//! Local branching: fills the valleys of a floor one block at a time, for tight cases and for proofs.

mod board;
mod descent;
mod floor;
mod preference;

use std::sync::Arc;

pub(super) use board::Board;
pub(super) use descent::{Descent, Verdict};

use super::meter::Meter;
use super::strategy::{Outcome, Strategy, Task};

/// How often [`Aim::Between`] halves the gap below the best peak, by turns. The last leaves one byte of it.
const GAP_HALVINGS: [u32; 5] = [1, 2, 3, 1, u64::BITS];
/// One run in this many follows the best layout.
const RUNS_PER_GUIDED_RUN: u32 = 3;

/// Which capacity a [`Branching`] tries.
#[derive(Clone, Copy, Debug)]
pub(super) enum Aim {
    /// The goal itself. A tight capacity prunes most, so it is often the easiest.
    Goal,
    /// Between the goal and the best peak, nearer to the best or farther by turns.
    Between,
}

#[derive(Debug)]
pub(super) struct Branching {
    board: Arc<Board>,
    descent: Descent,
    aim: Aim,
    runs: u32,
    /// No layout of this board is lower. That holds for the instance only if the board is exact.
    board_bound: u64,
}

impl Branching {
    pub(super) fn new(board: Arc<Board>, aim: Aim, seed: u64) -> Self {
        Self {
            descent: Descent::new(&board, seed),
            board,
            aim,
            runs: 0,
            board_bound: 0,
        }
    }

    fn next_capacity(&mut self, lowest: u64, peak: u64) -> u64 {
        if let Some(capacity) = self
            .descent
            .paused_at()
            .filter(|capacity| (lowest..peak).contains(capacity))
        {
            return capacity;
        }
        self.runs += 1;
        match self.aim {
            Aim::Goal => lowest,
            Aim::Between => {
                let halvings = GAP_HALVINGS[self.runs as usize % GAP_HALVINGS.len()];
                peak - 1 - (peak - 1 - lowest).checked_shr(halvings).unwrap_or(0)
            }
        }
    }
}

impl Strategy for Branching {
    fn advance(&mut self, task: &Task<'_>, meter: &mut Meter<'_>) -> Outcome {
        let mut outcome = Outcome::default();
        while meter.has_allowance() {
            let lowest = task.goal.max(self.board_bound);
            let peak = outcome.peak(task);
            if lowest >= peak || !Descent::can_handle(peak) {
                break;
            }
            let capacity = self.next_capacity(lowest, peak);
            let is_guided =
                matches!(self.aim, Aim::Between) && self.runs.is_multiple_of(RUNS_PER_GUIDED_RUN);
            let guide = is_guided.then(|| outcome.layout.as_ref().unwrap_or(task.best));
            match self
                .descent
                .run(task.instance, &self.board, capacity, guide, meter)
            {
                Verdict::Found(layout) => outcome.offer(task, layout),
                Verdict::Exhausted if self.board.is_plain => {
                    self.board_bound = (capacity + 1).next_multiple_of(self.board.unit)
                }
                Verdict::Exhausted => self.board_bound = capacity + 1,
                Verdict::GaveUp | Verdict::Paused => {}
            }
        }
        outcome.lower_bound = if self.board.is_exact {
            self.board_bound
        } else {
            0
        };
        outcome
    }
}
