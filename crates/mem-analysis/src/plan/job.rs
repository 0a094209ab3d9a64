//! One question of `plan`, and the searches that it allows.

use std::time::Instant;

use mem_reuse::Search;

use super::options::PlanOptions;
use crate::error::Result;
use crate::input::Input;
use crate::options::{Capacity, Seconds};
use crate::question::Asker;
use crate::units::{percent, rough_size};

/// Finishing an answer takes about this share of the time that reading its input did, and writing a file this.
const FINISHING_SHARE: f64 = 0.15;
const WRITING_SHARE: f64 = 0.7;

pub(super) struct Job<'a> {
    pub(super) options: &'a PlanOptions,
    pub(super) capacity: Option<Capacity>,
    pub(super) file: String,
    pub(super) title: String,
    pub(super) opened: Instant,
    search: Search,
}

impl<'a> Job<'a> {
    pub(super) fn new(options: &'a PlanOptions, input: &Input, asker: &Asker) -> Result<Self> {
        let on_progress = asker.on_progress.clone();
        let mut search = Search::new()
            .minimize(options.minimize_capacity == Some(true))
            .effort(options.effort.unwrap_or(1).into())
            .cancel_on(asker.cancel.clone())
            .on_progress(move |progress| {
                let (peak, bound) = (progress.peak_bytes, progress.lower_bound_bytes);
                let gap = percent(peak - bound, bound);
                on_progress(
                    progress.fraction,
                    &format!("peak {}, {gap} over the bound", rough_size(peak)),
                );
            });
        if let Some(threads) = options.threads {
            search = search.threads(threads);
        }
        Ok(Self {
            options,
            capacity: (options.memory)
                .resolve(input.subject(options.reading.trace_device.as_deref()))?,
            file: input.name(),
            title: input.title(),
            opened: input.opened,
            search,
        })
    }

    pub(super) fn search(&self) -> Search {
        let mut search = self.search.clone();
        if let Some(capacity) = self.capacity {
            search = search.capacity(capacity.usable_bytes);
        }
        if let Some(Seconds(limit)) = self.options.time_limit {
            let files = self
                .options
                .output
                .iter()
                .chain(&self.options.report)
                .count();
            let shares = 1.0 + FINISHING_SHARE + WRITING_SHARE * files as f64;
            search = search.time_limit(limit.saturating_sub(self.opened.elapsed().mul_f64(shares)));
        }
        search
    }

    /// The search, for work that follows another's, with what is left of the time.
    pub(super) fn later_search(&self) -> Search {
        let later = self.search.nested().effort(self.search.effort_factor());
        match self.options.time_limit {
            Some(Seconds(limit)) => {
                later.time_limit(limit.saturating_sub(self.opened.elapsed()) / 2)
            }
            None => later,
        }
    }
}
