//! Fourier transforms and their windows.

use kernel_graph::DType;

use super::{Context, Op, Outputs, axis_in, ensure, op};
use crate::fact::Fact;

pub(super) const OPS: &[Op] = &[
    op("BlackmanWindow HammingWindow HannWindow", |node| {
        Ok(vec![Fact::new(
            node.dtype_or("output_datatype", DType::Float32)?,
            [node.scalar(0)?],
        )])
    }),
    op("MelWeightMatrix", |node| {
        let shape = [node.scalar(1)? / 2 + 1, node.scalar(0)?];
        Ok(vec![Fact::new(
            node.dtype_or("output_datatype", DType::Float32)?,
            shape,
        )])
    }),
    op("DFT", fourier),
    op("STFT", short_time_fourier),
];

fn fourier(node: &Context<'_>) -> Outputs {
    let mut result = node.ranked(0, 2)?.like();
    let rank = result.rank();
    let axis = if node.opset() < 20 {
        node.int("axis").unwrap_or(1)
    } else {
        node.optional_scalar(2)?.unwrap_or(-2)
    };
    let axis = axis_in(axis, rank)?;
    let given = node.optional_scalar(1)?;
    let dim = result.shape[axis];
    let (length, parts) = match (node.flag("onesided", false), node.flag("inverse", false)) {
        (true, true) => (given.unwrap_or(2 * (dim - 1)), 1),
        (true, false) => (given.unwrap_or(dim) / 2 + 1, 2),
        (false, _) => (given.unwrap_or(dim), 2),
    };
    result.shape[axis] = length;
    result.shape[rank - 1] = parts;
    Ok(vec![result])
}

fn short_time_fourier(node: &Context<'_>) -> Outputs {
    let signal = node.ranked(0, 2)?;
    let step = node.scalar(1)?;
    let frame = match node.optional(2) {
        Some(window) => window.count(),
        None => node.optional_scalar(3)?.unwrap_or(signal.shape[1]),
    };
    ensure!(
        step > 0 && frame <= signal.shape[1],
        "frames of {frame} every {step} do not fit the signal"
    );
    let bins = if node.flag("onesided", true) {
        frame / 2 + 1
    } else {
        frame
    };
    Ok(vec![signal.resized([
        signal.shape[0],
        (signal.shape[1] - frame) / step + 1,
        bins,
        2,
    ])])
}
