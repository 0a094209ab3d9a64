//! What a dry run is asked, and what it hands over. The dry run itself is in the Python package.

use std::collections::BTreeMap;
use std::error::Error;
use std::ops::Range;
use std::sync::Arc;

use crate::make_fit::OnHost;
use crate::units::rough_size;
use mem_trace::Category;
use serde::{Deserialize, Serialize};

use super::cost::Cost;
use super::model::ModelRecipe;
use super::served::Served;

/// Runs the user's code once, with no card and no data.
pub type DryRunner = Arc<dyn Fn(&Trial) -> Result<Observed, DryRunFailure> + Send + Sync>;

/// Why a dry run gave nothing.
#[derive(Debug)]
pub struct DryRunFailure {
    /// Whether the code itself failed, as it may for a size that its model does not take.
    pub is_in_code: bool,
    /// What was raised.
    pub error: Box<dyn Error + Send + Sync>,
}

/// The settings of one dry run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// `npu`, `cuda` or `cpu`.
    pub device: &'static str,
    /// What the code is told that its card is called.
    pub card_name: &'static str,
    /// The size that it is told.
    pub card_bytes: u64,
    /// The value that is being tried, in a search for the largest.
    pub value: Option<u64>,
    /// When the run is stopped.
    pub seconds: f64,
    /// A script and its arguments, if the job is one.
    pub command: Vec<String>,
    /// The model, if the job is one.
    pub model: Option<ModelRecipe>,
    /// The size of its world.
    pub ranks: Option<u64>,
    /// New values of the [`Knob`]s that are no flags.
    pub settings: BTreeMap<String, u64>,
    /// Whether gradients are to stay from batch to batch.
    pub accumulates: bool,
    /// Whether each layer is to be checkpointed.
    pub checkpoints: bool,
    /// The budget of `make_fit`, if the job is to run under it.
    pub budget: Option<u64>,
    /// The speed of a copy to the host.
    pub link_bytes_per_second: f64,
    /// A script is ended after so many steps of its optimiser.
    pub most_steps: Option<usize>,
}

/// What a job is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// All before the first pass.
    Loading,
    /// The forward and backward passes of training.
    Passes,
    /// The optimiser's step.
    Optimizer,
    /// Passes without gradients.
    Evaluation,
    /// Writing a checkpoint.
    Saving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mark {
    Step,
    Phase(Phase),
    Backward,
    BackwardDone,
    EmptyCache,
}

/// Times count allocations, frees and marks.
pub(super) type Time = u64;

type BlockRow = (
    u64,
    Time,
    Option<Time>,
    Option<Time>,
    u64,
    Category,
    String,
    String,
    usize,
);

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "BlockRow")]
pub(super) struct Block {
    pub(super) bytes: u64,
    pub(super) born: Time,
    pub(super) freed: Option<Time>,
    /// When the code put it on the card by name.
    pub(super) named: Option<Time>,
    pub(super) stream: u64,
    pub(super) category: Category,
    pub(super) module: String,
    pub(super) operator: String,
    pub(super) stack: usize,
}

impl From<BlockRow> for Block {
    fn from(
        (bytes, born, freed, named, stream, category, module, operator, stack): BlockRow,
    ) -> Self {
        Self {
            bytes,
            born,
            freed,
            named,
            stream,
            category,
            module,
            operator,
            stack,
        }
    }
}

impl Block {
    pub(super) fn is_live(&self, time: Time) -> bool {
        self.born <= time && self.freed.is_none_or(|freed| time < freed)
    }
}

type KernelRow = (
    Time,
    String,
    String,
    Cost,
    Vec<usize>,
    Vec<usize>,
    Vec<usize>,
    u64,
    bool,
);

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "KernelRow")]
pub(super) struct Kernel {
    pub(super) time: Time,
    pub(super) operator: String,
    pub(super) module: String,
    pub(super) cost: Cost,
    pub(super) reads: Vec<usize>,
    pub(super) makes: Vec<usize>,
    pub(super) modifies: Vec<usize>,
    pub(super) scratch_bytes: u64,
    pub(super) is_once: bool,
}

impl From<KernelRow> for Kernel {
    fn from(
        (time, operator, module, cost, reads, makes, modifies, scratch_bytes, is_once): KernelRow,
    ) -> Self {
        Self {
            time,
            operator,
            module,
            cost,
            reads,
            makes,
            modifies,
            scratch_bytes,
            is_once,
        }
    }
}

/// Iterations of a loop that were left out.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Repeat {
    /// When the iteration before the pattern began, when the pattern began, and when it ended.
    pub(super) times: [Time; 3],
    pub(super) count: u64,
    /// The last of them was run apart, between these times.
    pub(super) last: [Time; 2],
    /// The span of all that was run in order to get there.
    pub(super) apart: [Time; 2],
}

type GrowthRow = (Time, u64, usize, u64, Option<u64>);

/// What the iterations of a loop that were not run would have kept.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(from = "GrowthRow")]
pub(super) struct Growth {
    pub(super) time: Time,
    pub(super) bytes_each: u64,
    /// One of the blocks that are kept.
    pub(super) block: usize,
    pub(super) done: u64,
    /// `None` if the loop has no end. Otherwise a block stands for them.
    pub(super) skipped: Option<u64>,
}

impl From<GrowthRow> for Growth {
    fn from((time, bytes_each, block, done, skipped): GrowthRow) -> Self {
        Self {
            time,
            bytes_each,
            block,
            done,
            skipped,
        }
    }
}

/// A setting that the job has itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Knob {
    /// As the user writes it.
    pub name: String,
    /// Whether it is on the script's command line, and not in its code.
    pub is_flag: bool,
    /// A switch is 0 or 1.
    pub value: u64,
}

/// The settings that remedies speak of, where the job has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "their names say what they set")]
pub struct Knobs {
    pub batch: Option<Knob>,
    pub evaluation_batch: Option<Knob>,
    pub accumulation: Option<Knob>,
    pub checkpointing: Option<Knob>,
}

/// How the job is set up, as far as the dry run saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Recipe {
    /// The version of PyTorch.
    pub torch: String,
    /// That of transformers, if it was used.
    pub transformers: Option<String>,
    /// Whether the allocator is set to expandable segments.
    pub expandable_segments: bool,
    /// The share of the card to which the job limits itself.
    pub fraction: Option<f64>,
    /// How many groups of ranks exchange tensors.
    pub communicators: u64,
    /// How many ranks hold the whole model.
    pub replicas: Option<u64>,
    /// What `make_fit` does, if the job runs under it.
    pub make_fit: Option<MadeToFit>,
    /// Whether layers run again in the backward pass.
    pub has_checkpointing: bool,
    /// Whether a step has several backward passes.
    pub accumulates: bool,
    /// The size of an entry of the optimiser's state.
    pub state_entry_bytes: Option<u64>,
    /// Whether each rank keeps only a part of the gradients.
    pub is_sharded: bool,
    /// Whether transformers' `Trainer` runs it.
    pub has_trainer: bool,
    /// Its own settings.
    pub knobs: Knobs,
    #[serde(skip_serializing)]
    pub(super) serving: Option<Served>,
}

/// What `make_fit` does in a job's costliest step. The fields are those of a [`Decision`](crate::make_fit::Decision).
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct MadeToFit {
    /// Its budget.
    pub capacity_bytes: u64,
    /// The host's peak.
    pub host_bytes: u64,
    /// What waits on the host.
    pub on_host: OnHost,
    /// Whether the loss is computed in chunks.
    pub chunks_loss: bool,
    /// How many kernels run again.
    pub recomputed_kernels: u64,
    /// By a model.
    pub extra_percent: f64,
}

impl MadeToFit {
    pub(super) fn describe(&self) -> String {
        let lasting = match self.on_host {
            OnHost::Nothing => "",
            OnHost::State => ", the optimiser's state included",
            OnHost::Gradients => ", gradients and the optimiser's state included",
        };
        let parts = [
            self.chunks_loss.then(|| "chunks the loss".to_owned()),
            (self.recomputed_kernels > 0)
                .then(|| format!("runs {} kernels again", self.recomputed_kernels)),
            (self.host_bytes > 0)
                .then(|| format!("keeps {} on the host{lasting}", rough_size(self.host_bytes))),
        ];
        match Vec::from_iter(parts.into_iter().flatten()).join(", ") {
            parts if parts.is_empty() => "has nothing to do".into(),
            parts => format!(
                "{parts}, for {:.0}% more time by a model",
                self.extra_percent
            ),
        }
    }
}

/// What a dry run saw.
#[derive(Clone, Debug, Deserialize)]
pub struct Observed {
    /// A file, a line and a function.
    pub(super) frames: Vec<(String, u64, String)>,
    /// Indices into `frames`, innermost first.
    pub(super) stacks: Vec<Vec<usize>>,
    pub(super) blocks: Vec<Block>,
    pub(super) kernels: Vec<Kernel>,
    pub(super) marks: Vec<(Time, Mark)>,
    pub(super) growth: Vec<Growth>,
    pub(super) repeats: Vec<Repeat>,
    pub(super) assumptions: Vec<String>,
    /// What could overturn a yes.
    pub(super) gaps: Vec<String>,
    /// What counts as larger than it may be.
    pub(super) overcounts: Vec<String>,
    /// The peak if all of that is as small as it can be.
    #[serde(default)]
    pub(super) least_bytes: u64,
    /// It is a `make_step`'s: the build comes before the first step, and the last step is the steady one.
    pub(super) is_step: bool,
    pub(super) recipe: Recipe,
}

impl Observed {
    pub(super) fn times_of(&self, wanted: Mark) -> impl DoubleEndedIterator<Item = Time> {
        let marks = self.marks.iter().filter(move |(_, mark)| *mark == wanted);
        marks.map(|&(time, _)| time)
    }

    /// From when its blocks count as the job's need.
    pub(super) fn start(&self) -> Time {
        self.times_of(Mark::Step)
            .next()
            .filter(|_| self.is_step)
            .unwrap_or(0)
    }

    /// The span of a steady step. A script's is its second, or all of it.
    pub(super) fn steady_step(&self) -> Range<Time> {
        let mut ends = self.times_of(Mark::Step);
        match (ends.next(), ends.next()) {
            (Some(start), Some(end)) if !self.is_step => start..end,
            _ => self.steady()..Time::MAX,
        }
    }

    /// From when the job is steady.
    pub(super) fn steady(&self) -> Time {
        self.times_of(Mark::Step)
            .next_back()
            .filter(|_| self.is_step)
            .unwrap_or(0)
    }
}
