//! Normalisation, recurrent layers, losses and optimisers.

use kernel_graph::DType;

use super::{Context, Op, Outputs, ensure, like_input, op};
use crate::fact::{Fact, Int};

pub(super) const OPS: &[Op] = &[
    op("Softmax LogSoftmax Hardmax", like_input).over_first_input(),
    op("BatchNormalization", batch_normalization).over_first_input(),
    op(
        "InstanceNormalization GroupNormalization LRN LpNormalization MeanVarianceNormalization",
        like_input,
    ),
    op("LayerNormalization", |node| {
        layer_normalization(node, node.input(0)?.dtype)
    }),
    // onnxruntime registers SimplifiedLayerNormalization in the standard domain.
    op("RMSNormalization SimplifiedLayerNormalization", |node| {
        layer_normalization(node, node.input(1)?.dtype)
    }),
    op("RNN GRU LSTM", |node| {
        recurrent(node, node.dims::<3>(2)?[2])
    }),
    op("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", loss),
    op("TfIdfVectorizer", tf_idf),
];

pub(super) const TRAINING_OPS: &[Op] = &[
    op("Adagrad Momentum", |node| optimizer(node, 3)),
    op("Adam", |node| optimizer(node, 4)),
];

fn batch_normalization(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let statistic = node.input(3)?;
    Ok([x, statistic, statistic, statistic, statistic]
        .map(Fact::like)
        .into())
}

fn layer_normalization(node: &Context<'_>, dtype: DType) -> Outputs {
    let x = node.input(0)?;
    let axis = node.axis(-1, x.rank())?;
    let shape = (0..x.rank()).map(|own| if own < axis { x.shape[own] } else { 1 });
    let statistic = Fact::new(node.dtype_or("stash_type", DType::Float32)?, shape);
    Ok(vec![x.retyped(dtype), statistic.clone(), statistic])
}

pub(super) fn recurrent(node: &Context<'_>, hidden: Int) -> Outputs {
    let x = node.input(0)?;
    let [first, second, _] = node.dims(0)?;
    let directions = if node.text("direction") == "bidirectional" {
        2
    } else {
        1
    };
    let (all, last) = if node.flag("layout", false) {
        (
            x.resized([first, second, directions, hidden]),
            x.resized([first, directions, hidden]),
        )
    } else {
        (
            x.resized([first, directions, second, hidden]),
            x.resized([directions, second, hidden]),
        )
    };
    for state in [5, 6]
        .into_iter()
        .filter_map(|position| node.optional(position))
    {
        ensure!(
            state.shape == last.shape,
            "the initial state is {state}, but the layer's is {last}"
        );
    }
    Ok(vec![all, last.clone(), last])
}

fn loss(node: &Context<'_>) -> Outputs {
    let scores = node.input(0)?;
    let labels = node.input(1)?;
    let loss = if node.text("reduction") == "none" {
        labels.retyped(scores.dtype)
    } else {
        scores.resized([])
    };
    Ok(vec![loss, scores.like()])
}

fn tf_idf(node: &Context<'_>) -> Outputs {
    let x = node.ranked(0, 1)?;
    let width = node
        .required_ints("ngram_indexes")?
        .into_iter()
        .max()
        .map_or(0, |last| last + 1);
    Ok(vec![Fact::new(
        DType::Float32,
        x.shape[..x.rank() - 1].iter().copied().chain([width]),
    )])
}

/// The inputs are two scalars and `lists` equal lists; all lists but the gradients come out again.
fn optimizer(node: &Context<'_>, lists: usize) -> Outputs {
    let inputs = node.inputs()?;
    let tensors = inputs.get(2..).unwrap_or(&[]);
    ensure!(
        tensors.len().is_multiple_of(lists),
        "its inputs do not form {lists} equal lists"
    );
    let length = tensors.len() / lists;
    Ok(tensors[..length]
        .iter()
        .chain(&tensors[2 * length..])
        .map(|tensor| tensor.like())
        .collect())
}
