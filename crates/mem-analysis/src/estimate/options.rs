//! What `estimate` takes.

use std::path::PathBuf;

use mem_trace::DeviceKind;
use serde::Deserialize;

use crate::error::{AnalysisError, Result};
use crate::note::{Note, Setting};
use crate::options::values::{chosen, parsed};
use crate::options::{CapacityOptions, Seconds};

/// Whose kernels and allocator a job has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Target {
    /// An Ascend card.
    Npu,
    /// An NVIDIA card.
    Cuda,
    /// The host.
    Cpu,
}

/// Says whether PyTorch code would fit a card, with no card and no weights.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct EstimateOptions {
    /// The memory to fit.
    #[command(flatten)]
    #[serde(flatten)]
    pub memory: CapacityOptions,
    /// Whose kernels and allocator the job has. By default the card's, or npu.
    #[arg(long)]
    #[serde(deserialize_with = "chosen")]
    pub device: Option<Target>,
    /// Find the largest value of this that fits.
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    pub max: Option<String>,
    /// Write the picture, as one offline page.
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Stop each dry run after this long. By default 10 minutes.
    #[arg(long, value_name = "SECONDS")]
    #[serde(deserialize_with = "parsed")]
    pub time_limit: Option<Seconds>,
}

impl EstimateOptions {
    pub(super) fn kind(&self) -> Result<DeviceKind> {
        let named = self.device.map(|target| match target {
            Target::Npu => DeviceKind::Npu,
            Target::Cuda => DeviceKind::Cuda,
            Target::Cpu => DeviceKind::Cpu,
        });
        match (named, self.memory.card) {
            (Some(kind), Some(card)) if kind != card.kind => {
                let problem = format!(
                    "the {card} is no {} device; leave the device out",
                    kind.name()
                );
                Err(AnalysisError::BadValue(Note::with(
                    problem,
                    ["card", "device"].map(Setting::any),
                )))
            }
            (named, card) => Ok(named
                .or(card.map(|card| card.kind))
                .unwrap_or(DeviceKind::Npu)),
        }
    }
}
