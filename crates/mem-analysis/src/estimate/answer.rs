//! What one dry run shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use kernel_graph::Graph;
use mem_trace::{Category, DeviceKind, Recording};
use serde::{Serialize, Serializer};

use super::graph;
use super::observed::{Observed, Phase, Recipe};
use super::timeline::{Build, Timeline};
use crate::card::{Card, Speeds};
use crate::error::Result;
use crate::fit::LimitedBy;
use crate::input::Input;
use crate::options::{Capacity, CapacityOptions, SizeRules, collective_bytes};
use crate::plan::{PlanAnswer, PlanOptions};
use crate::question::Asker;
use crate::replay::{ReplayAnswer, ReplayOptions};
use crate::verdict::{Conclusion, Verdict};

/// A change to a job that does not fit.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct EstimateRemedy {
    /// What it changes: `batch`, `evaluation_batch`, `checkpointing`, `optimizer`, `precision`, `method`, `sharding`,
    /// `context`, `card` or `make_fit`. Several are joined by `+`.
    pub name: String,
    /// How, in the job's own settings.
    pub change: String,
    /// The job's peak then, in any phase.
    pub needed_bytes: u64,
    /// Whether it then fits.
    pub fits: Option<bool>,
}

/// What is left for the KV cache. All figures are of one card.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ServingFigures {
    /// The weights.
    pub weight_bytes: u64,
    /// What the pass at the engine's start holds beside them.
    pub activation_bytes: u64,
    /// In all layers, while no window is full.
    pub kv_cache_bytes_per_token: u64,
    /// The longest sequence.
    pub context: u64,
    /// What one such sequence keeps.
    pub sequence_bytes: u64,
    /// What the cache gets, if there is a capacity.
    pub kv_cache_bytes: Option<u64>,
    /// The tokens that it holds, in sequences of that length.
    pub kv_cache_tokens: Option<u64>,
}

const NAME: &str = "step";

/// The answer to [`EstimateOptions`](super::EstimateOptions). It is a model's estimate.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct EstimateAnswer {
    /// `npu`, `cuda` or `cpu`.
    pub device: &'static str,
    /// Whether the job would run by its own allocator; `None` if that is unknown, or there is no capacity.
    pub fits: Option<bool>,
    /// The most that is live at once in a steady step, or anywhere in a script.
    pub peak_live_bytes: u64,
    /// The most at any time after the build, with kernels' scratch.
    pub needed_bytes: u64,
    /// What the job's allocator would hold at most, by its model. Without room for the job, what it would hold with no limit.
    pub peak_reserved_bytes: u64,
    /// The peak while the model is built, wherever that is.
    pub build_peak_bytes: u64,
    /// The peak before the job is steady.
    pub first_step_peak_bytes: u64,
    /// The live bytes at the peak, by what they are for.
    pub by_category: BTreeMap<Category, u64>,
    /// The same by module, largest first.
    #[serde(serialize_with = "in_order")]
    pub by_module: Vec<(String, u64)>,
    /// What each phase needs.
    pub by_phase: BTreeMap<Phase, u64>,
    /// The memory that the job has.
    #[serde(flatten, serialize_with = "or_nulls")]
    pub capacity: Option<Capacity>,
    /// How the job is set up.
    pub recipe: Recipe,
    /// What the dry run took as given.
    pub assumptions: Vec<String>,
    /// In a search: the largest value that fits, or 0. The other figures are for that value, or the smallest.
    pub max: Option<u64>,
    /// What stops a larger one.
    pub limited_by: Option<LimitedBy>,
    /// That in words.
    pub why: Option<String>,
    /// If it does not fit: changes that were tried, each with its peak.
    pub remedies: Vec<EstimateRemedy>,
    /// For a named model, what was assumed.
    pub assumed_recipe: Option<String>,
    /// For serving. `needed_bytes` then has one whole sequence in it.
    #[serde(flatten)]
    pub serving: Option<ServingFigures>,
    /// If a served model does not fit, the context with which it would.
    #[serde(skip)]
    pub(super) longest_context: Option<u64>,
    /// It does not fit because of a leak or its build, which no remedy for a step would cure.
    #[serde(skip)]
    pub(super) has_other_cause: bool,
    #[serde(skip)]
    pub(super) varied: String,
    #[serde(skip)]
    pub(super) kind: DeviceKind,
    #[serde(skip)]
    pub(super) observed: Observed,
    #[serde(skip)]
    pub(super) conclusion: Conclusion,
}

fn in_order<S: Serializer>(sizes: &[(String, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(sizes.iter().map(|(name, bytes)| (name, bytes)))
}

fn or_nulls<S: Serializer>(capacity: &Option<Capacity>, serializer: S) -> Result<S::Ok, S::Error> {
    let keys = ["card", "capacity_bytes", "reserve_bytes", "usable_bytes"];
    match capacity {
        Some(capacity) => capacity.serialize(serializer),
        None => serializer.collect_map(keys.map(|key| (key, ()))),
    }
}

impl EstimateAnswer {
    /// Its figures. It has no verdict yet.
    pub(super) fn new(observed: Observed, kind: DeviceKind, capacity: Option<Capacity>) -> Self {
        let (start, steady) = (observed.start(), observed.steady());
        let timeline = Timeline::new(&observed, Build::All);
        let peak = timeline.peak(steady..);
        let mut by_category = BTreeMap::from(Category::ALL.map(|category| (category, 0)));
        let mut by_module: BTreeMap<&str, u64> = BTreeMap::new();
        for block in observed
            .blocks
            .iter()
            .filter(|block| block.is_live(peak.time))
        {
            *by_category.entry(block.category).or_default() += block.bytes;
            *by_module.entry(&block.module).or_default() += block.bytes;
        }
        let mut by_module = Vec::from_iter(
            by_module
                .into_iter()
                .map(|(name, bytes)| (name.into(), bytes)),
        );
        by_module.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let recipe = observed.recipe.clone();
        let capacity =
            capacity.map(|it| it.less_collectives(collective_bytes(recipe.communicators)));
        let by_phase = Timeline::new(&observed, counted_build(kind)).by_phase();
        Self {
            device: kind.name(),
            fits: None,
            peak_live_bytes: peak.live_bytes,
            needed_bytes: timeline.peak(start..).needed_bytes,
            peak_reserved_bytes: 0,
            build_peak_bytes: match observed.is_step {
                true => timeline.peak(..=start).live_bytes,
                false => by_phase.get(&Phase::Loading).copied().unwrap_or(0),
            },
            first_step_peak_bytes: timeline.peak(start..=steady).live_bytes,
            by_category,
            by_module,
            by_phase,
            capacity: capacity.map(|it| recipe.fraction.map_or(it, |share| it.limited_to(share))),
            recipe,
            assumptions: observed
                .assumptions
                .iter()
                .chain(&observed.overcounts)
                .cloned()
                .collect(),
            max: None,
            limited_by: None,
            why: None,
            remedies: Vec::new(),
            assumed_recipe: None,
            serving: None,
            longest_context: None,
            has_other_cause: false,
            varied: String::new(),
            kind,
            conclusion: Conclusion::default(),
            observed,
        }
    }

    pub(super) fn set_conclusion(&mut self, conclusion: Conclusion) {
        self.fits = conclusion.verdict().and_then(Verdict::as_bool);
        self.conclusion = conclusion;
    }

    /// What the verdict counts, which may be the build.
    pub(super) fn most_bytes(&self) -> u64 {
        self.by_phase
            .values()
            .copied()
            .fold(self.needed_bytes, u64::max)
    }

    pub(super) fn speeds(&self) -> Speeds {
        let card = self.capacity.and_then(|capacity| capacity.card);
        match self.kind {
            DeviceKind::Cpu => Speeds::CPU,
            kind => card.unwrap_or(*Card::usual(kind)).speeds,
        }
    }

    fn memory(&self) -> CapacityOptions {
        let exactly = |capacity: Capacity| CapacityOptions::exactly(capacity.usable_bytes);
        self.capacity.map(exactly).unwrap_or_default()
    }

    /// Its blocks from the first step on.
    ///
    /// # Errors
    /// If their sizes add up past 2^61.
    pub fn recording(&self) -> Result<Recording> {
        Timeline::new(&self.observed, Build::Lasting).recording(self.kind)
    }

    /// Its steady step, with each kernel's time by a model.
    ///
    /// # Errors
    /// If the dry run's kernels form no graph.
    pub fn graph(&self) -> Result<Graph> {
        graph::of_step(&self.observed, &self.speeds())
    }

    /// What each allocator would need, and the lines that hold the memory.
    ///
    /// # Errors
    /// If more than 4 TiB are live at once.
    pub fn replay(&self, asker: &Asker) -> Result<ReplayAnswer> {
        let options = ReplayOptions {
            memory: self.memory(),
            ..ReplayOptions::default()
        };
        options.answer(Input::of_recording(NAME, self.recording()?), asker)
    }

    /// If it does not fit: the plan that runs kernels again so that it does, or why there is none.
    ///
    /// # Errors
    /// As for [`graph`](Self::graph).
    pub fn recomputation(&self, asker: &Asker) -> Result<Option<PlanAnswer>> {
        if self.fits != Some(false) {
            return Ok(None);
        }
        let mut options = PlanOptions {
            memory: self.memory(),
            ..PlanOptions::default()
        };
        options.planning.recompute = true;
        options.planning.rules.replay_random = true;
        options.planning.rules.donate_inputs = true;
        options.planning.rules.profile = Some(SizeRules::Aligned);
        options
            .answer(Input::of_graph(NAME, self.graph()?), asker)
            .map(Some)
    }

    /// Writes the [`recording`](Self::recording) as a memory snapshot.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_recording(&self, out: impl Write) -> io::Result<()> {
        mem_formats::write_snapshot(&self.recording().map_err(io::Error::other)?, out)
    }

    /// Writes the [`graph`](Self::graph) as graph JSON.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_graph(&self, out: impl Write) -> io::Result<()> {
        mem_formats::write_graph(out, &self.graph().map_err(io::Error::other)?)
    }
}

/// The build counts against a card only where the code puts it there by name.
pub(super) fn counted_build(kind: DeviceKind) -> Build {
    if kind == DeviceKind::Cpu {
        Build::All
    } else {
        Build::Named
    }
}
