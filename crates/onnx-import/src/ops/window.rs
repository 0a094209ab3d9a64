//! Convolution and pooling: operators that slide a window over `[batch, channels, spatial..]`.

use kernel_graph::DType;

use super::context::{ceil_div, divide};
use super::{Context, Fault, Op, Outputs, ensure, op};
use crate::fact::{Fact, Int, product};

pub(super) const OPS: &[Op] = &[
    op("Conv DeformConv", conv),
    op("ConvInteger", |node| convolve(node, 1, DType::Int32)),
    op("QLinearConv", quantized_conv),
    op("ConvTranspose", conv_transpose),
    op("CausalConvWithState", causal_conv),
    op("AveragePool LpPool MaxPool", pool),
    op("GlobalAveragePool GlobalLpPool GlobalMaxPool", global_pool),
    op("MaxUnpool", max_unpool),
    op("Col2Im", column_to_image),
];

/// The window along one spatial axis.
struct Window {
    /// From its first element to its last, with dilation.
    span: Int,
    stride: Int,
    before: Int,
    after: Int,
}

fn per_axis(
    node: &Context<'_>,
    name: &str,
    length: usize,
    default: Int,
) -> Result<Vec<Int>, Fault> {
    let values = node
        .ints(name)
        .filter(|values| !values.is_empty())
        .unwrap_or_else(|| vec![default; length]);
    ensure!(
        values.len() == length,
        "`{name}` is {values:?}, but needs {length} values"
    );
    Ok(values)
}

fn windows(node: &Context<'_>, x: &Fact, kernel: &[Int]) -> Result<Vec<Window>, Fault> {
    let axes = kernel.len();
    ensure!(
        x.rank() == axes + 2,
        "a window of {kernel:?} does not suit {x}"
    );
    let strides = per_axis(node, "strides", axes, 1)?;
    let dilations = per_axis(node, "dilations", axes, 1)?;
    let is_positive = kernel
        .iter()
        .chain(&strides)
        .chain(&dilations)
        .all(|&value| value > 0);
    ensure!(
        is_positive,
        "the window, strides and dilations must be positive"
    );
    let pads = if node.text("auto_pad") == "VALID" {
        vec![0; 2 * axes]
    } else {
        per_axis(node, "pads", 2 * axes, 0)?
    };
    let window = |axis: usize| Window {
        span: (kernel[axis] - 1) * dilations[axis] + 1,
        stride: strides[axis],
        before: pads[axis],
        after: pads[axes + axis],
    };
    Ok((0..axes).map(window).collect())
}

fn pads_to_same(node: &Context<'_>) -> bool {
    node.text("auto_pad").starts_with("SAME")
}

/// `x` with `channels` channels, and one element for each position of the window.
fn slide(node: &Context<'_>, x: &Fact, kernel: &[Int], channels: Int) -> Result<Fact, Fault> {
    let windows = windows(node, x, kernel)?;
    let mut result = x.resized([x.shape[0], channels]);
    for (&dim, window) in x.shape[2..].iter().zip(windows) {
        let room = window.before + dim + window.after - window.span;
        let positions = if pads_to_same(node) {
            ceil_div(dim, window.stride)
        } else if node.flag("ceil_mode", false) {
            // A window that would start in the trailing padding is dropped.
            (ceil_div(room, window.stride) + 1).min(ceil_div(dim + window.before, window.stride))
        } else {
            room.div_euclid(window.stride) + 1
        };
        ensure!(
            positions > 0 || dim == 0,
            "a window of {} does not fit a dimension of {dim}",
            window.span
        );
        result.shape.push(positions.max(0));
    }
    Ok(result)
}

/// Applies a rule for channels-first tensors to the first input, wherever its channels are.
fn in_either_layout(
    node: &Context<'_>,
    rule: impl Fn(&Fact) -> Result<Fact, Fault>,
) -> Result<Fact, Fault> {
    let mut x = node.ranked(0, 2)?.like();
    let channels_last = node.flag("channels_last", false) || node.node.op_type.starts_with("Nhwc");
    if channels_last {
        x.shape[1..].rotate_right(1);
    }
    let mut result = rule(&x)?;
    if channels_last {
        result.shape[1..].rotate_left(1);
    }
    Ok(result)
}

fn convolve(node: &Context<'_>, weight: usize, dtype: DType) -> Outputs {
    let weight = &node.ranked(weight, 3)?.shape;
    let expected = weight[1] * node.int("group").unwrap_or(1);
    let result = in_either_layout(node, |x| {
        ensure!(
            x.shape[1] == expected,
            "the input has {} channels and the weight expects {expected}",
            x.shape[1]
        );
        slide(node, x, &weight[2..], weight[0])
    })?;
    Ok(vec![result.retyped(dtype)])
}

pub(super) fn conv(node: &Context<'_>) -> Outputs {
    convolve(node, 1, node.input(0)?.dtype)
}

pub(super) fn quantized_conv(node: &Context<'_>) -> Outputs {
    convolve(node, 3, node.input(7)?.dtype)
}

/// The spatial dimensions from which the window would make those of `x`.
fn unslide(node: &Context<'_>, x: &Fact, kernel: &[Int]) -> Result<Vec<Int>, Fault> {
    let windows = windows(node, x, kernel)?;
    let extra = per_axis(node, "output_padding", kernel.len(), 0)?;
    let dim = |((dim, window), extra): ((&Int, Window), Int)| {
        if pads_to_same(node) {
            dim * window.stride
        } else {
            (dim - 1) * window.stride + window.span + extra - window.before - window.after
        }
    };
    Ok(x.shape[2..]
        .iter()
        .zip(windows)
        .zip(extra)
        .map(dim)
        .collect())
}

fn conv_transpose(node: &Context<'_>) -> Outputs {
    let x = node.ranked(0, 3)?;
    let weight = &node.ranked(1, 3)?.shape;
    ensure!(
        x.shape[1] == weight[0],
        "the input has {} channels and the weight expects {}",
        x.shape[1],
        weight[0]
    );
    let mut spatial = unslide(node, x, &weight[2..])?;
    if let Some(given) = node.ints("output_shape").filter(|given| !given.is_empty()) {
        ensure!(
            given.len() >= spatial.len(),
            "`output_shape` is {given:?}, which is too short"
        );
        spatial = given[given.len() - spatial.len()..].to_vec();
    }
    let channels = weight[1] * node.int("group").unwrap_or(1);
    Ok(vec![x.resized(
        [x.shape[0], channels].into_iter().chain(spatial),
    )])
}

pub(super) fn causal_conv(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let [batch, channels, _] = node.dims(0)?;
    let [_, _, kernel] = node.dims(1)?;
    Ok(vec![
        x.like(),
        x.resized([
            batch,
            channels,
            (kernel - 1) * node.int("dilation").unwrap_or(1),
        ]),
    ])
}

pub(super) fn pool(node: &Context<'_>) -> Outputs {
    let kernel = node.required_ints("kernel_shape")?;
    let pooled = in_either_layout(node, |x| slide(node, x, &kernel, x.shape[1]))?;
    Ok(vec![pooled.like(), pooled.retyped(DType::Int64)])
}

pub(super) fn global_pool(node: &Context<'_>) -> Outputs {
    let ones = |x: &Fact| {
        Ok(x.resized((0..x.rank()).map(|axis| if axis < 2 { x.shape[axis] } else { 1 })))
    };
    Ok(vec![in_either_layout(node, ones)?])
}

fn max_unpool(node: &Context<'_>) -> Outputs {
    let x = node.ranked(0, 3)?;
    if let Some(shape) = node.optional_values(2)? {
        return Ok(vec![x.resized(shape)]);
    }
    let spatial = unslide(node, x, &node.required_ints("kernel_shape")?)?;
    Ok(vec![x.resized(x.shape[..2].iter().copied().chain(spatial))])
}

fn column_to_image(node: &Context<'_>) -> Outputs {
    let [batch, rows, _] = node.dims(0)?;
    let channels = divide(rows, product(&node.values(2)?))?;
    Ok(vec![node.input(0)?.resized(
        [batch, channels].into_iter().chain(node.values(1)?),
    )])
}
