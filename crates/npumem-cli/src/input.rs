//! The flags for reading an input.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use npumem::analysis::{Fold, ImportSettings};
use npumem::formats::Encoding;
use npumem::graph::DType;

/// The flag of every command that reads text.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct TextArgs {
    /// The encoding of text without a byte order mark, such as gbk or windows-1252.
    #[arg(long, value_name = "LABEL", default_value_t)]
    pub(crate) encoding: Encoding,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "ONNX")]
pub(crate) struct ModelArgs {
    /// Bind a dimension, to a number or an expression such as total=past+seq. Repeatable.
    #[arg(long = "dim", value_name = "NAME=VALUE")]
    dims: Vec<String>,
    /// Give the shape, or an upper bound, of a tensor that the model leaves open. Repeatable.
    #[arg(long = "shape", value_name = "TENSOR=DTYPE[D0,D1,..]")]
    shapes: Vec<String>,
    /// Give the value of a small input, such as the one that picks a branch. Repeatable.
    #[arg(long = "value", value_name = "NAME=VALUE")]
    values: Vec<String>,
    /// Bound each tensor whose size the data decides by its worst case, where that is known.
    #[arg(long)]
    worst_case: bool,
    /// Answer for float tensors of this type, such as float16.
    #[arg(long, value_parser = parse_dtype)]
    dtype: Option<DType>,
    /// The graph as written: no views, no in-place operators, no folding.
    #[arg(long)]
    literal: bool,
    /// Reshape and its kin copy.
    #[arg(long)]
    no_views: bool,
    /// What to compute ahead of time into weights. [default: all; with a capacity, whichever is smallest]
    #[arg(long, value_parser = fold_parser(), conflicts_with = "literal")]
    fold: Option<Fold>,
    /// The same as --fold off.
    #[arg(long, conflicts_with = "fold")]
    no_fold: bool,
}

fn fold_parser() -> impl TypedValueParser<Value = Fold> {
    PossibleValuesParser::new([
        PossibleValue::new("off").help("Nothing"),
        PossibleValue::new("all").help("Everything that does not depend on the inputs' values"),
        PossibleValue::new("smallest")
            .help("What makes weights plus activations smallest, by an estimate"),
    ])
    .try_map(|name| name.parse::<Fold>())
}

fn parse_dtype(text: &str) -> Result<DType, String> {
    let floats = DType::ALL
        .iter()
        .filter(|dtype| dtype.is_float())
        .map(|dtype| dtype.name());
    DType::from_name(text)
        .ok_or_else(|| format!("use one of {}", floats.collect::<Vec<_>>().join(", ")))
}

impl ModelArgs {
    pub(crate) fn settings(&self) -> ImportSettings {
        let mut settings = ImportSettings::default();
        settings.dims = self.dims.clone();
        settings.shapes = self.shapes.clone();
        settings.values = self.values.clone();
        settings.worst_case = self.worst_case;
        settings.dtype = self.dtype;
        settings.literal = self.literal;
        settings.no_views = self.no_views;
        settings.fold = self.fold.or(self.no_fold.then_some(Fold::Off));
        settings
    }
}
