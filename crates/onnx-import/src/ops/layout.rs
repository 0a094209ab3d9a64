//! Operators that rearrange, repeat or pad elements.

use super::context::{axes_in, broadcast, divide};
use super::{Context, Fault, Op, Outputs, ensure, like_input, op};
use crate::fact::{Fact, Int, Shape, product};

pub(super) const OPS: &[Op] = &[
    op("Identity", |node| Ok(vec![node.any(0)?.clone()])).view(),
    op("Reshape", reshape).view(),
    op("Flatten", flatten).view(),
    op("Squeeze", squeeze).view(),
    op("Unsqueeze", unsqueeze).view(),
    op("Transpose", transpose).view_if(moves_only_ones),
    op("Expand", expand).view_if(|_| true),
    op("Tile", tile).view_if(|_| true),
    op("Pad", pad)
        .view_if(|node| pads(node).is_ok_and(|pads| pads.iter().all(|&pad| pad == (0, 0)))),
    op("CenterCropPad", center_crop_pad),
    op("DepthToSpace", depth_to_space),
    op("SpaceToDepth", space_to_depth),
    op("ReverseSequence", like_input),
    op("Trilu", like_input).over_first_input(),
];

fn reshape(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let target = node.required_list("shape", 1)?;
    let mut shape = Shape::from_slice(&target);
    let mut open = None;
    for (axis, dim) in shape.iter_mut().enumerate() {
        if *dim == 0 && !node.flag("allowzero", false) {
            ensure!(
                axis < x.rank(),
                "the target {target:?} copies a dimension that the input lacks"
            );
            *dim = x.shape[axis];
        } else if *dim == -1 {
            ensure!(
                open.replace(axis).is_none(),
                "the target {target:?} has more than one -1"
            );
            *dim = 1;
        }
    }
    if let Some(axis) = open {
        ensure!(
            product(&shape) > 0,
            "the -1 in the target {target:?} has no single value"
        );
        shape[axis] = x.count() / product(&shape);
    }
    ensure!(
        product(&shape) == x.count(),
        "{} elements do not fill the target {target:?}",
        x.count()
    );
    Ok(vec![x.reshaped(shape)])
}

fn flatten(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let at_end = node.int("axis").unwrap_or(1) == x.rank() as Int;
    let (outer, inner) = x.shape.split_at(if at_end {
        x.rank()
    } else {
        node.axis(1, x.rank())?
    });
    Ok(vec![x.reshaped([product(outer), product(inner)])])
}

fn squeeze(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let axes = match node.list("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes_in(&axes, x.rank())?,
        None => (0..x.rank()).filter(|&axis| x.shape[axis] == 1).collect(),
    };
    ensure!(
        axes.iter().all(|&axis| x.shape[axis] == 1),
        "the axes {axes:?} are not all of size 1"
    );
    Ok(vec![
        x.reshaped(
            (0..x.rank())
                .filter(|axis| !axes.contains(axis))
                .map(|axis| x.shape[axis]),
        ),
    ])
}

fn unsqueeze(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let axes = node.required_list("axes", 1)?;
    let mut axes = axes_in(&axes, x.rank() + axes.len())?;
    axes.sort_unstable();
    let mut shape = x.shape.clone();
    for axis in axes {
        shape.insert(axis, 1);
    }
    Ok(vec![x.reshaped(shape)])
}

fn permutation(node: &Context<'_>) -> Result<Vec<usize>, Fault> {
    let rank = node.input(0)?.rank();
    let Some(perm) = node.ints("perm") else {
        return Ok((0..rank).rev().collect());
    };
    ensure!(
        perm.len() == rank,
        "the permutation {perm:?} does not have rank {rank}"
    );
    axes_in(&perm, rank)
}

fn transpose(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let perm = permutation(node)?;
    let mut source = x.shape.clone();
    Ok(vec![
        x.resized(perm.iter().map(|&axis| x.shape[axis]))
            .filled_at(|index| {
                for (&axis, &coordinate) in perm.iter().zip(index) {
                    source[axis] = coordinate;
                }
                x.at(source.iter().copied())
            }),
    ])
}

fn moves_only_ones(node: &Context<'_>) -> bool {
    let Ok(x) = node.input(0) else {
        return false;
    };
    let Ok(perm) = permutation(node) else {
        return false;
    };
    perm.iter().filter(|&&axis| x.shape[axis] != 1).is_sorted()
}

fn expand(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    Ok(vec![
        x.resized(broadcast(&x.shape, &node.values(1)?)?)
            .with_ramp(x.ramp)
            .filled_at(|index| x.broadcast_at(index)),
    ])
}

fn tile(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let repeats = node.values(1)?;
    ensure!(
        repeats.len() == x.rank(),
        "the repeats {repeats:?} do not match the rank"
    );
    let tiled = x
        .resized(x.shape.iter().zip(&repeats).map(|(dim, times)| dim * times))
        .with_ramp(x.ramp);
    Ok(vec![tiled.filled_at(|index| {
        x.at(index
            .iter()
            .zip(&x.shape)
            .map(|(coordinate, dim)| coordinate % dim))
    })])
}

/// The listed axes, or all of them.
pub(super) fn axes_or_all(axes: Option<Vec<Int>>, x: &Fact) -> Result<Vec<usize>, Fault> {
    axes.map_or_else(
        || Ok((0..x.rank()).collect()),
        |axes| axes_in(&axes, x.rank()),
    )
}

/// For each axis, what is added before and after.
fn pads(node: &Context<'_>) -> Result<Vec<(Int, Int)>, Fault> {
    let x = node.input(0)?;
    let listed = node.required_list("pads", 1)?;
    let axes = axes_or_all(node.optional_values(3)?, x)?;
    ensure!(
        listed.len() == 2 * axes.len(),
        "the pads {listed:?} are not two for each of {} axes",
        axes.len()
    );
    let mut pads = vec![(0, 0); x.rank()];
    for (at, &axis) in axes.iter().enumerate() {
        pads[axis] = (listed[at], listed[at + axes.len()]);
    }
    Ok(pads)
}

fn pad(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let pads = pads(node)?;
    let is_constant =
        matches!(node.text("mode"), "" | "constant") && node.attribute("value").is_none();
    let filler = node
        .optional(2)
        .cloned()
        .unwrap_or_else(|| Fact::scalar(x.dtype, 0));
    let padded = x.resized(
        x.shape
            .iter()
            .zip(&pads)
            .map(|(dim, (before, after))| before + dim + after),
    );
    Ok(vec![padded.filled_at(|index| {
        x.data.as_ref().filter(|_| is_constant)?;
        x.at(index
            .iter()
            .zip(&pads)
            .map(|(coordinate, (before, _))| coordinate - before))
            .or(filler.element(0))
    })])
}

fn center_crop_pad(node: &Context<'_>) -> Outputs {
    let mut result = node.input(0)?.like();
    let sizes = node.values(1)?;
    let axes = axes_or_all(node.ints("axes"), &result)?;
    ensure!(
        sizes.len() == axes.len(),
        "the sizes {sizes:?} do not match the axes {axes:?}"
    );
    for (axis, size) in axes.into_iter().zip(sizes) {
        result.shape[axis] = size;
    }
    Ok(vec![result])
}

fn depth_to_space(node: &Context<'_>) -> Outputs {
    let [batch, channels, height, width] = node.dims(0)?;
    let block = node.positive("blocksize")?;
    Ok(vec![node.input(0)?.resized([
        batch,
        divide(channels, block * block)?,
        height * block,
        width * block,
    ])])
}

fn space_to_depth(node: &Context<'_>) -> Outputs {
    let [batch, channels, height, width] = node.dims(0)?;
    let block = node.positive("blocksize")?;
    let shape = [
        batch,
        product(&[channels, block, block]),
        divide(height, block)?,
        divide(width, block)?,
    ];
    Ok(vec![node.input(0)?.resized(shape)])
}
