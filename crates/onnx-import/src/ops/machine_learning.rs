//! The classical models of the `ai.onnx.ml` domain, where their results are numeric tensors.

use kernel_graph::DType;

use super::{Context, Fault, Op, Outputs, like_input, op};
use crate::fact::{Fact, Int};
use crate::ir::Attribute;

pub(super) const OPS: &[Op] = &[
    op("Binarizer Imputer", like_input).over_first_input(),
    op("Normalizer Scaler", |node| {
        Ok(vec![node.input(0)?.retyped(DType::Float32)])
    }),
    op("ArrayFeatureExtractor", extract_features),
    op("OneHotEncoder", |node| {
        let categories = length(node, "cats_int64s").max(length(node, "cats_strings"));
        Ok(vec![Fact::new(
            DType::Float32,
            node.input(0)?.shape.iter().copied().chain([categories]),
        )])
    }),
    op("LinearRegressor", |node| {
        scores(node, DType::Float32, node.int("targets").unwrap_or(1))
    }),
    op("SVMRegressor", |node| scores(node, DType::Float32, 1)),
    op("TreeEnsembleRegressor", |node| {
        scores(node, DType::Float32, node.positive("n_targets")?)
    }),
    op("TreeEnsemble", |node| {
        scores(node, node.input(0)?.dtype, node.positive("n_targets")?)
    }),
    op("LinearClassifier", |node| {
        classify(node, "classlabels_ints")
    }),
    op("TreeEnsembleClassifier", |node| {
        classify(node, "classlabels_int64s")
    }),
];

fn length(node: &Context<'_>, name: &str) -> Int {
    match node.attribute(name) {
        Some(Attribute::Ints(values)) => values.len() as Int,
        Some(Attribute::Other { length }) => *length as Int,
        _ => 0,
    }
}

/// A vector is one sample.
fn samples(x: &Fact) -> Int {
    if x.rank() > 1 { x.shape[0] } else { 1 }
}

fn extract_features(node: &Context<'_>) -> Outputs {
    let x = node.ranked(0, 1)?;
    let outer = if x.rank() > 1 {
        &x.shape[..x.rank() - 1]
    } else {
        &[1]
    };
    Ok(vec![x.resized(
        outer.iter().copied().chain([node.input(1)?.count()]),
    )])
}

fn scores(node: &Context<'_>, dtype: DType, targets: Int) -> Outputs {
    Ok(vec![Fact::new(dtype, [samples(node.input(0)?), targets])])
}

fn classify(node: &Context<'_>, labels: &str) -> Outputs {
    let samples = samples(node.input(0)?);
    match length(node, labels) {
        0 => Err(Fault::Unknown(
            "its labels are strings, which have no fixed size".to_owned(),
        )),
        classes => Ok(vec![
            Fact::new(DType::Int64, [samples]),
            Fact::new(DType::Float32, [samples, classes]),
        ]),
    }
}
