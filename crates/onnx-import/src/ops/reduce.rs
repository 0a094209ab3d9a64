//! Reductions and running totals.

use std::cmp::Ordering;

use kernel_graph::DType;

use super::context::axes_in;
use super::{Context, Fault, Op, Outputs, axis_in, like_input, op};
use crate::fact::{Fact, Int, Number, product};

pub(super) const OPS: &[Op] = &[
    op("ReduceLogSum ReduceLogSumExp", |node| {
        Ok(vec![reduced(node, &axes(node)?)?])
    }),
    op("ReduceSum", |node| reduce(node, sum)),
    op("ReduceProd", |node| {
        reduce(node, |values, dtype| {
            total(values, dtype, 1, Int::checked_mul, |a, b| a * b)
        })
    }),
    op("ReduceMean", |node| reduce(node, mean)),
    op("ReduceL1", |node| {
        reduce(node, |values, dtype| {
            sum(&mapped(values, dtype, Int::abs, f64::abs)?, dtype)
        })
    }),
    op("ReduceSumSquare", |node| reduce(node, sum_of_squares)),
    op("ReduceL2", |node| {
        reduce(node, |values, dtype| {
            Some(Number::Float(sum_of_squares(values, dtype)?.float().sqrt()))
        })
    }),
    op("ReduceMax", |node| {
        reduce(node, |values, _| {
            Some(values[extreme(values, Ordering::is_gt)?])
        })
    }),
    op("ReduceMin", |node| {
        reduce(node, |values, _| {
            Some(values[extreme(values, Ordering::is_lt)?])
        })
    }),
    op("ArgMax", |node| {
        position(node, Ordering::is_gt, Ordering::is_ge)
    }),
    op("ArgMin", |node| {
        position(node, Ordering::is_lt, Ordering::is_le)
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

/// The elements of `x` that go into each element of its reduction, both in row-major order.
fn groups(x: &Fact, axes: &[usize]) -> Option<Vec<Vec<Number>>> {
    let data = x.data.as_ref().filter(|data| !data.is_empty())?;
    let kept = |axis: &usize| !axes.contains(axis);
    let count: Int = (0..x.rank())
        .filter(kept)
        .map(|axis| x.shape[axis])
        .product();
    let mut groups = vec![Vec::new(); count as usize];
    for (mut rest, &value) in data.iter().enumerate() {
        let mut group = 0;
        let mut stride = 1;
        for axis in (0..x.rank()).rev() {
            let length = x.shape[axis] as usize;
            if kept(&axis) {
                group += rest % length * stride;
                stride *= length;
            }
            rest /= length;
        }
        groups[group].push(value);
    }
    Some(groups)
}

fn reduce(node: &Context<'_>, evaluate: fn(&[Number], DType) -> Option<Number>) -> Outputs {
    let x = node.input(0)?;
    let axes = axes(node)?;
    let groups = groups(x, &axes);
    Ok(vec![reduced(node, &axes)?.filled(|at| match &groups {
        Some(groups) => evaluate(&groups[at], x.dtype),
        None if x.count() == 0 => evaluate(&[], x.dtype),
        None => None,
    })])
}

/// ArgMax or ArgMin. `beats_or_ties` picks the last of equal values.
fn position(
    node: &Context<'_>,
    beats: fn(Ordering) -> bool,
    beats_or_ties: fn(Ordering) -> bool,
) -> Outputs {
    let x = node.input(0)?;
    let axes = [node.axis(0, x.rank())?];
    let wins = if node.flag("select_last_index", false) {
        beats_or_ties
    } else {
        beats
    };
    let groups = groups(x, &axes);
    let positions = reduced(node, &axes)?.retyped(DType::Int64);
    Ok(vec![positions.filled(|at| {
        Number::from_int(extreme(&groups.as_ref()?[at], wins)? as Int)
    })])
}

/// The position of the value that `wins`; `None` if there are none, or one is NaN.
fn extreme(values: &[Number], wins: fn(Ordering) -> bool) -> Option<usize> {
    let mut best = None;
    for (at, value) in values.iter().enumerate() {
        let leader = *best.get_or_insert(at);
        if wins(value.partial_cmp(&values[leader])?) {
            best = Some(at);
        }
    }
    best
}

/// Runtimes combine floats in different orders, so a total that depends on the order is left unknown.
fn total(
    values: &[Number],
    dtype: DType,
    of_none: Int,
    on_int: fn(Int, Int) -> Option<Int>,
    on_float: fn(f64, f64) -> f64,
) -> Option<Number> {
    if !dtype.is_float() {
        let total = values
            .iter()
            .try_fold(of_none, |total, next| on_int(total, next.int()));
        return Number::from_int(total?);
    }
    let start = Number::Float(of_none as f64);
    let exact = |total: Number, next: &Number| Number::Float(on_float(total.float(), next.float()));
    let rounded = |total, next| exact(total, next).convert(dtype);
    let forward = values.iter().try_fold(start, rounded);
    let backward = values.iter().try_rfold(start, rounded);
    let rounded_once = values.iter().fold(start, exact).convert(dtype);
    forward.filter(|_| forward == backward && forward == rounded_once)
}

fn sum(values: &[Number], dtype: DType) -> Option<Number> {
    total(values, dtype, 0, Int::checked_add, |a, b| a + b)
}

fn mean(values: &[Number], dtype: DType) -> Option<Number> {
    let count = Some(values.len()).filter(|&count| count > 0)?;
    Some(match sum(values, dtype)? {
        Number::Int(sum) => Number::Int(sum / count as i64),
        Number::Float(sum) => Number::Float(sum / count as f64),
    })
}

fn sum_of_squares(values: &[Number], dtype: DType) -> Option<Number> {
    sum(&mapped(values, dtype, |x| x * x, |x| x * x)?, dtype)
}

fn mapped(
    values: &[Number],
    dtype: DType,
    on_int: fn(Int) -> Int,
    on_float: fn(f64) -> f64,
) -> Option<Vec<Number>> {
    let map = |value: &Number| match *value {
        Number::Int(value) => Number::from_int(on_int(value.into())),
        Number::Float(value) => Number::Float(on_float(value)).convert(dtype),
    };
    values.iter().map(map).collect()
}

/// Every runtime adds along the axis in turn, so floats are followed too.
fn cumulative_sum(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let totals = running_totals(node, x);
    Ok(vec![x.like().filled(|at| Some(totals.as_ref()?[at]))])
}

fn running_totals(node: &Context<'_>, x: &Fact) -> Option<Vec<Number>> {
    let data = x.data.as_ref().filter(|data| !data.is_empty())?;
    let axis = axis_in(node.scalar(1).ok()?, x.rank()).ok()?;
    let length = x.shape[axis] as usize;
    let stride = product(&x.shape[axis + 1..]) as usize;
    let is_exclusive = node.flag("exclusive", false);
    let is_reverse = node.flag("reverse", false);
    let mut totals = data.to_vec();
    for first in (0..data.len()).filter(|at| (at / stride).is_multiple_of(length)) {
        let mut before = sum(&[], x.dtype)?;
        for step in 0..length {
            let at = first + stride * if is_reverse { length - 1 - step } else { step };
            let after = sum(&[before, data[at]], x.dtype)?;
            totals[at] = if is_exclusive { before } else { after };
            before = after;
        }
    }
    Some(totals)
}
