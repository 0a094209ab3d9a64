//! What `estimate` takes.

use std::io::Read;
use std::path::PathBuf;

use mem_trace::DeviceKind;
use serde::Deserialize;

use super::model::NamedModel;
use crate::error::{AnalysisError, Result};
use crate::note::{Note, Setting};
use crate::options::values::{chosen, parsed};
use crate::options::{CapacityOptions, Seconds, Size};

const MOST_RANKS: u64 = 1 << 16;

/// Whose kernels and allocator a job has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// An Ascend card.
    Npu,
    /// An NVIDIA card.
    Cuda,
    /// The host.
    Cpu,
}

impl Target {
    pub(crate) fn kind(self) -> DeviceKind {
        match self {
            Self::Npu => DeviceKind::Npu,
            Self::Cuda => DeviceKind::Cuda,
            Self::Cpu => DeviceKind::Cpu,
        }
    }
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
    /// Find the largest value that fits of one of the script's flags, as in --max=--batch, or of a model's batch or seq.
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    pub max: Option<String>,
    /// Write the picture, as one offline page.
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// Stop each dry run after this long. By default 10 minutes.
    #[arg(long, value_name = "SECONDS")]
    #[serde(deserialize_with = "parsed")]
    pub time_limit: Option<Seconds>,
    /// The size of a script's world. A model is sharded as FSDP2 does for training, and by tensor parallelism for serving.
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "parsed")]
    pub ranks: Option<u64>,
    /// Estimate the job as `launch` or `make_fit` would run it.
    #[arg(long)]
    pub make_fit: bool,
    /// The same, with this budget. By default what the card can give.
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "parsed")]
    pub budget: Option<Size>,
    /// A Python script, and its own arguments.
    #[arg(value_name = "SCRIPT", trailing_var_arg = true)]
    pub command: Vec<String>,
    /// Or else a model.
    #[command(flatten)]
    #[serde(flatten)]
    pub named: NamedModel,
    /// Or else the dry runner has a `make_step`.
    #[arg(skip)]
    #[serde(skip)]
    pub is_step: bool,
}

impl EstimateOptions {
    pub(super) fn validate(&self) -> Result<()> {
        let script = self.command.first();
        let has_model = self.named.model.is_some();
        if [script.is_some(), has_model, self.is_step]
            .iter()
            .filter(|&&it| it)
            .count()
            != 1
        {
            return Err(AnalysisError::usage(
                "give either a script or a model",
                [Setting::any("model")],
            ));
        }
        if self
            .ranks
            .is_some_and(|ranks| self.is_step || !(1..=MOST_RANKS).contains(&ranks))
        {
            let problem = format!(
                "a script or a model takes 1 to {MOST_RANKS} ranks; a step starts its own process group"
            );
            return Err(AnalysisError::BadValue(Note::with(
                problem,
                [Setting::any("ranks")],
            )));
        }
        script.map_or(Ok(()), |file| {
            let read = std::fs::File::open(file).and_then(|mut script| script.read(&mut [0]));
            read.map(drop).map_err(|source| AnalysisError::Unreadable {
                file: file.clone(),
                source,
            })
        })
    }

    pub(super) fn kind(&self) -> Result<DeviceKind> {
        let named = self.device.map(Target::kind);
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
