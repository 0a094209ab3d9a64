//! Concat, Split and Slice, and where their pieces lie in the whole.

use super::context::{axes_in, ceil_div, divide, missing};
use super::{Context, Fault, Op, Outputs, axis_in, ensure, op};
use crate::fact::{Fact, Int, product};

pub(super) const OPS: &[Op] = &[
    op("Concat", concat)
        .view_if(|node| node.node.inputs.len() == 1)
        .parts(concat_offsets),
    op("Split", split)
        .view_if(|node| node.node.outputs.len() == 1)
        .slices(split_offsets),
    op("Slice", slice)
        .view_if(|node| slice_offset(node).is_some())
        .slices(slice_offset)
        .remark(backward_remark),
];

/// Joins at least one part along `axis`.
pub(super) fn concatenate(parts: &[&Fact], axis: Int) -> Result<Fact, Fault> {
    // Runtimes pass over empty parts, whatever their other dimensions, and exporters rely on it.
    let model = parts
        .iter()
        .find(|part| part.count() > 0)
        .unwrap_or(&parts[0]);
    let axis = axis_in(axis, model.rank())?;
    let mut whole = model.like();
    whole.shape[axis] = 0;
    let mut placed = Vec::with_capacity(parts.len());
    for &part in parts {
        let agrees = part.rank() == model.rank()
            && (0..model.rank())
                .all(|other| other == axis || part.shape[other] == model.shape[other]);
        ensure!(
            agrees || part.count() == 0,
            "{model} and {part} differ outside axis {axis}"
        );
        if agrees {
            placed.push((whole.shape[axis], part));
            whole.shape[axis] += part.shape[axis];
        }
    }
    Ok(whole.filled_at(|index| {
        let (start, part) = placed[placed.partition_point(|&(start, _)| start <= index[axis]) - 1];
        part.at(shifted(index, axis, -start))
    }))
}

fn shifted(index: &[Int], axis: usize, by: Int) -> impl Iterator<Item = Int> {
    index
        .iter()
        .enumerate()
        .map(move |(own, &coordinate)| coordinate + if own == axis { by } else { 0 })
}

fn concat_axis(node: &Context<'_>) -> Result<Int, Fault> {
    node.int("axis")
        .or((node.opset() < 4).then_some(1))
        .ok_or_else(|| missing("axis"))
}

fn concat(node: &Context<'_>) -> Outputs {
    Ok(vec![concatenate(&node.inputs()?, concat_axis(node)?)?])
}

/// Pieces along an axis are contiguous when nothing varies before it.
fn back_to_back(whole: &Fact, axis: usize, counts: impl Iterator<Item = Int>) -> Option<Vec<Int>> {
    let starts = counts.scan(0, |next, count| {
        Some(std::mem::replace(next, *next + count))
    });
    (product(&whole.shape[..axis]) == 1).then(|| starts.collect())
}

fn concat_offsets(node: &Context<'_>) -> Option<Vec<Int>> {
    let whole = node.facts[node.node.output(0)?.index()].as_ref()?;
    let axis = axis_in(concat_axis(node).ok()?, whole.rank()).ok()?;
    back_to_back(
        whole,
        axis,
        node.inputs().ok()?.into_iter().map(Fact::count),
    )
}

/// Cuts `x` along `axis` into pieces of these sizes.
pub(super) fn cut(x: &Fact, axis: usize, sizes: &[Int]) -> Outputs {
    let fills = sizes.iter().all(|&size| size >= 0) && sizes.iter().sum::<Int>() == x.shape[axis];
    ensure!(
        fills,
        "the sizes {sizes:?} do not add up to {}",
        x.shape[axis]
    );
    let mut start = 0;
    let piece = |&size: &Int| {
        let mut piece = x.like();
        piece.shape[axis] = size;
        start += size;
        piece.filled_at(|index| x.at(shifted(index, axis, start - size)))
    };
    Ok(sizes.iter().map(piece).collect())
}

fn split(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let axis = node.axis(0, x.rank())?;
    let length = x.shape[axis];
    let pieces = node.node.outputs.len() as Int;
    ensure!(pieces > 0, "it has no output");
    let sizes = match node.list("split", 1)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => sizes,
        None => {
            let size = if node.opset() < 18 {
                divide(length, pieces)?
            } else {
                ceil_div(length, pieces)
            };
            (0..pieces)
                .map(|piece| (length - piece * size).clamp(0, size))
                .collect()
        }
    };
    ensure!(
        sizes.len() as Int == pieces,
        "the sizes {sizes:?} are not one for each of {pieces} outputs"
    );
    cut(x, axis, &sizes)
}

fn split_offsets(node: &Context<'_>) -> Option<Vec<Int>> {
    let x = node.input(0).ok()?;
    back_to_back(
        x,
        node.axis(0, x.rank()).ok()?,
        split(node).ok()?.iter().map(Fact::count),
    )
}

/// onnxruntime reads these ends as "to the end" in either direction. By the standard, a backward slice is empty.
const OPEN_ENDS: [Int; 2] = [i32::MAX as Int, i64::MAX as Int];

fn backward_remark(node: &Context<'_>) -> Option<String> {
    let ends = node.values(2).ok()?;
    let steps = node.values(4).ok()?;
    let (end, _) = ends
        .into_iter()
        .zip(steps)
        .find(|(end, step)| OPEN_ENDS.contains(end) && *step < 0)?;
    let piece = slice(node).ok()?.remove(0);
    (piece.count() > 0).then(|| format!("it runs backward to the end {end}. The standard makes that empty, and onnxruntime makes it {piece}, which is planned"))
}

/// What a Slice takes along one axis.
#[derive(Clone, Copy)]
struct Run {
    start: Int,
    step: Int,
    length: Int,
}

impl Run {
    fn new(dim: Int, start: Int, end: Int, step: Int) -> Run {
        let resolve = |bound: Int| if bound < 0 { bound + dim } else { bound };
        let (start, span) = if step > 0 {
            let start = resolve(start).clamp(0, dim);
            (start, resolve(end).clamp(0, dim) - start)
        } else {
            let start = resolve(start).max(0).min(dim - 1);
            let end = if OPEN_ENDS.contains(&end) {
                -1
            } else {
                resolve(end).clamp(-1, dim - 1)
            };
            (start, start - end)
        };
        Run {
            start,
            step,
            length: ceil_div(span, step.abs()).max(0),
        }
    }
}

fn runs(node: &Context<'_>) -> Result<Vec<Run>, Fault> {
    let x = node.input(0)?;
    let starts = node.required_list("starts", 1)?;
    let ends = node.required_list("ends", 2)?;
    let axes = node
        .list("axes", 3)?
        .unwrap_or_else(|| (0..starts.len() as Int).collect());
    let steps = node
        .optional_values(4)?
        .unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "its lists differ in length"
    );
    ensure!(!steps.contains(&0), "a step is zero");
    let mut runs: Vec<Run> = x
        .shape
        .iter()
        .map(|&length| Run {
            start: 0,
            step: 1,
            length,
        })
        .collect();
    for (at, axis) in axes_in(&axes, x.rank())?.into_iter().enumerate() {
        runs[axis] = Run::new(x.shape[axis], starts[at], ends[at], steps[at]);
    }
    Ok(runs)
}

fn slice(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let runs = runs(node)?;
    let piece = x.resized(runs.iter().map(|run| run.length));
    let ramp = x
        .ramp
        .and_then(|ramp| ramp.part(x.count(), slice_offset(node)?[0], piece.count()));
    let piece = piece.with_ramp(ramp);
    Ok(vec![piece.filled_at(|index| {
        x.at(index
            .iter()
            .zip(&runs)
            .map(|(at, run)| run.start + at * run.step))
    })])
}

/// A slice is contiguous when it takes single rows, then one unbroken run, then whole axes.
fn slice_offset(node: &Context<'_>) -> Option<Vec<Int>> {
    let x = node.input(0).ok()?;
    let runs = runs(node).ok()?;
    let mut offset = 0;
    let mut stride = 1;
    let mut is_whole = true;
    for (run, &dim) in runs.iter().zip(&x.shape).rev() {
        if run.length == 0 || run.length > 1 && !(is_whole && run.step == 1) {
            return None;
        }
        offset += run.start * stride;
        stride *= dim;
        is_whole &= run.length == dim;
    }
    Some(vec![offset])
}
