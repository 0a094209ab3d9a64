//! What the caller decides about one import.

pub(crate) mod expr;
pub(crate) mod values;

use std::collections::{BTreeMap, BTreeSet};

use kernel_graph::DType;

use crate::Error;
use expr::Expr;

/// Which computations that do not depend on the inputs' values are done ahead of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Folding {
    /// None: every node but `Constant` is a kernel.
    Off,
    /// All of them, which gives the fewest kernels and the least activation memory.
    #[default]
    All,
    /// Those that make weights plus activations smallest, by an estimate of the peak.
    /// [`Imported::folds`](crate::Imported::folds) lists the choices.
    Smallest,
}

/// Bindings and switches for [`Model::import`](crate::Model::import). By default every saving is on.
#[derive(Clone, Debug, PartialEq, Eq, derive_setters::Setters)]
#[must_use]
#[setters(generate = false)]
pub struct Options {
    pub(crate) dims: BTreeMap<String, Expr>,
    pub(crate) shapes: BTreeMap<String, (DType, Vec<Expr>)>,
    pub(crate) values: BTreeMap<String, String>,
    /// Whether a tensor whose size the data decides is bounded by its worst case, where that is known and no
    /// [`shape`](Self::shape) is given for it. Off by default.
    #[setters(generate)]
    pub(crate) worst_case: bool,
    /// Gives this type to every float tensor of 16 bits or more, weights included.
    #[setters(generate, strip_option)]
    pub(crate) float_dtype: Option<DType>,
    /// Whether operators that leave the bytes as they are (Reshape, Squeeze and so on) make views.
    #[setters(generate)]
    pub(crate) views: bool,
    /// Whether elementwise operators, Softmax and the like may write over an input.
    #[setters(generate)]
    pub(crate) in_place: bool,
    /// Whether producers may write straight into a Concat's output, where their part is contiguous.
    #[setters(generate)]
    pub(crate) concat_parts: bool,
    /// Whether the contiguous results of Split and Slice may be views.
    #[setters(generate)]
    pub(crate) slice_views: bool,
    /// Sets what is computed ahead of time and counted as weights.
    #[setters(generate)]
    pub(crate) folding: Folding,
    pub(crate) unfolded: BTreeSet<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self::literal()
            .views(true)
            .in_place(true)
            .concat_parts(true)
            .slice_views(true)
            .folding(Folding::All)
    }
}

impl Options {
    /// Every saving on, and nothing bound.
    pub fn new() -> Self {
        Self::default()
    }

    /// The graph as written: every saving off, and nothing bound.
    pub fn literal() -> Self {
        Self {
            dims: BTreeMap::new(),
            shapes: BTreeMap::new(),
            values: BTreeMap::new(),
            worst_case: false,
            float_dtype: None,
            views: false,
            in_place: false,
            concat_parts: false,
            slice_views: false,
            folding: Folding::Off,
            unfolded: BTreeSet::new(),
        }
    }

    /// Binds a dimension, replacing an earlier binding of it.
    pub fn dim(mut self, name: impl Into<String>, value: u64) -> Self {
        self.dims.insert(name.into(), number(value));
        self
    }

    /// Binds a dimension from text such as `seq=128` or `total=past+seq`, in any order.
    ///
    /// Expressions have `+ - * / %`, brackets, `min` and `max`; division rounds down.
    ///
    /// # Errors
    /// [`Error::BadDim`] if the text is malformed, or the name already has a different binding.
    pub fn parse_dim(mut self, binding: &str) -> Result<Self, Error> {
        let bad = |problem: String| Error::BadDim {
            binding: binding.to_owned(),
            problem,
        };
        let (name, value) = split_name(binding).map_err(bad)?;
        let expr = Expr::parse(value).map_err(bad)?;
        match self.dims.insert(name.to_owned(), expr.clone()) {
            Some(earlier) if earlier != expr => Err(bad(format!("`{name}` is bound twice"))),
            _ => Ok(self),
        }
    }

    /// Gives the shape of a tensor that the file leaves open, or an upper bound for it.
    ///
    /// Where the shape can be inferred after all, the inferred one is used, and must lie within this.
    /// But a larger shape wins over one that follows from an initializer which is also an input of the model.
    pub fn shape(
        mut self,
        tensor: impl Into<String>,
        dtype: DType,
        dims: impl IntoIterator<Item = u64>,
    ) -> Self {
        self.shapes.insert(
            tensor.into(),
            (dtype, dims.into_iter().map(number).collect()),
        );
        self
    }

    /// [`shape`](Self::shape) from text such as `boxes=int64[100*batch,3]`.
    ///
    /// # Errors
    /// [`Error::BadShape`] if the text is malformed, or the tensor already has a different shape.
    pub fn parse_shape(mut self, text: &str) -> Result<Self, Error> {
        let bad = |problem: String| Error::BadShape {
            tensor: text.to_owned(),
            problem,
        };
        let (tensor, value) = split_name(text).map_err(bad)?;
        let parts = value
            .trim()
            .strip_suffix(']')
            .and_then(|value| value.split_once('['));
        let (dtype, dims) =
            parts.ok_or_else(|| bad("the dimensions need square brackets".to_owned()))?;
        let dtype = DType::from_name(dtype.trim()).ok_or_else(|| {
            bad(format!(
                "`{dtype}` is not a type such as float32, int64 or bool"
            ))
        })?;
        let shape = (
            dtype,
            split_dims(dims)
                .map(Expr::parse)
                .collect::<Result<_, _>>()
                .map_err(bad)?,
        );
        match self.shapes.insert(tensor.to_owned(), shape.clone()) {
            Some(earlier) if earlier != shape => {
                Err(bad(format!("`{tensor}` is given two shapes")))
            }
            _ => Ok(self),
        }
    }

    /// Gives the value of a small input, from text such as `use_cache=true` or `size=[480,640]`.
    ///
    /// Shapes and branches that depend on it are then known. The graph holds for that value only.
    ///
    /// # Errors
    /// [`Error::BadValue`] if the text is malformed, or the input already has a different value.
    pub fn parse_value(mut self, binding: &str) -> Result<Self, Error> {
        let bad = |problem: String| Error::BadValue {
            input: binding.to_owned(),
            problem,
        };
        let (input, value) = split_name(binding).map_err(bad)?;
        let elements = values::parse(value).map_err(bad)?;
        match self.values.insert(input.to_owned(), value.to_owned()) {
            Some(earlier) if values::parse(&earlier) != Ok(elements) => {
                Err(bad(format!("`{input}` is given two values")))
            }
            _ => Ok(self),
        }
    }

    /// Leaves the [`Fold`](crate::Fold) with this name undone, to compare totals with and without it.
    /// The import fails with [`Error::UnknownFold`] if there is none. With [`Folding::Off`], which leaves every
    /// fold undone, any tensor's name will do.
    pub fn unfold(mut self, name: impl Into<String>) -> Self {
        self.unfolded.insert(name.into());
        self
    }
}

/// A value beyond 63 bits is refused later, like any other dimension that is too large.
fn number(value: u64) -> Expr {
    Expr::Number(value.try_into().unwrap_or(i64::MAX))
}

fn split_name(text: &str) -> Result<(&str, &str), String> {
    match text.rsplit_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim(), value)),
        Some(_) => Err("the name is missing".to_owned()),
        None => Err("the `=` is missing".to_owned()),
    }
}

/// Splits at the commas outside brackets.
fn split_dims(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |c| {
        depth += i64::from(c == '(') - i64::from(c == ')');
        c == ',' && depth == 0
    };
    text.trim().split_terminator(is_separator)
}
