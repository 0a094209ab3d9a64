//! Resampling and detection.

use kernel_graph::DType;

use super::layout::axes_or_all;
use super::{Context, Fault, Op, Outputs, ensure, op};
use crate::fact::{Fact, Int, product};
use crate::ir::Attribute;

pub(super) const OPS: &[Op] = &[
    op("Resize Upsample", resize),
    op("GridSample", grid_sample),
    op("AffineGrid", affine_grid),
    op("RoiAlign", |node| {
        pool_regions(
            node,
            [
                node.int("output_height").unwrap_or(1),
                node.int("output_width").unwrap_or(1),
            ]
            .into(),
        )
    }),
    op("MaxRoiPool", |node| {
        pool_regions(node, node.required_ints("pooled_shape")?)
    }),
    op("NonMaxSuppression", non_max_suppression),
    op("ImageDecoder", |_| {
        Err(Fault::Unknown(
            "the size of an image depends on the data".to_owned(),
        ))
    }),
];

fn resize(node: &Context<'_>) -> Outputs {
    let mut result = node.input(0)?.like();
    let axes = axes_or_all(node.ints("axes"), &result)?;
    let dims: Vec<Int> = axes.iter().map(|&axis| result.shape[axis]).collect();
    let has_sizes = node.optional(3).is_some_and(|sizes| sizes.count() > 0);
    let sizes = if has_sizes {
        to_sizes(node, &dims)?
    } else {
        by_scales(node, &dims)?
    };
    for (axis, size) in axes.into_iter().zip(sizes) {
        result.shape[axis] = size;
    }
    Ok(vec![result])
}

/// In single precision, as onnxruntime does: `10 * 0.7` is then 7, not 6.
fn by_scales(node: &Context<'_>, dims: &[Int]) -> Result<Vec<Int>, Fault> {
    let scales: Vec<f32> = match node.attribute("scales") {
        Some(Attribute::Floats(scales)) => scales.to_vec(),
        _ => {
            let position = if node.node.is("Upsample") || node.opset() < 11 {
                1
            } else {
                2
            };
            node.numbers(position)?
                .iter()
                .map(|scale| scale.float() as f32)
                .collect()
        }
    };
    ensure!(
        scales.len() == dims.len(),
        "the scales {scales:?} are not one for each of {} axes",
        dims.len()
    );
    ensure!(
        scales.iter().all(|&scale| scale > 0.0),
        "the scales {scales:?} are not all positive"
    );
    Ok(dims
        .iter()
        .zip(scales)
        .map(|(&dim, scale)| {
            if scale == 1.0 {
                dim
            } else {
                (dim as f32 * scale) as Int
            }
        })
        .collect())
}

fn to_sizes(node: &Context<'_>, dims: &[Int]) -> Result<Vec<Int>, Fault> {
    let sizes = node.values(3)?;
    ensure!(
        sizes.len() == dims.len(),
        "the sizes {sizes:?} are not one for each of {} axes",
        dims.len()
    );
    let ratios = sizes
        .iter()
        .zip(dims)
        .map(|(&size, &dim)| size as f32 / dim as f32);
    let scale = match node.text("keep_aspect_ratio_policy") {
        "not_larger" => ratios.fold(f32::INFINITY, f32::min),
        "not_smaller" => ratios.fold(0.0, f32::max),
        _ => return Ok(sizes),
    };
    Ok(dims
        .iter()
        .map(|&dim| (dim as f32 * scale).round() as Int)
        .collect())
}

pub(super) fn grid_sample(node: &Context<'_>) -> Outputs {
    let x = node.ranked(0, 3)?;
    let grid = node.ranked(1, 3)?;
    ensure!(
        x.rank() == grid.rank(),
        "the input and the grid differ in rank"
    );
    Ok(vec![
        x.resized(
            x.shape[..2]
                .iter()
                .chain(&grid.shape[1..grid.rank() - 1])
                .copied(),
        ),
    ])
}

fn affine_grid(node: &Context<'_>) -> Outputs {
    let size = node.values(1)?;
    ensure!(
        matches!(size.len(), 4 | 5),
        "the size {size:?} is not of rank 4 or 5"
    );
    let coordinates = size.len() as Int - 2;
    Ok(vec![
        node.input(0)?.resized(
            [size[0]]
                .iter()
                .chain(&size[2..])
                .chain(&[coordinates])
                .copied(),
        ),
    ])
}

fn pool_regions(node: &Context<'_>, size: Vec<Int>) -> Outputs {
    let [_, channels, _, _] = node.dims(0)?;
    let [regions, _] = node.dims(1)?;
    Ok(vec![
        node.input(0)?
            .resized([regions, channels].into_iter().chain(size)),
    ])
}

fn non_max_suppression(node: &Context<'_>) -> Outputs {
    let [batch, classes, boxes] = node.dims(1)?;
    let per_class = node
        .optional_scalar(2)
        .map_or(boxes, |limit| limit.unwrap_or(0).clamp(0, boxes));
    Ok(vec![
        Fact::new(DType::Int64, [product(&[batch, classes, per_class]), 3]).open_along(0),
    ])
}
