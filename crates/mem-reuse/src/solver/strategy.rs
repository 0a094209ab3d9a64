//! What the portfolio asks of a strategy.

use super::instance::{Instance, Layout};
use super::meter::Meter;

/// The state of a part at the start of a round. It does not change within the round, which is what makes
/// the result independent of the threads.
#[derive(Debug)]
pub(super) struct Task<'a> {
    pub(super) instance: &'a Instance,
    pub(super) best: &'a Layout,
    /// A peak that is good enough; below the best.
    pub(super) goal: u64,
}

#[derive(Debug, Default)]
pub(super) struct Outcome {
    /// Better than the task's best.
    pub(super) layout: Option<Layout>,
    /// Proved: no layout is lower.
    pub(super) lower_bound: u64,
}

impl Outcome {
    pub(super) fn peak(&self, task: &Task<'_>) -> u64 {
        self.layout.as_ref().unwrap_or(task.best).peak
    }

    pub(super) fn offer(&mut self, task: &Task<'_>, layout: Layout) {
        if layout.peak < self.peak(task) {
            self.layout = Some(layout);
        }
    }
}

pub(super) trait Strategy: Send {
    /// Goes on from where the last call stopped, until the meter's allowance is used.
    fn advance(&mut self, task: &Task<'_>, meter: &mut Meter<'_>) -> Outcome;
}
