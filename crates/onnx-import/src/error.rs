//! Why a model cannot be read or imported.

use std::io;

use kernel_graph::{DType, GraphError};

use crate::limits::MAX_NESTING;

/// Why a model cannot be read or imported. Messages leave the file's name to the caller.
///
/// A `node` field reads like `` `conv1` (Conv)``: the kernel's name, then its operator.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    /// The source failed.
    #[error("cannot read the model: {0}")]
    Io(#[from] io::Error),
    /// The bytes are not an ONNX model.
    #[error(
        "not an ONNX model: {problem}; give the binary .onnx file, whole, as the exporter wrote it"
    )]
    NotOnnx { problem: String },
    /// The file ends inside a field.
    #[error(
        "the ONNX model is truncated: it has {length} bytes and needs at least {needed}; copy or export it again"
    )]
    Truncated { length: u64, needed: u64 },
    /// The graph breaks a rule of the format.
    #[error("invalid ONNX model: {problem}; export it again, or run onnx.checker on it")]
    Invalid { problem: String },
    /// The model is beyond a fixed limit of the importer.
    #[error("the model has more than {limit} {what}, which is the limit; simplify it")]
    Limit { what: &'static str, limit: usize },
    /// Symbolic dimensions of the inputs have no value. All are listed.
    #[error("the model has dimensions without a value: {}; give each its value", .dims.join(", "))]
    UnboundDims { dims: Vec<String> },
    /// A binding names no dimension of the model, and no other binding uses it.
    #[error("the model has no dimension `{name}`; {}", known_dims(.known))]
    UnknownDim { name: String, known: Vec<String> },
    /// A binding cannot be parsed or evaluated.
    #[error(
        "the dimension `{binding}`: {problem}; write NAME=VALUE, such as seq=128 or total=past+seq"
    )]
    BadDim { binding: String, problem: String },
    /// A shape given for a tensor cannot be parsed or used.
    #[error(
        "the shape of `{tensor}`: {problem}; write TENSOR=DTYPE[D0,D1,..], such as boxes=int64[100,3]"
    )]
    BadShape { tensor: String, problem: String },
    /// A value given for an input cannot be parsed or used.
    #[error(
        "the value of `{input}`: {problem}; write INPUT=VALUE, such as use_cache=true or size=[480,640]"
    )]
    BadValue { input: String, problem: String },
    /// A name given to [`Options::unfold`](crate::Options::unfold) is not that of a fold.
    #[error(
        "cannot unfold `{name}`: the model has no such fold; use a name that `Imported::folds` lists"
    )]
    UnknownFold { name: String },
    /// The type that should replace the float types is not one itself.
    #[error("{dtype} is not a floating-point type; use one such as float16, bfloat16 or float32")]
    NotFloat { dtype: DType },
    /// A tensor's shape does not follow from the file, so the caller has to give it.
    #[error(
        "cannot tell the shape of `{tensor}`, {}: {reason}; give its shape or an upper bound{}",
        origin(.node), worst(.worst_case)
    )]
    NeedsShape {
        tensor: String,
        /// The producer; `None` for an input or an initializer.
        node: Option<String>,
        reason: String,
        /// The largest that it can be, such as `int64[2,600]`, where that is known.
        worst_case: Option<String>,
        /// A small input on whose value it may depend.
        deciding_input: Option<String>,
    },
    /// A tensor turns out larger than the bound that was given for it, or of another type or rank.
    #[error(
        "`{tensor}` is {actual}, which does not fit the {bound} given for it; correct or drop that shape"
    )]
    BoundExceeded {
        tensor: String,
        actual: String,
        bound: String,
    },
    /// The shapes that reach a node contradict each other, or its attributes.
    #[error(
        "shapes clash at node {node}: {problem} (its inputs: {inputs}); check the dimensions and shapes that were given"
    )]
    Clash {
        node: String,
        problem: String,
        inputs: String,
    },
    /// The result is not a valid kernel graph.
    #[error("the model does not form a kernel graph: {0}")]
    Graph(#[from] GraphError),
}

impl Error {
    pub(crate) fn invalid(problem: impl Into<String>) -> Self {
        Error::Invalid {
            problem: problem.into(),
        }
    }

    pub(crate) fn too_deep() -> Self {
        Error::Limit {
            what: "levels of nested bodies or function calls",
            limit: MAX_NESTING,
        }
    }
}

fn known_dims(known: &[String]) -> String {
    match known {
        [] => "its shapes are all fixed, so bind none".to_owned(),
        _ => format!("it has {}", known.join(", ")),
    }
}

fn origin(node: &Option<String>) -> String {
    node.as_ref()
        .map_or("an input of the model".to_owned(), |node| {
            format!("made by node {node}")
        })
}

fn worst(worst_case: &Option<String>) -> String {
    let advice = |shape| format!(", or take every known worst case, here {shape}");
    worst_case.as_ref().map(advice).unwrap_or_default()
}
