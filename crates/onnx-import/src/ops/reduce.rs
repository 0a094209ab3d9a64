//! Reductions and running totals.

use kernel_graph::DType;

use super::context::axes_in;
use super::{Context, Fault, Op, Outputs, like_input, op};
use crate::fact::{Fact, Int, Number};

pub(super) const OPS: &[Op] = &[
    op(
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceSumSquare",
        |node| Ok(vec![reduced(node, &axes(node)?)?]),
    ),
    op("ReduceSum", |node| {
        reduce_integers(node, Some(0), Int::checked_add)
    }),
    op("ReduceProd", |node| {
        reduce_integers(node, Some(1), Int::checked_mul)
    }),
    op("ReduceMax", |node| {
        reduce_integers(node, None, |a, b| Some(a.max(b)))
    }),
    op("ReduceMin", |node| {
        reduce_integers(node, None, |a, b| Some(a.min(b)))
    }),
    op("ArgMax ArgMin", |node| {
        let axis = node.axis(0, node.input(0)?.rank())?;
        Ok(vec![reduced(node, &[axis])?.retyped(DType::Int64)])
    }),
    op("CumSum", cumulative_sum),
    op("CumProd LogCumSumExp", like_input),
];

fn axes(node: &Context<'_>) -> Result<Vec<usize>, Fault> {
    let rank = node.input(0)?.rank();
    match node.list("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes_in(&axes, rank),
        None if node.flag("noop_with_empty_axes", false) => Ok(Vec::new()),
        None => Ok((0..rank).collect()),
    }
}

fn reduced(node: &Context<'_>, axes: &[usize]) -> Result<Fact, Fault> {
    let x = node.input(0)?;
    let kept = node.flag("keepdims", true).then_some(1);
    Ok(x.resized((0..x.rank()).filter_map(|axis| {
        if axes.contains(&axis) {
            kept
        } else {
            Some(x.shape[axis])
        }
    })))
}

/// Evaluates the reductions of a shape to one number. Float sums depend on their order, so are left alone.
fn reduce_integers(
    node: &Context<'_>,
    of_none: Option<Int>,
    step: fn(Int, Int) -> Option<Int>,
) -> Outputs {
    let (x, result) = (node.input(0)?, reduced(node, &axes(node)?)?);
    let is_total = result.count() == 1 && !x.dtype.is_float();
    Ok(vec![result.filled(|_| {
        let Some((first, rest)) = x.data.as_ref().filter(|_| is_total)?.split_first() else {
            return Number::from_int(of_none?);
        };
        Number::from_int(
            rest.iter()
                .try_fold(first.int(), |total, next| step(total, next.int()))?,
        )
    })])
}

fn cumulative_sum(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let is_plain = x.rank() == 1
        && !x.dtype.is_float()
        && !node.flag("exclusive", false)
        && !node.flag("reverse", false);
    let mut total = 0;
    Ok(vec![x.like().filled(|at| {
        total += x.element(at).filter(|_| is_plain)?.int();
        Number::from_int(total)
    })])
}
