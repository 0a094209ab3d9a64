//! How to read an ONNX model. A plan records these as flags.

use std::str::FromStr;

use kernel_graph::DType;
use onnx_import::{Folding, Options};
use serde::Serialize;

/// What to compute ahead of time into weights: [`Folding`](onnx_import::Folding), as answers and plans name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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
    /// Its value of `--fold`.
    pub fn name(self) -> &'static str {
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

impl FromStr for Fold {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut all = [Self::Off, Self::All, Self::Smallest].into_iter();
        all.find(|fold| fold.name() == name)
            .ok_or("use off, all or smallest")
    }
}

/// How to read an ONNX model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImportSettings {
    /// Each as `NAME=VALUE`, where the value may be an expression.
    pub dims: Vec<String>,
    /// Each as `TENSOR=DTYPE[D0,D1,..]`.
    pub shapes: Vec<String>,
    /// The values of small inputs, each as `NAME=VALUE`.
    pub values: Vec<String>,
    /// A tensor whose size the data decides is bounded by its worst case.
    pub worst_case: bool,
    /// The type of all float tensors.
    pub dtype: Option<DType>,
    /// The graph as written: no views, no in-place operators, no folding.
    pub literal: bool,
    /// Reshape and its kin copy.
    pub no_views: bool,
    /// Without it, all is folded; with a capacity, whatever makes the total smallest.
    pub fold: Option<Fold>,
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

impl ImportSettings {
    /// The flags that give these settings, for a plan to record.
    pub fn to_flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        for (flag, bindings) in [
            ("dim", &self.dims),
            ("shape", &self.shapes),
            ("value", &self.values),
        ] {
            flags.extend(bindings.iter().map(|binding| format!("--{flag}={binding}")));
        }
        flags.extend(self.dtype.map(|dtype| format!("--dtype={dtype}")));
        flags.extend(self.fold.map(|fold| format!("--fold={}", fold.name())));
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
    pub fn from_flags(flags: &[String]) -> Option<Self> {
        let mut settings = Self::default();
        let mut flags = flags.iter().map(String::as_str);
        while let Some(flag) = flags.next() {
            let (name, attached) = flag
                .split_once('=')
                .map_or((flag, None), |(name, value)| (name, Some(value)));
            let mut value = || attached.or_else(|| flags.next());
            match (name, attached) {
                ("--dim", _) => settings.dims.push(value()?.into()),
                ("--shape", _) => settings.shapes.push(value()?.into()),
                ("--value", _) => settings.values.push(value()?.into()),
                ("--dtype", _) => settings.dtype = Some(DType::from_name(value()?)?),
                ("--fold", _) => settings.fold = Some(value()?.parse().ok()?),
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
            dims: overriding(&self.dims, recorded.dims),
            shapes: overriding(&self.shapes, recorded.shapes),
            values: overriding(&self.values, recorded.values),
            worst_case: self.worst_case || recorded.worst_case,
            dtype: self.dtype.or(recorded.dtype),
            literal: self.literal || recorded.literal,
            no_views: self.no_views || recorded.no_views,
            fold: self.chosen_fold().or(recorded.fold),
        }
    }

    /// The folding that was asked for, if any.
    pub(crate) fn chosen_fold(&self) -> Option<Fold> {
        self.fold.or(self.literal.then_some(Fold::Off))
    }

    pub(crate) fn binds(&self, dim: &str) -> bool {
        self.dims.iter().any(|binding| subject(binding) == dim)
    }

    /// The tensors whose shape names no dimension.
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

    pub(crate) fn options(&self) -> Result<Options, onnx_import::Error> {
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
        if let Some(fold) = self.chosen_fold() {
            options = options.folding(fold.folding());
        }
        Ok(options.worst_case(self.worst_case))
    }
}
