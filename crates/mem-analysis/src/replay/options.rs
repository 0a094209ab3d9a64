//! What `replay` takes.

use std::path::PathBuf;

use serde::Deserialize;

use crate::options::values::parsed;
use crate::options::{CapacityOptions, CardSize, ReadingOptions};

/// Says why a job ran out of memory or needed so much, and what other allocators would need.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReplayOptions {
    /// A log with the error, a memory snapshot, a torch.profiler trace, an Ascend profile or a lifetime CSV. For many
    /// ranks, their files or their folder.
    #[arg(required = true)]
    pub trace: Vec<PathBuf>,
    /// The memory to fit. By default it has no limit.
    #[command(flatten)]
    #[serde(flatten)]
    pub memory: CapacityOptions,
    /// The card that ran the job, or its size, for the cause of a failure whose file does not say.
    #[arg(long, value_name = "CARD")]
    #[serde(deserialize_with = "parsed")]
    pub recorded_on: Option<CardSize>,
    /// A device that cannot map pages.
    #[arg(long)]
    pub no_virtual_memory: bool,
    /// Guide the pool by a plan of this earlier recording, in any format that TRACE may have.
    #[arg(long, value_name = "RECORDING")]
    pub guide: Option<PathBuf>,
    /// Keep the pool from planning the steps that it has seen, as `install` with `learn=False`.
    #[arg(long)]
    pub no_learning: bool,
    /// Write the picture, as one offline page.
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Write a snapshot for PyTorch's memory viewer.
    #[arg(long, value_name = "FILE.pickle")]
    pub snapshot: Option<PathBuf>,
    /// How to read the input.
    #[command(flatten)]
    #[serde(flatten)]
    pub reading: ReadingOptions,
}
