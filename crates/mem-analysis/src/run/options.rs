//! What `run` takes.

use std::num::NonZeroU64;
use std::path::PathBuf;

use device_abstraction::DeviceName;
use serde::Deserialize;

use crate::error::{AnalysisError, Result};
use crate::note::{Note, Setting};
use crate::options::values::{chosen, parsed};
use crate::options::{CapacityOptions, ModelOptions, PlanningOptions, Size, TextOptions};

const MOST_STREAMS: usize = 64;

/// How much of each tensor is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Checking {
    /// Every byte.
    Full,
    /// Its ends, and where other buffers start.
    Sampled,
}

/// Who writes a dump.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum DumpRoute {
    /// The host, as .npy files.
    Host,
    /// The mock, as an Ascend device would.
    Device,
}

/// Plans a graph, lays it on a device and executes it with self-checking kernels.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RunOptions {
    /// A graph JSON, ONNX model or SOMAS dump.
    pub input: PathBuf,
    /// Where to run: mock, host, ascend or ascend:N.
    #[arg(long, required = true)]
    #[serde(deserialize_with = "parsed")]
    pub device: Option<DeviceName>,
    /// How many steps to run. By default 3.
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "parsed")]
    pub steps: Option<NonZeroU64>,
    /// The memory to fit, weights included. By default, what the graph needs.
    #[command(flatten)]
    #[serde(flatten)]
    pub memory: CapacityOptions,
    /// Run this plan JSON, under the options that it records. A SOMAS dump as its own plan runs MindSpore's offsets.
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,
    /// Run the plan even if the verifier refuses it, to see what it destroys.
    #[arg(long)]
    pub no_verify: bool,
    /// How much of each tensor is checked. By default all; sampled on the mock beyond 2 GiB.
    #[arg(long)]
    #[serde(deserialize_with = "chosen")]
    pub coverage: Option<Checking>,
    /// Chooses how the mock interleaves streams. By default 0.
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "parsed")]
    pub seed: Option<u64>,
    /// The most device streams to use, by default 8. A graph with more has them share.
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "parsed")]
    pub max_streams: Option<usize>,
    /// Write the record of launches under this folder, for `npumem who`. By default, as MS_RDR_* say.
    #[arg(long, value_name = "DIR")]
    pub record: Option<PathBuf>,
    /// Dump tensors as this MindSpore dump configuration says. By default, the file in MINDSPORE_DUMP_CONFIG.
    #[arg(long, value_name = "FILE")]
    pub dump_config: Option<PathBuf>,
    /// Who writes the dump. By default, as the configuration says; on a card, the host.
    #[arg(long, value_name = "ROUTE")]
    #[serde(deserialize_with = "chosen")]
    pub dump_route: Option<DumpRoute>,
    /// The most that the host route may write in .npy files. A tensor that does not fit is skipped and counted.
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "parsed")]
    pub dump_budget: Option<Size>,
    /// How to read the input and the dump configuration.
    #[command(flatten)]
    #[serde(flatten)]
    pub text: TextOptions,
    /// Changes to the rules.
    #[command(flatten)]
    #[serde(flatten)]
    pub planning: PlanningOptions,
    /// How to read a model.
    #[command(flatten)]
    #[serde(flatten)]
    pub model: ModelOptions,
}

impl RunOptions {
    pub(super) fn validate(&self) -> Result<()> {
        let planning = &self.planning;
        planning.validate(&self.memory)?;
        self.model.validate()?;
        for other in [
            ("reorder", planning.reorder),
            ("no_reuse", planning.no_reuse),
            ("recompute", planning.recompute),
        ] {
            AnalysisError::exclusive([("plan", self.plan.is_some()), other])?;
        }
        if self.no_verify && self.plan.is_none() {
            return Err(AnalysisError::usage(
                "only a plan that is given can go unverified",
                [Setting::any("plan")],
            ));
        }
        if !(1..=MOST_STREAMS).contains(&self.streams()) {
            let problem = format!("give 1 to {MOST_STREAMS} streams");
            return Err(AnalysisError::BadValue(Note::with(
                problem,
                [Setting::any("max_streams")],
            )));
        }
        Ok(())
    }

    pub(super) fn step_count(&self) -> u64 {
        self.steps.map_or(3, NonZeroU64::get)
    }

    pub(super) fn streams(&self) -> usize {
        self.max_streams.unwrap_or(8)
    }
}
