//! Gathering, scattering and selecting, including the operators whose result the data decides.

use kernel_graph::DType;

use super::{Context, Fault, Op, Outputs, ensure, like_input, op};
use crate::fact::ramp::Ramp;
use crate::fact::{Extent, Fact, Int, Number, Shape, product};

pub(super) const OPS: &[Op] = &[
    op("Gather", gather),
    op("GatherElements", gather_elements),
    op("GatherND", gather_nd),
    op("Scatter ScatterElements ScatterND", scatter).over_first_input(),
    op("TensorScatter", like_input)
        .over_first_input()
        .caches(&[(0, 0)]),
    op("TopK", top_k),
    op("NonZero", non_zero),
    op("Compress", compress),
    op("Unique", unique),
];

/// An index that may count from the end.
fn wrapped(index: Number, dim: Int) -> Int {
    index.int() + if index.int() < 0 { dim } else { 0 }
}

pub(super) fn gathered_shape(x: &Fact, indices: &Fact, axis: usize) -> Shape {
    x.shape[..axis]
        .iter()
        .chain(&indices.shape)
        .chain(&x.shape[axis + 1..])
        .copied()
        .collect()
}

/// Refuses the indices that are known, and outside a dimension in every run.
fn check_indices(indices: &Fact, dim: Int) -> Result<(), Fault> {
    let listed = indices
        .data
        .iter()
        .flat_map(|data| data.iter())
        .map(|index| index.int());
    let known = indices.ramp.into_iter().flat_map(Ramp::ends).chain(listed);
    for index in known.filter(|_| indices.extent == Extent::Exact) {
        ensure!(
            (-dim..dim).contains(&index),
            "index {index} is outside a dimension of {dim}"
        );
    }
    Ok(())
}

fn gather(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let indices = node.input(1)?;
    let axis = node.axis(0, x.rank())?;
    let dim = x.shape[axis];
    check_indices(indices, dim)?;
    Ok(vec![x.resized(gathered_shape(x, indices, axis)).filled_at(
        |index| {
            let (before, rest) = index.split_at(axis);
            let (own, after) = rest.split_at(indices.rank());
            let chosen = wrapped(indices.at(own.iter().copied())?, dim);
            x.at(before.iter().chain(&[chosen]).chain(after).copied())
        },
    )])
}

fn gather_elements(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let indices = node.input(1)?;
    let axis = node.axis(0, x.rank())?;
    ensure!(
        x.rank() == indices.rank(),
        "the data and the indices differ in rank"
    );
    check_indices(indices, x.shape[axis])?;
    Ok(vec![indices.retyped(x.dtype).filled_at(|index| {
        let mut source = Shape::from_slice(index);
        source[axis] = wrapped(indices.at(index.iter().copied())?, x.shape[axis]);
        x.at(source)
    })])
}

fn gather_nd(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let indices = node.ranked(1, 1)?;
    let outer = &indices.shape[..indices.rank() - 1];
    let depth = indices.shape[indices.rank() - 1];
    let batch = node.int("batch_dims").unwrap_or(0);
    ensure!(
        batch >= 0 && batch + depth <= x.rank() as Int,
        "the indices reach past the data's rank"
    );
    Ok(vec![
        x.resized(
            outer
                .iter()
                .chain(&x.shape[(batch + depth) as usize..])
                .copied(),
        ),
    ])
}

/// Exporters edit shapes by scattering, so it is evaluated on vectors, where all three operators agree.
fn scatter(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let indices = node.input(1)?;
    let updates = node.input(2)?;
    let is_plain = x.rank() == 1
        && indices.count() == updates.count()
        && matches!(node.text("reduction"), "" | "none");
    Ok(vec![x.like().filled(|at| {
        let indices = indices.data.as_ref().filter(|_| is_plain)?;
        let update = indices
            .iter()
            .rposition(|&index| wrapped(index, x.count()) == at as Int);
        update.map_or(x.element(at), |update| updates.element(update))
    })])
}

fn top_k(node: &Context<'_>) -> Outputs {
    let mut values = node.input(0)?.like();
    let axis = node.axis(-1, values.rank())?;
    match node.int("k").map_or_else(|| node.scalar(1), Ok) {
        Ok(k) => {
            ensure!(
                k <= values.shape[axis],
                "k is {k}, but the axis has {}",
                values.shape[axis]
            );
            values.shape[axis] = k;
        }
        Err(Fault::NeedsValue(_)) => values = values.open_along(axis),
        Err(fault) => return Err(fault),
    }
    Ok(vec![
        values.clone(),
        Fact {
            dtype: DType::Int64,
            ..values
        },
    ])
}

fn non_zero(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let rows = x.rank() as Int;
    let Ok(elements) = node.numbers(0) else {
        return Ok(vec![
            Fact::new(DType::Int64, [rows, x.count()]).open_along(1),
        ]);
    };
    let found: Vec<Int> = (0..)
        .zip(elements)
        .filter(|(_, value)| value.is_true())
        .map(|(at, _)| at)
        .collect();
    Ok(vec![
        Fact::new(DType::Int64, [rows, found.len() as Int]).filled_at(|index| {
            let (dim, inner) = x.shape[index[0] as usize..].split_first()?;
            Number::from_int(found[index[1] as usize] / product(inner) % dim)
        }),
    ])
}

/// The input as Compress and Unique see it, flattened unless there is an axis; and that axis.
fn along_axis(node: &Context<'_>) -> Result<(Fact, usize), Fault> {
    let x = node.input(0)?;
    match node.int("axis") {
        Some(_) => Ok((x.like(), node.axis(0, x.rank())?)),
        None => Ok((x.resized([x.count()]), 0)),
    }
}

fn compress(node: &Context<'_>) -> Outputs {
    let (mut result, axis) = along_axis(node)?;
    let length = result.shape[axis].min(node.input(1)?.count());
    let kept = match node.numbers(1) {
        Ok(condition) => condition
            .iter()
            .take(length as usize)
            .filter(|keep| keep.is_true())
            .count() as Int,
        Err(_) => {
            result = result.open_along(axis);
            length
        }
    };
    result.shape[axis] = kept;
    Ok(vec![result])
}

fn unique(node: &Context<'_>) -> Outputs {
    let (values, axis) = along_axis(node)?;
    let inverse = Fact::new(DType::Int64, [values.shape[axis]]);
    let per_value = inverse.clone().open_along(0);
    Ok(vec![
        values.open_along(axis),
        per_value.clone(),
        inverse,
        per_value,
    ])
}
