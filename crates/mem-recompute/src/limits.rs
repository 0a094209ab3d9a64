//! What ends the work, and the threads that share it.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use mem_reuse::{Search, map_in_order};

#[derive(Clone, Copy)]
pub(crate) struct Limits<'a> {
    pub(crate) search: &'a Search,
    started: Instant,
    allowed: Option<Duration>,
}

impl<'a> Limits<'a> {
    pub(crate) fn new(search: &'a Search) -> Self {
        Self {
            search,
            started: Instant::now(),
            allowed: search.time_allowed(),
        }
    }

    /// Limits for a task that starts now and gets this share of the time that is left.
    pub(crate) fn share(&self, share: f64) -> Self {
        Self {
            search: self.search,
            started: Instant::now(),
            allowed: self.time_left().map(|left| left.mul_f64(share.min(0.999))),
        }
    }

    pub(crate) fn time_left(&self) -> Option<Duration> {
        Some(self.allowed?.saturating_sub(self.started.elapsed()))
    }

    /// The share of the time that is used, if there is a limit.
    pub(crate) fn time_used(&self) -> Option<f64> {
        let allowed = self.allowed?.max(Duration::from_nanos(1));
        Some(self.started.elapsed().div_duration_f64(allowed).min(1.0))
    }

    pub(crate) fn is_over(&self) -> bool {
        self.search.is_cancelled() || self.time_left().is_some_and(|left| left.is_zero())
    }

    /// Applies `work` to each job, with its share of the time. Results keep the jobs' order.
    pub(crate) fn map<J: Send, R: Send>(
        &self,
        jobs: Vec<J>,
        work: impl Fn(J, Limits<'a>) -> R + Sync,
    ) -> Vec<R> {
        let cores = || std::thread::available_parallelism().ok();
        let threads = self.search.thread_limit().or_else(cores);
        let threads = threads.map_or(1, NonZeroUsize::get).min(jobs.len()).max(1);
        let turns = jobs.len().div_ceil(threads).max(1) as u32;
        let each = self.time_left().map(|left| left / turns);
        let timed = |job| {
            let limits = Self {
                search: self.search,
                started: Instant::now(),
                allowed: each.min(self.time_left()),
            };
            work(job, limits)
        };
        map_in_order(jobs, threads, timed)
    }
}
