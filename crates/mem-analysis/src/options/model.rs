//! How to read an ONNX model. A plan records these as flags.

use clap::ValueEnum;
use kernel_graph::DType;
use onnx_import::{Folding, Options};
use serde::{Deserialize, Serialize};

use super::values::{chosen, parsed, repeated};
use crate::error::AnalysisError;
use crate::note::Setting;

/// What to compute ahead of time into weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Fold {
    /// Nothing.
    Off,
    /// Everything that does not depend on the inputs' values.
    All,
    /// What makes weights plus activations smallest, by an estimate.
    Smallest,
}

impl Fold {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::All => "all",
            Self::Smallest => "smallest",
        }
    }

    pub(crate) fn of(folding: Folding) -> Self {
        match folding {
            Folding::Off => Self::Off,
            Folding::Smallest => Self::Smallest,
            _ => Self::All,
        }
    }

    fn folding(self) -> Folding {
        match self {
            Self::Off => Folding::Off,
            Self::All => Folding::All,
            Self::Smallest => Folding::Smallest,
        }
    }
}

/// How to read an ONNX model.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args, Deserialize)]
#[command(next_help_heading = "ONNX")]
#[serde(default)]
#[non_exhaustive]
pub struct ModelOptions {
    /// Bind a dimension, to a number or an expression such as total=past+seq. Repeatable.
    #[arg(long, value_name = "NAME=VALUE")]
    #[serde(deserialize_with = "repeated")]
    pub dim: Vec<String>,
    /// Give the shape, or an upper bound, of a tensor that the model leaves open. Repeatable.
    #[arg(long, value_name = "TENSOR=DTYPE[D0,D1,..]")]
    #[serde(deserialize_with = "repeated")]
    pub shape: Vec<String>,
    /// Give the value of a small input, such as the one that picks a branch. Repeatable.
    #[arg(long, value_name = "NAME=VALUE")]
    #[serde(deserialize_with = "repeated")]
    pub value: Vec<String>,
    /// Bound each tensor whose size the data decides by its worst case, where that is known.
    #[arg(long)]
    pub worst_case: bool,
    /// Answer for float tensors of this type, such as float16.
    #[arg(long)]
    #[serde(deserialize_with = "parsed")]
    pub dtype: Option<DType>,
    /// The graph as written: no views, no in-place operators, no folding.
    #[arg(long)]
    pub literal: bool,
    /// Reshape and its kin copy.
    #[arg(long)]
    pub no_views: bool,
    /// What to compute ahead of time into weights. By default all; with a capacity, whichever is smallest.
    #[arg(long)]
    #[serde(deserialize_with = "chosen")]
    pub fold: Option<Fold>,
    /// Compute nothing ahead of time.
    #[arg(long)]
    pub no_fold: bool,
    /// The runtime's fused attention is a flash kernel, which holds no scores.
    #[arg(long)]
    pub flash_attention: bool,
}

/// The dimension or tensor that a `NAME=VALUE` is about.
fn subject(binding: &str) -> &str {
    binding
        .rsplit_once('=')
        .map_or(binding, |(name, _)| name)
        .trim()
}

/// The given bindings, after the recorded ones that they do not replace.
fn overriding(given: &[String], mut recorded: Vec<String>) -> Vec<String> {
    recorded.retain(|old| given.iter().all(|new| subject(new) != subject(old)));
    recorded.extend_from_slice(given);
    recorded
}

impl ModelOptions {
    pub(crate) fn validate(&self) -> Result<(), AnalysisError> {
        AnalysisError::exclusive([("fold", self.fold.is_some()), ("literal", self.literal)])?;
        AnalysisError::exclusive([("fold", self.fold.is_some()), ("no_fold", self.no_fold)])
    }

    /// One of them that is set, for an input that is no model.
    pub(crate) fn first_given(&self) -> Option<Setting> {
        let given = [
            ("dim", !self.dim.is_empty()),
            ("shape", !self.shape.is_empty()),
            ("value", !self.value.is_empty()),
            ("dtype", self.dtype.is_some()),
            ("fold", self.fold.is_some()),
            ("no_fold", self.no_fold),
            ("worst_case", self.worst_case),
            ("literal", self.literal),
            ("no_views", self.no_views),
            ("flash_attention", self.flash_attention),
        ];
        given
            .iter()
            .find(|(_, is_given)| *is_given)
            .map(|(name, _)| Setting::any(name))
    }

    /// The flags that give these settings, for a plan to record.
    pub(crate) fn to_flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        for (flag, bindings) in [
            ("dim", &self.dim),
            ("shape", &self.shape),
            ("value", &self.value),
        ] {
            flags.extend(bindings.iter().map(|binding| format!("--{flag}={binding}")));
        }
        flags.extend(self.dtype.map(|dtype| format!("--dtype={dtype}")));
        flags.extend(
            self.fold
                .or(self.no_fold.then_some(Fold::Off))
                .map(|fold| format!("--fold={}", fold.name())),
        );
        for (flag, is_on) in [
            ("--worst-case", self.worst_case),
            ("--literal", self.literal),
            ("--no-views", self.no_views),
        ] {
            flags.extend(is_on.then(|| flag.to_owned()));
        }
        flags
    }

    /// Reads the flags that a plan records. `None` if one is unknown or lacks its value.
    pub(crate) fn from_flags(flags: &[String]) -> Option<Self> {
        let mut settings = Self::default();
        let mut flags = flags.iter().map(String::as_str);
        while let Some(flag) = flags.next() {
            let (name, attached) = flag
                .split_once('=')
                .map_or((flag, None), |(name, value)| (name, Some(value)));
            let mut value = || attached.or_else(|| flags.next());
            match (name, attached) {
                ("--dim", _) => settings.dim.push(value()?.into()),
                ("--shape", _) => settings.shape.push(value()?.into()),
                ("--value", _) => settings.value.push(value()?.into()),
                ("--dtype", _) => settings.dtype = Some(DType::from_name(value()?)?),
                ("--fold", _) => settings.fold = Some(Fold::from_str(value()?, false).ok()?),
                ("--no-fold", None) => settings.fold = Some(Fold::Off),
                ("--worst-case", None) => settings.worst_case = true,
                ("--literal", None) => settings.literal = true,
                ("--no-views", None) => settings.no_views = true,
                _ => return None,
            }
        }
        Some(settings)
    }

    /// These settings, completed by those that a plan records.
    pub(crate) fn or(&self, recorded: Self) -> Self {
        Self {
            dim: overriding(&self.dim, recorded.dim),
            shape: overriding(&self.shape, recorded.shape),
            value: overriding(&self.value, recorded.value),
            worst_case: self.worst_case || recorded.worst_case,
            dtype: self.dtype.or(recorded.dtype),
            literal: self.literal || recorded.literal,
            no_views: self.no_views || recorded.no_views,
            fold: self.chosen_fold().or(recorded.fold),
            ..self.clone()
        }
    }

    /// The folding that was asked for, if any.
    pub(crate) fn chosen_fold(&self) -> Option<Fold> {
        self.fold
            .or((self.literal || self.no_fold).then_some(Fold::Off))
    }

    pub(crate) fn binds(&self, dim: &str) -> bool {
        self.dim.iter().any(|binding| subject(binding) == dim)
    }

    /// The tensors whose shape names no dimension.
    pub(crate) fn fixed_shapes(&self) -> Vec<&str> {
        let is_fixed = |shape: &&String| {
            let dims = shape.rsplit_once('[').map_or("", |(_, dims)| dims);
            !dims.contains(char::is_alphabetic)
        };
        self.shape
            .iter()
            .filter(is_fixed)
            .map(|shape| subject(shape))
            .collect()
    }

    pub(crate) fn without_shape(&self, tensor: &str) -> Self {
        let mut options = self.clone();
        options.shape.retain(|shape| subject(shape) != tensor);
        options
    }

    pub(crate) fn options(&self) -> Result<Options, onnx_import::Error> {
        let mut options = if self.literal {
            Options::literal()
        } else {
            Options::new().views(!self.no_views)
        };
        for binding in &self.dim {
            options = options.parse_dim(binding)?;
        }
        for shape in &self.shape {
            options = options.parse_shape(shape)?;
        }
        for value in &self.value {
            options = options.parse_value(value)?;
        }
        if let Some(dtype) = self.dtype {
            options = options.float_dtype(dtype);
        }
        if let Some(fold) = self.chosen_fold() {
            options = options.folding(fold.folding());
        }
        Ok(options.worst_case(self.worst_case))
    }
}
