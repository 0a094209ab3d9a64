//! Where does every tensor lie, and does that fit?

mod answer;
mod buffers;
mod explain;
mod graph;
mod model;
mod page;
mod text;
mod verdict;

use std::time::{Duration, Instant};

use mem_recompute::Random;
use mem_reuse::Search;

pub use answer::{LiveBuffer, MaxLoad, PlanAnswer};
pub use buffers::LifetimeFigures;
pub use explain::{Explanation, ReusedBytes};
pub use graph::{GraphFigures, Totals};
pub use model::{ModelFigures, SavingStep};
pub use verdict::{CapacityFigures, Verdict};

use crate::error::Result;
use crate::input::Content;
use crate::{Answer, ImportSettings, Input, RuleChanges};

/// Finishing an answer takes about this share of the time that reading its input did, and writing a file this.
const FINISHING_SHARE: f64 = 0.15;
const WRITING_SHARE: f64 = 0.7;

/// What [`plan`] takes beside its input.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PlanOptions {
    /// The memory that may be used, weights included.
    pub capacity: Option<u64>,
    /// Changes to the rules that suit the input.
    pub rules: RuleChanges,
    /// With a capacity: run kernels again so as to fit, and what that means for random ones.
    pub recompute: Option<Random>,
    /// How to read a model.
    pub import: ImportSettings,
    /// The device to read from a recording.
    pub trace_device: Option<String>,
    /// The tensors whose place is to be explained.
    pub explain: Vec<String>,
    /// Effort, threads, progress and cancelling. A capacity or a time limit in it serves where these options have none.
    pub search: Search,
    /// Counted from when the input was opened.
    pub time_limit: Option<Duration>,
    /// How many files the caller will write from the answer. The time limit leaves time for them.
    pub files_to_write: usize,
}

/// One question.
struct Job<'a> {
    options: &'a PlanOptions,
    file: String,
    title: String,
    opened: Instant,
}

impl Job<'_> {
    fn search(&self) -> Search {
        let options = self.options;
        let mut search = options.search.clone();
        if let Some(capacity) = options.capacity {
            search = search.capacity(capacity);
        }
        if let Some(limit) = options.time_limit {
            let shares = 1.0 + FINISHING_SHARE + WRITING_SHARE * options.files_to_write as f64;
            search = search.time_limit(limit.saturating_sub(self.opened.elapsed().mul_f64(shares)));
        }
        search
    }

    /// The search, for work that follows another's, with what is left of the time.
    fn later_search(&self) -> Search {
        let search = &self.options.search;
        let later = search.nested().effort(search.effort_factor());
        match self.options.time_limit {
            Some(limit) => later.time_limit(limit.saturating_sub(self.opened.elapsed()) / 2),
            None => later,
        }
    }
}

/// Plans any input but a plan.
///
/// # Errors
/// If the input cannot be planned, or an option does not suit it. Not fitting is an answer, not an error.
pub fn plan(input: Input, options: &PlanOptions) -> Result<PlanAnswer> {
    let options = &PlanOptions {
        capacity: options.capacity.or(options.search.capacity_bytes()),
        time_limit: options.time_limit.or(options.search.time_allowed()),
        ..options.clone()
    };
    let job = Job {
        options,
        file: input.name(),
        title: input.title(),
        opened: input.opened,
    };
    let caveat = input.caveat();
    let undecodable = input.undecodable;
    let mut answer =
        match &input.content {
            Content::Plan(_) => {
                Err(input.wrong("give its graph, or verify it with `npumem check GRAPH PLAN`"))
            }
            _ if input.has_lifetimes() && options.recompute.is_some() => Err(input
                .wrong("it has no kernels to run again, so remove --recompute, or give a graph")),
            _ if input.has_lifetimes() => buffers::plan(&job, input),
            _ if options.trace_device.is_some() => {
                Err(input.wrong("--trace-device is for recordings, so remove it"))
            }
            Content::Model(model) => model::plan(&job, model),
            _ => graph::plan(&job, input),
        }?;
    answer.caveats.extend(caveat);
    answer.undecodable = undecodable;
    answer.capacity = options
        .capacity
        .map(|capacity| CapacityFigures::new(&answer, capacity));
    if !answer.is_yes() && answer.recompute.is_none() {
        answer.recompute_hint = graph::recompute_hint(&job, &answer.planned);
    }
    answer.interrupted = options.search.is_cancelled();
    answer.seconds = job.opened.elapsed().as_secs_f64();
    Ok(answer)
}
