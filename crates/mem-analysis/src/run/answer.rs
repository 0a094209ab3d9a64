//! What a run saw.

use device_abstraction::Context;
use device_abstraction::DeviceAddress;
use kernel_graph::Graph;
use mem_adapter::Arena;
use mem_recompute::Recomputation;
use mem_reuse::Placement;
use serde::{Serialize, Serializer};

use super::dumping::DumpFigures;
use crate::answer::{Answer, to_json};
use crate::note::{Note, Setting, Spelling};
use crate::options::{Capacity, describe_rules};
use crate::recompute::{TrafficFigures, describe_repeats};
use crate::units::{count, size};
use crate::verdict::Conclusion;
use mem_sim::selfcheck::{Corruption, Coverage, Needs, Outcome};

/// The answer to [`RunOptions`](crate::RunOptions).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunAnswer {
    /// The device's name and index.
    pub device: String,
    /// Whether it is the mock, or a stand-in.
    pub simulated: bool,
    /// How many kernels a step has.
    pub kernels: usize,
    /// The planned region.
    pub peak_bytes: u64,
    /// The weights.
    pub weight_bytes: u64,
    /// With recomputation: what the repeats and the waits take, in percent of the step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra_percent: Option<f64>,
    /// With a link to the host.
    #[serde(flatten)]
    pub traffic: Option<TrafficFigures>,
    /// What the verifier has against a plan that was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub violation: Option<String>,
    /// Whether the memory was enough; `None` if the run never began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fits: Option<bool>,
    /// The run itself, if there was one.
    #[serde(flatten)]
    pub completed: Option<Completed>,
    /// Whether it ran, and every check passed.
    pub clean: bool,
    /// Why not.
    pub fault: Option<String>,
    #[serde(skip)]
    setup: Vec<(&'static str, String)>,
    #[serde(skip)]
    conclusion: Conclusion,
}

/// A run that reached its end, or its first lost value.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Completed {
    /// The device streams used.
    pub streams: usize,
    /// The steps that ran.
    pub steps: u64,
    /// The kernels launched.
    pub launches: u64,
    /// How much of each tensor was checked.
    pub coverage: Coverage,
    /// The bytes that were read back and compared.
    pub checked_bytes: u64,
    /// The first value that was lost.
    pub corruption: Option<LostValue>,
    /// A race or a stray access that the mock found.
    pub finding: Option<String>,
    /// The arena.
    pub arena: ArenaFigures,
    /// The dump, if one was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dump: Option<DumpFigures>,
    /// The record's file, if one was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
    #[serde(skip)]
    arena_text: String,
}

/// A [`Corruption`], as plain data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LostValue {
    /// The tensor or workspace.
    pub tensor: String,
    /// Its first wrong byte.
    pub offset: u64,
    /// That byte's address.
    #[serde(serialize_with = "as_text")]
    pub address: DeviceAddress,
    /// The step.
    pub step: u64,
    /// The kernel that needed it.
    pub reader: Option<String>,
    /// The kernel that overwrote it.
    pub kernel: Option<String>,
    /// What that was writing.
    pub written: Option<String>,
    #[serde(skip)]
    text: String,
}

fn as_text<S: Serializer>(address: &DeviceAddress, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(address)
}

/// What the arena held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ArenaFigures {
    /// Its size.
    pub size_bytes: u64,
    /// Its static end.
    pub static_bytes: u64,
    /// The peak of its dynamic end.
    pub dynamic_bytes: u64,
    /// The size that would have been enough.
    pub needed_bytes: u64,
}

impl From<&Corruption> for LostValue {
    fn from(corruption: &Corruption) -> Self {
        let culprit = corruption.culprit.as_ref();
        Self {
            tensor: corruption.tensor.clone(),
            offset: corruption.offset,
            address: corruption.address,
            step: corruption.step,
            reader: corruption.reader.clone(),
            kernel: culprit.and_then(|culprit| culprit.kernel.clone()),
            written: culprit.map(|culprit| culprit.buffer.clone()),
            text: corruption.to_string(),
        }
    }
}

impl Completed {
    pub(super) fn new(
        arena: &Arena,
        streams: usize,
        coverage: Coverage,
        outcome: &Outcome,
        dump: Option<DumpFigures>,
    ) -> Self {
        let stats = arena.stats();
        Self {
            streams,
            steps: outcome.steps,
            launches: outcome.launches,
            coverage,
            checked_bytes: outcome.checked_bytes,
            corruption: outcome.corruption.as_ref().map(LostValue::from),
            finding: None,
            arena: ArenaFigures {
                size_bytes: stats.size,
                static_bytes: stats.static_bytes,
                dynamic_bytes: stats.dynamic_peak,
                needed_bytes: stats.needed_bytes,
            },
            dump,
            record: None,
            arena_text: stats.to_string(),
        }
    }

    pub(super) fn fault(&self) -> Option<Note> {
        let race = |finding| {
            Note::with(
                format!(
                    "no value was lost in this interleaving, but {finding}. Another seed may show what it destroys"
                ),
                [Setting::any("seed")],
            )
        };
        let lost = self
            .corruption
            .as_ref()
            .map(|lost| lost.text.clone().into());
        lost.or(self.finding.as_ref().map(race))
    }

    fn rows(&self) -> Vec<(&'static str, String)> {
        let coverage = match self.coverage {
            Coverage::Full => "full",
            Coverage::Sampled => "sampled",
        };
        let mut rows = vec![
            ("Streams", self.streams.to_string()),
            (
                "Steps",
                format!(
                    "{}, with {} launches",
                    count(self.steps),
                    count(self.launches)
                ),
            ),
            (
                "Checked",
                format!("{}, {} coverage", size(self.checked_bytes), coverage),
            ),
        ];
        rows.extend(self.dump.iter().flat_map(DumpFigures::rows));
        rows.extend(self.record.clone().map(|record| ("Record", record)));
        rows
    }
}

/// Moves are the executor's own work.
pub(super) fn launched_kernels(graph: &Graph) -> usize {
    (graph
        .kernels()
        .filter(|(_, kernel)| kernel.moves().is_none()))
    .count()
}

impl RunAnswer {
    pub(super) fn add_traffic(&mut self, traffic: Option<TrafficFigures>) {
        self.setup
            .extend(traffic.iter().flat_map(TrafficFigures::rows));
        self.traffic = traffic;
    }

    pub(super) fn add_recomputation(&mut self, found: &Recomputation) {
        self.extra_percent = Some(found.extra_percent());
        self.setup.push(("Repeats", describe_repeats(found)));
    }

    pub(super) fn new(
        context: &Context,
        graph: &Graph,
        placement: &Placement,
        capacity: Option<Capacity>,
    ) -> Self {
        let device = context.info();
        let needs = Needs::of(graph, placement);
        let mut setup = vec![
            ("Device", device.to_string()),
            ("Kernels", count(launched_kernels(graph))),
            ("Rules", describe_rules(placement.rules())),
            ("Planned", size(needs.region_bytes)),
            ("Weights", size(needs.weight_bytes)),
        ];
        setup.extend(capacity.map(|capacity| ("Capacity", capacity.describe())));
        Self {
            device: format!("{}:{}", device.name, device.index),
            simulated: device.simulated,
            kernels: launched_kernels(graph),
            extra_percent: None,
            traffic: None,
            peak_bytes: needs.region_bytes,
            weight_bytes: needs.weight_bytes,
            violation: None,
            fits: None,
            completed: None,
            clean: true,
            fault: None,
            setup,
            conclusion: Conclusion::default(),
        }
    }

    pub(super) fn failed(mut self, fault: impl Into<Note>) -> Self {
        let Note { text, settings } = fault.into();
        self.conclusion
            .find(false, Note::with(format!("Failed: {text}."), settings));
        self.clean = false;
        self.fault = Some(text);
        self
    }

    pub(super) fn passed(mut self) -> Self {
        self.conclusion
            .find(true, "Clean: every check found the value that it expected.");
        self
    }
}

impl Answer for RunAnswer {
    fn conclusion(&self) -> &Conclusion {
        &self.conclusion
    }

    fn json(&self, spelling: Spelling) -> String {
        to_json(self, &self.conclusion, spelling)
    }

    fn figures_text(&self) -> Vec<String> {
        let mut rows = self.setup.clone();
        // A plan that was not run has its violation as the fault.
        rows.extend(
            self.violation
                .clone()
                .filter(|_| self.fits.is_some())
                .map(|violation| ("Verifier", violation)),
        );
        rows.extend(self.completed.iter().flat_map(Completed::rows));
        let line = |(label, value)| format!("{:<10}{value}", format!("{label}:"));
        let table = Vec::from_iter(rows.into_iter().map(line)).join("\n");
        let arena = self
            .completed
            .iter()
            .map(|completed| completed.arena_text.clone());
        [table].into_iter().chain(arena).collect()
    }
}
