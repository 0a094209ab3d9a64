//! What `plan` says of every kind of input.

use std::io::{self, Write};

use kernel_graph::Graph;
use mem_formats::{PlanFile, Undecodable};
use mem_reuse::{Fit, Load, Packing, Plan};
use serde::Serialize;

use super::job::Job;
use super::{CapacityFigures, GraphFigures, LifetimeFigures, ModelFigures};
use crate::input::LoadedBuffers;
use crate::note::Note;
use crate::recompute::RecomputeFigures;
use crate::recorded::Recorded;
use crate::verdict::Conclusion;

/// How many of the buffers alive at the peak are listed.
pub(super) const LISTED: usize = 8;

/// The answer to [`PlanOptions`](crate::PlanOptions).
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct PlanAnswer {
    /// How many buffers were placed.
    pub buffers: usize,
    /// The planned region, without weights.
    pub peak_bytes: u64,
    /// No plan is smaller.
    pub lower_bound_bytes: u64,
    /// The region if every buffer had bytes of its own.
    pub no_reuse_bytes: u64,
    /// Whether the peak meets the bound.
    pub optimal: bool,
    /// The time since the input was opened.
    pub seconds: f64,
    /// Whether the search was cancelled.
    pub interrupted: bool,
    /// The fullest instant.
    pub max_load: MaxLoad,
    /// The verdict, if there is a capacity.
    #[serde(flatten)]
    pub capacity: Option<CapacityFigures>,
    /// For a CSV or a recording.
    #[serde(flatten)]
    pub lifetimes: Option<LifetimeFigures>,
    /// For a recording.
    #[serde(flatten)]
    pub recorded: Option<Recorded>,
    /// For a graph or a model.
    #[serde(flatten)]
    pub graph: Option<GraphFigures>,
    /// For a model.
    #[serde(flatten)]
    pub model: Option<ModelFigures>,
    /// With recomputation.
    #[serde(flatten)]
    pub recompute: Option<RecomputeFigures>,
    /// For a graph that does not fit without recomputation: whether that may help.
    #[serde(skip)]
    pub(super) recompute_hint: Option<Note>,
    #[serde(skip)]
    pub(super) conclusion: Conclusion,
    #[serde(skip)]
    pub(super) undecodable: Option<Undecodable>,
    /// What the lower bound takes as given, such as "for the orders tried".
    #[serde(skip)]
    pub(super) proviso: Option<String>,
    /// What the input holds, and how it was read, each with its label.
    #[serde(skip)]
    pub(super) contents: String,
    #[serde(skip)]
    pub(super) settings: Vec<(&'static str, String)>,
    #[serde(skip)]
    pub(super) file: String,
    #[serde(skip)]
    pub(super) title: String,
    #[serde(skip)]
    pub(super) planned: Planned,
}

/// The plan itself.
#[derive(Debug)]
pub(super) enum Planned {
    Buffers {
        loaded: Box<LoadedBuffers>,
        packing: Packing,
    },
    Graph {
        graph: Box<Graph>,
        plan: Box<Plan>,
        import_flags: Vec<String>,
    },
}

/// The instant with the most bytes alive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MaxLoad {
    /// Those bytes.
    pub bytes: u64,
    /// The time, or a graph's step.
    pub time: i64,
    /// The kernel that runs then.
    pub kernel: Option<String>,
    /// How many buffers are alive.
    pub buffers: usize,
    /// The largest of them.
    pub largest: Vec<LiveBuffer>,
}

/// A buffer at the fullest instant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LiveBuffer {
    /// Its name.
    pub name: String,
    /// Its size.
    pub bytes: u64,
    #[serde(skip)]
    pub(super) remark: String,
}

impl MaxLoad {
    /// `describe` gives a buffer's name and a remark on it.
    pub(super) fn new(
        load: &Load,
        kernel: Option<String>,
        describe: impl Fn(usize) -> (String, String),
    ) -> Self {
        let listed = |&(index, bytes): &(usize, u64)| {
            let (name, remark) = describe(index);
            LiveBuffer {
                name,
                bytes,
                remark,
            }
        };
        Self {
            bytes: load.bytes(),
            time: load.time(),
            kernel,
            buffers: load.alive().len(),
            largest: load.alive().iter().take(LISTED).map(listed).collect(),
        }
    }

    pub(super) fn moment(&self) -> String {
        match &self.kernel {
            Some(kernel) => format!("kernel `{kernel}` (step {})", self.time),
            None => format!("time {}", self.time),
        }
    }
}

impl PlanAnswer {
    pub(super) fn new(
        job: &Job<'_>,
        planned: Planned,
        max_load: MaxLoad,
        contents: String,
    ) -> Self {
        let (buffers, peak_bytes, lower_bound_bytes, no_reuse_bytes) = match &planned {
            Planned::Buffers { packing, .. } => (
                packing.offsets().len(),
                packing.peak_bytes(),
                packing.lower_bound_bytes(),
                packing.no_reuse_bytes(),
            ),
            Planned::Graph { plan, .. } => (
                plan.buffers().len(),
                plan.peak_bytes(),
                plan.lower_bound_bytes(),
                plan.no_reuse_bytes(),
            ),
        };
        Self {
            buffers,
            peak_bytes,
            lower_bound_bytes,
            no_reuse_bytes,
            optimal: peak_bytes == lower_bound_bytes,
            seconds: 0.0,
            interrupted: false,
            max_load,
            capacity: None,
            lifetimes: None,
            recorded: None,
            graph: None,
            model: None,
            recompute: None,
            recompute_hint: None,
            conclusion: Conclusion::default(),
            undecodable: None,
            proviso: None,
            contents,
            settings: Vec::new(),
            file: job.file.clone(),
            title: job.title.clone(),
            planned,
        }
    }

    /// Whether the plan itself fits, whatever is unknown of its job.
    pub fn is_within_capacity(&self) -> bool {
        self.capacity
            .as_ref()
            .is_none_or(|it| it.verdict == super::PlanFit::Fits)
    }

    pub(super) fn weight_bytes(&self) -> u64 {
        self.graph.as_ref().map_or(0, |graph| graph.weight_bytes)
    }

    pub(super) fn qualified(&self, claim: &str) -> String {
        match &self.proviso {
            Some(proviso) => format!("{claim} {proviso}"),
            None => claim.into(),
        }
    }

    /// Writes the plan: CSV for lifetimes, plan JSON for a graph.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_plan(&self, out: impl Write) -> io::Result<()> {
        Undecodable::guard(self.undecodable, out, |out| self.write_unguarded(out))
    }

    fn write_unguarded(&self, out: impl Write) -> io::Result<()> {
        match &self.planned {
            Planned::Buffers { loaded, packing } => {
                mem_formats::write_lifetimes(out, loaded.buffers(), packing.offsets())
            }
            Planned::Graph {
                graph,
                plan,
                import_flags,
            } => {
                let file = match &self.recompute {
                    Some(figures) => {
                        PlanFile::scheduled(graph, plan.placement(), figures.replay_random)
                            .with_link(
                                figures
                                    .traffic
                                    .as_ref()
                                    .and_then(|it| it.link_bytes_per_second),
                            )
                    }
                    None => PlanFile::new(graph, plan.placement()),
                };
                file.with_import_flags(import_flags.clone()).write(out)
            }
        }
    }
}

impl Planned {
    pub(super) fn fit(&self, capacity: u64) -> Fit {
        match self {
            Self::Buffers { packing, .. } => packing.fit(capacity),
            Self::Graph { plan, .. } => plan.fit(capacity),
        }
    }
}
