//! The flags for reading an ONNX model.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use npumem::graph::DType;
use npumem::onnx::{Folding, Options};

use super::{Input, name};

#[derive(Clone, Debug, Default, PartialEq, Parser)]
#[command(next_help_heading = "ONNX", no_binary_name = true)]
pub(crate) struct ModelArgs {
    /// Bind a dimension, to a number or an expression such as total=past+seq. Repeatable.
    #[arg(long = "dim", value_name = "NAME=VALUE")]
    dims: Vec<String>,
    /// Give the shape, or an upper bound, of a tensor that the model leaves open. Repeatable.
    #[arg(long = "shape", value_name = "TENSOR=DTYPE[D0,D1,..]")]
    shapes: Vec<String>,
    /// Give the value of a small input, such as the one that picks a branch. Repeatable.
    #[arg(long = "value", value_name = "NAME=VALUE")]
    pub(crate) values: Vec<String>,
    /// Bound each tensor whose size the data decides by its worst case, where that is known.
    #[arg(long)]
    worst_case: bool,
    /// Answer for float tensors of this type, such as float16.
    #[arg(long, value_parser = parse_dtype)]
    dtype: Option<DType>,
    /// The graph as written: no views, no in-place operators, no folding.
    #[arg(long)]
    pub(crate) literal: bool,
    /// Reshape and its kin copy.
    #[arg(long)]
    pub(crate) no_views: bool,
    /// What to compute ahead of time into weights. [default: all; with a capacity, whichever is smallest]
    #[arg(long, value_enum, conflicts_with = "literal")]
    pub(crate) fold: Option<Fold>,
    /// The same as --fold off.
    #[arg(long, conflicts_with = "fold")]
    no_fold: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Fold {
    /// Nothing.
    Off,
    /// Everything that does not depend on the inputs' values.
    All,
    /// What makes weights plus activations smallest, by an estimate.
    Smallest,
}

impl Fold {
    const TABLE: [(Fold, Folding, &str); 3] = [
        (Fold::Off, Folding::Off, "off"),
        (Fold::All, Folding::All, "all"),
        (Fold::Smallest, Folding::Smallest, "smallest"),
    ];

    pub(crate) fn of(folding: Folding) -> Option<Self> {
        Self::TABLE
            .iter()
            .find(|row| row.1 == folding)
            .map(|row| row.0)
    }
}

fn parse_dtype(text: &str) -> Result<DType, String> {
    let floats = DType::ALL
        .iter()
        .filter(|dtype| dtype.is_float())
        .map(|dtype| dtype.name());
    DType::from_name(text)
        .ok_or_else(|| format!("use one of {}", floats.collect::<Vec<_>>().join(", ")))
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

impl ModelArgs {
    /// The folding that the user asked for, if any.
    pub(crate) fn folding(&self) -> Option<Folding> {
        let named = self.fold.map(|fold| Fold::TABLE[fold as usize].1);
        named.or((self.literal || self.no_fold).then_some(Folding::Off))
    }

    pub(crate) fn binds(&self, dim: &str) -> bool {
        self.dims.iter().any(|binding| subject(binding) == dim)
    }

    /// The tensors whose `--shape` names no dimension.
    pub(crate) fn fixed_shapes(&self) -> Vec<&str> {
        let is_fixed = |shape: &&String| {
            let dims = shape.rsplit_once('[').map_or("", |(_, dims)| dims);
            !dims.contains(char::is_alphabetic)
        };
        self.shapes
            .iter()
            .filter(is_fixed)
            .map(|shape| subject(shape))
            .collect()
    }

    /// The value of `--fold` that is in effect.
    pub(crate) fn fold_name(&self) -> &'static str {
        Fold::TABLE[self.folding().and_then(Fold::of).unwrap_or(Fold::All) as usize].2
    }

    pub(crate) fn options(&self) -> Result<Options> {
        let mut options = if self.literal {
            Options::literal()
        } else {
            Options::new().views(!self.no_views)
        };
        for binding in &self.dims {
            options = options.parse_dim(binding)?;
        }
        for shape in &self.shapes {
            options = options.parse_shape(shape)?;
        }
        for value in &self.values {
            options = options.parse_value(value)?;
        }
        if let Some(dtype) = self.dtype {
            options = options.float_dtype(dtype);
        }
        if let Some(folding) = self.folding() {
            options = options.folding(folding);
        }
        Ok(options.worst_case(self.worst_case))
    }

    pub(crate) fn refuse_unless_model(&self, input: &Input, path: &Path) -> Result<()> {
        let flags = self.to_flags();
        ensure!(
            matches!(input, Input::Model(_)) || flags.is_empty(),
            "{}: it is {}, and {} is for ONNX models; remove it",
            name(path),
            input.kind(),
            flags[0]
        );
        Ok(())
    }

    /// For a plan to record.
    pub(crate) fn to_flags(&self) -> Vec<String> {
        let switches = [
            (self.worst_case, "--worst-case"),
            (self.literal, "--literal"),
            (self.no_views, "--no-views"),
            (self.no_fold, "--no-fold"),
        ];
        (self.dims.iter().map(|dim| format!("--dim={dim}")))
            .chain(self.shapes.iter().map(|shape| format!("--shape={shape}")))
            .chain(self.values.iter().map(|value| format!("--value={value}")))
            .chain(self.dtype.map(|dtype| format!("--dtype={dtype}")))
            .chain(
                self.fold
                    .map(|fold| format!("--fold={}", Fold::TABLE[fold as usize].2)),
            )
            .chain(
                switches
                    .into_iter()
                    .filter(|(is_on, _)| *is_on)
                    .map(|(_, flag)| flag.to_owned()),
            )
            .collect()
    }

    /// These flags, completed by those that a plan records, if `input` is a model.
    pub(crate) fn or_recorded(&self, flags: &[String], input: &Input) -> Result<Self> {
        if !matches!(input, Input::Model(_)) {
            return Ok(self.clone());
        }
        let recorded = Self::try_parse_from(flags)
            .ok()
            .context("the plan's `options.import` holds unknown flags; remove that key")?;
        Ok(Self {
            dims: overriding(&self.dims, recorded.dims),
            shapes: overriding(&self.shapes, recorded.shapes),
            values: overriding(&self.values, recorded.values),
            worst_case: self.worst_case || recorded.worst_case,
            dtype: self.dtype.or(recorded.dtype),
            literal: self.literal || recorded.literal,
            no_views: self.no_views || recorded.no_views,
            fold: self
                .fold
                .or(recorded.fold.filter(|_| self.folding().is_none())),
            no_fold: self.no_fold || recorded.no_fold,
        })
    }
}
