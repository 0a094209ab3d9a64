//! What `plan` takes.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::Deserialize;

use crate::error::{AnalysisError, Result};
use crate::options::values::{parsed, repeated};
use crate::options::{CapacityOptions, ModelOptions, PlanningOptions, ReadingOptions, Seconds};

/// Plans a lifetime CSV, graph JSON, ONNX model, SOMAS dump, memory snapshot or profile.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PlanOptions {
    /// A lifetime CSV, graph JSON, ONNX model, SOMAS dump, memory snapshot, profiler trace or Ascend profile.
    #[arg(value_name = "INPUT", required_unless_present = "input")]
    #[serde(skip)]
    pub path: Option<PathBuf>,
    /// Write the plan, if it fits: CSV for lifetimes, plan JSON for a graph.
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write the picture, as one offline page.
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// The memory to fit, weights included. The search stops at the first plan that does.
    #[command(flatten)]
    #[serde(flatten)]
    pub memory: CapacityOptions,
    /// Search until then, or until proved optimal. Without it, the plan is the same on every run.
    #[arg(long, visible_alias = "timeout", value_name = "SECONDS")]
    #[serde(deserialize_with = "parsed", alias = "timeout")]
    pub time_limit: Option<Seconds>,
    /// Multiply the default number of search steps.
    #[arg(long, value_name = "FACTOR")]
    #[serde(deserialize_with = "parsed")]
    pub effort: Option<u32>,
    /// Search on this many threads. By default, all cores.
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "parsed")]
    pub threads: Option<NonZeroUsize>,
    /// Say whose bytes this tensor reuses, and why that is legal. Repeatable.
    #[arg(long, value_name = "TENSOR")]
    #[serde(deserialize_with = "repeated")]
    pub explain: Vec<String>,
    /// How to read the input.
    #[command(flatten)]
    #[serde(flatten)]
    pub reading: ReadingOptions,
    /// Changes to the rules.
    #[command(flatten)]
    #[serde(flatten)]
    pub planning: PlanningOptions,
    /// How to read a model.
    #[command(flatten)]
    #[serde(flatten)]
    pub model: ModelOptions,
    /// The same as INPUT.
    #[arg(
        long,
        value_name = "INPUT",
        conflicts_with = "path",
        help_heading = "As in minimalloc"
    )]
    pub input: Option<PathBuf>,
    /// Go on lowering the peak after the capacity is met.
    #[arg(long, alias = "minimize_capacity", help_heading = "As in minimalloc")]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub minimize_capacity: Option<bool>,
    /// Accepted; every plan is verified.
    #[arg(long, help_heading = "As in minimalloc")]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub validate: Option<bool>,
}

impl PlanOptions {
    pub(super) fn validate(&self) -> Result<()> {
        self.planning.validate(&self.memory)?;
        self.model.validate()?;
        AnalysisError::exclusive([
            ("effort", self.effort.is_some()),
            ("time_limit", self.time_limit.is_some()),
        ])
    }
}
