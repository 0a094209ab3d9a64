//! Counts work in steps, and watches the clock and the cancel token.

use std::time::{Duration, Instant};

use crate::Cancel;

/// Steps between two looks at the clock.
const POLL_STEPS: u64 = 200_000;
/// Less than one part in this many of the items says too little about the pace.
const PACE_SAMPLE_DIVISOR: usize = 8;

/// What ends a search from outside.
#[derive(Clone, Debug)]
pub(crate) struct Stop {
    pub(crate) deadline: Option<Instant>,
    pub(crate) cancel: Cancel,
}

impl Stop {
    pub(crate) fn is_due(&self) -> bool {
        self.cancel.is_cancelled()
            || self
                .deadline
                .is_some_and(|deadline| Instant::now() >= deadline)
    }
}

/// One strategy's account. The numbers that strategies charge are measured costs, in steps of very
/// roughly two nanoseconds.
#[derive(Debug)]
pub(crate) struct Meter<'a> {
    stop: &'a Stop,
    spent: u64,
    allowance: u64,
    /// Past this many steps, even a pass is dropped.
    limit: u64,
    next_poll: u64,
    stopped: bool,
}

impl<'a> Meter<'a> {
    pub(crate) fn new(stop: &'a Stop, allowance: u64) -> Self {
        Self {
            stop,
            spent: 0,
            allowance,
            limit: u64::MAX,
            next_poll: 0,
            stopped: false,
        }
    }

    pub(crate) fn limited_to(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    pub(crate) fn charge(&mut self, steps: usize) {
        self.spent += steps as u64;
    }

    pub(crate) fn spent(&self) -> u64 {
        self.spent
    }

    /// Whether to drop everything, even in the middle of a pass.
    pub(crate) fn must_stop(&mut self) -> bool {
        if self.spent >= self.next_poll {
            self.next_poll = self.spent + POLL_STEPS;
            self.stopped = self.spent >= self.limit || self.stop.is_due();
        }
        self.stopped
    }

    /// Whether work that took `spent` for `done` of `total` items will, at that pace, miss the deadline.
    pub(crate) fn will_be_late(&self, spent: Duration, done: usize, total: usize) -> bool {
        done > total / PACE_SAMPLE_DIVISOR
            && self.stop.deadline.is_some_and(|deadline| {
                Instant::now() + spent.mul_f64((total - done) as f64 / done as f64) > deadline
            })
    }

    /// Gives `work` an allowance of its own, whatever is left of the round's.
    pub(crate) fn with_allowance<T>(&mut self, steps: u64, work: impl FnOnce(&mut Self) -> T) -> T {
        let allowance = std::mem::replace(&mut self.allowance, self.spent + steps);
        let result = work(self);
        self.allowance = allowance;
        result
    }

    /// Whether to start more work in this round.
    pub(crate) fn has_allowance(&mut self) -> bool {
        self.spent < self.allowance && !self.must_stop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_late_only_if_its_pace_is_known_and_misses_a_deadline() {
        let hour = Duration::from_secs(3600);
        let timed = Stop {
            deadline: Some(Instant::now() + 2 * hour),
            cancel: Cancel::default(),
        };
        let untimed = Stop {
            deadline: None,
            ..timed.clone()
        };
        let is_late = |stop, done| Meter::new(stop, 0).will_be_late(hour, done, 100);
        assert_eq!(
            [0, 5, 25, 50, 100].map(|done| is_late(&timed, done)),
            [false, false, true, false, false]
        );
        assert!(!is_late(&untimed, 25));
    }
}
