//! A model that is given by its name, and the recipe that is assumed for it.

use serde::{Deserialize, Serialize};

use crate::error::{AnalysisError, Result};
use crate::note::{Note, Setting};
use crate::options::values::{chosen, parsed};
use crate::units::count;

const USUAL_LENGTH: u64 = 2048;
const USUAL_LORA_RANK: u64 = 16;

/// Which weights are trained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Training {
    /// All of them.
    Full,
    /// Adapters on every linear layer but the head.
    Lora,
    /// The same, on weights of 4 bits.
    Qlora,
}

/// The type of a model's weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "they are PyTorch's names")]
pub enum Precision {
    Float32,
    Bfloat16,
    Float16,
}

/// What updates the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Optimizer {
    /// Two numbers for each trained weight, of that weight's type.
    Adamw,
    /// Two bytes for each, as bitsandbytes keeps them.
    #[value(name = "adamw-8bit")]
    #[serde(rename = "adamw-8bit")]
    Adamw8bit,
    /// No state.
    Sgd,
}

/// A language model in place of a script.
#[derive(Clone, Debug, Default, PartialEq, clap::Args, Deserialize)]
#[command(next_help_heading = "A model in place of a script")]
#[serde(default)]
#[non_exhaustive]
pub struct NamedModel {
    /// A name on the hub, a folder or a config.json. Only the configuration is read.
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// Estimate a step of training.
    #[arg(long)]
    #[serde(deserialize_with = "chosen")]
    pub train: Option<Training>,
    /// The tokens in a row of a batch. By default 2048.
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "parsed")]
    pub seq: Option<u64>,
    /// The rows of a batch, on each card. By default 1.
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "parsed")]
    pub batch: Option<u64>,
    /// The batches in a step. By default 1.
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "parsed")]
    pub accumulate: Option<u64>,
    /// Run each layer again in the backward pass.
    #[arg(long)]
    pub checkpointing: bool,
    /// The type of the weights. By default float32 for full training, and else half precision.
    #[arg(long)]
    #[serde(deserialize_with = "chosen")]
    pub dtype: Option<Precision>,
    /// By default adamw.
    #[arg(long)]
    #[serde(deserialize_with = "chosen")]
    pub optimizer: Option<Optimizer>,
    /// By default 16.
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "parsed")]
    pub lora_rank: Option<u64>,
    /// Estimate serving with vLLM, and its KV cache.
    #[arg(long)]
    pub serve: bool,
    /// The longest sequence that is served. By default the longest that the model takes.
    #[arg(long, value_name = "N")]
    #[serde(deserialize_with = "parsed")]
    pub context: Option<u64>,
    /// vLLM's gpu_memory_utilization. By default 0.92.
    #[arg(long, value_name = "SHARE")]
    #[serde(deserialize_with = "parsed")]
    pub utilization: Option<f64>,
}

/// A [`NamedModel`] with its defaults, as a dry run builds it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they are the fields of `NamedModel`")]
pub struct ModelRecipe {
    pub name: String,
    /// `None` for serving.
    pub train: Option<Training>,
    pub seq: u64,
    pub batch: u64,
    pub accumulate: u64,
    pub checkpointing: bool,
    /// `None` leaves it to the configuration.
    pub dtype: Option<Precision>,
    pub optimizer: Optimizer,
    pub lora_rank: u64,
}

impl NamedModel {
    /// `None` if no model is named.
    pub(super) fn recipe(&self) -> Result<Option<ModelRecipe>> {
        let of_training = [
            ("seq", self.seq),
            ("batch", self.batch),
            ("accumulate", self.accumulate),
            ("lora_rank", self.lora_rank),
            ("checkpointing", self.checkpointing.then_some(1)),
            ("optimizer", self.optimizer.map(|_| 1)),
        ];
        let share = self.utilization.map(|it| u64::from(it > 0.0 && it <= 1.0));
        let of_serving = [("context", self.context), ("utilization", share)];
        let Some(name) = &self.model else {
            return match *self == Self::default() {
                true => Ok(None),
                false => Err(AnalysisError::usage(
                    "a recipe needs a model; a script's own flags come after the script",
                    [Setting::any("model")],
                )),
            };
        };
        if self.train.is_some() == self.serve {
            let ways = [Setting::is("train", "lora"), Setting::on("serve")];
            return Err(AnalysisError::usage(
                "say whether the model is trained or served",
                ways,
            ));
        }
        let (unused, way) = match self.serve {
            true => (&of_training[..], "serve"),
            false => (&of_serving[..], "train"),
        };
        for &(option, value) in unused {
            AnalysisError::exclusive([(option, value.is_some()), (way, true)])?;
        }
        if let Some(&(option, _)) = of_training
            .iter()
            .chain(&of_serving)
            .find(|(_, value)| *value == Some(0))
        {
            let range = if option == "utilization" {
                "give a share above 0, and at most 1"
            } else {
                "give at least 1"
            };
            return Err(AnalysisError::BadValue(Note::with(
                range,
                [Setting::any(option)],
            )));
        }
        let usual = |train| {
            if train == Training::Full {
                Precision::Float32
            } else {
                Precision::Bfloat16
            }
        };
        Ok(Some(ModelRecipe {
            name: name.clone(),
            train: self.train,
            seq: self.seq.unwrap_or(USUAL_LENGTH),
            batch: self.batch.unwrap_or(1),
            accumulate: self.accumulate.unwrap_or(1),
            checkpointing: self.checkpointing,
            dtype: self.dtype.or(self.train.map(usual)),
            optimizer: self.optimizer.unwrap_or(Optimizer::Adamw),
            lora_rank: self.lora_rank.unwrap_or(USUAL_LORA_RANK),
        }))
    }
}

impl ModelRecipe {
    /// `None` for serving.
    pub(super) fn describe(&self, ranks: Option<u64>) -> Option<String> {
        let dtype = format!("{:?}", self.dtype?).to_lowercase();
        let adapters = format!(
            "float32 adapters of rank {} on every linear layer but the head",
            self.lora_rank
        );
        let (weights, trained) = match self.train? {
            Training::Full => (
                format!("all weights and their gradients in {dtype}"),
                &*dtype,
            ),
            Training::Lora => (
                format!("frozen weights in {dtype}, with {adapters}"),
                "float32",
            ),
            Training::Qlora => (
                format!("frozen linear layers in 4 bits and the rest in {dtype}, with {adapters}"),
                "float32",
            ),
        };
        let optimizer = match self.optimizer {
            Optimizer::Adamw => format!("fused AdamW with its state in {trained}"),
            Optimizer::Adamw8bit => "AdamW with its state in 8 bits".into(),
            Optimizer::Sgd => "SGD with no state".into(),
        };
        let sharding = ranks
            .filter(|&ranks| ranks > 1)
            .map(|ranks| format!("; FSDP2 over {ranks} cards"));
        Some(format!(
            "The recipe: {weights}; {optimizer}; passes under bfloat16 autocast, {} checkpointing; {} of {} by {} tokens in a step, with no padding; gradients clipped{}.",
            if self.checkpointing {
                "with"
            } else {
                "without"
            },
            if self.accumulate > 1 {
                format!("{} batches", self.accumulate)
            } else {
                "one batch".into()
            },
            self.batch,
            count(self.seq),
            sharding.unwrap_or_default(),
        ))
    }
}
