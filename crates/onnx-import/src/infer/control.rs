//! The operators with bodies. If and Loop have modules of their own.

use super::bodies::body;
use super::loops;
use super::{BodyRule, Inference, Outcome};
use crate::fact::{Extent, Fact, Int};
use crate::ir::Node;
use crate::ops::{Fault, axis_in, ensure};

pub(super) fn rule(node: &Node) -> Option<BodyRule> {
    match &*node.op_type {
        _ if !node.domain.is_empty() => None,
        "If" => Some(|inference, node| inference.branch(node)),
        "Loop" => Some(loops::infer),
        "Scan" => Some(scan),
        "SequenceMap" => Some(sequence_map),
        _ => None,
    }
}

fn scan(inference: &mut Inference<'_>, node: &Node) -> Outcome {
    let context = inference.context(node);
    // In opset 8 the first input gives lengths, and every other operand has a batch axis.
    let is_batched = node.opset < 9;
    let inputs =
        (usize::from(is_batched)..node.inputs.len()).map(|position| context.input(position));
    let mut inputs: Vec<Fact> = inputs
        .map(|input| input.map(Fact::without_data))
        .collect::<Result<_, _>>()?;
    let scanned = context.positive("num_scan_inputs")?;
    ensure!(
        scanned <= inputs.len() as Int,
        "it has fewer than {scanned} inputs"
    );
    let states = inputs.len() - scanned as usize;
    let axes = |name| {
        context
            .ints(name)
            .unwrap_or_default()
            .into_iter()
            .chain(std::iter::repeat(0))
    };
    let input_axes = axes("scan_input_axes");
    let output_axes = axes("scan_output_axes");

    let batch = if is_batched {
        Some(remove_axes(&mut inputs, std::iter::repeat(0))?)
    } else {
        None
    };
    let length = remove_axes(&mut inputs[states..], input_axes)?;
    let initial = inputs[..states].to_vec();
    let outputs = inference.run(body(node, "body")?, inputs)?;
    let mut outputs: Vec<Fact> = outputs
        .iter()
        .map(|output| output.like().with_extent(output.extent))
        .collect();
    for (before, after) in initial.iter().zip(&outputs) {
        ensure!(
            before.same_layout(after),
            "a state changes from {before} to {after}"
        );
    }
    for (output, axis) in outputs.iter_mut().skip(states).zip(output_axes) {
        output
            .shape
            .insert(axis_in(axis, output.rank() + 1)?, length);
    }
    for output in &mut outputs {
        output.shape.insert_many(0, batch);
    }
    Ok(outputs)
}

/// Removes one axis from each tensor, and returns their common length.
fn remove_axes(tensors: &mut [Fact], axes: impl Iterator<Item = Int>) -> Result<Int, Fault> {
    let mut common = None;
    for (tensor, axis) in tensors.iter_mut().zip(axes) {
        let length = tensor.shape.remove(axis_in(axis, tensor.rank())?);
        let first = *common.get_or_insert(length);
        ensure!(
            length == first,
            "it scans over lengths of both {first} and {length}"
        );
    }
    Ok(common.unwrap_or(0))
}

fn sequence_map(inference: &mut Inference<'_>, node: &Node) -> Outcome {
    let body = body(node, "body")?;
    let length = inference.context(node).items(0)?.len();
    let dtype = inference.context(node).any(0)?.dtype;
    let mut results = vec![Vec::new(); body.outputs.len()];
    for at in 0..length {
        let context = inference.context(node);
        let argument = |position| match context.items(position) {
            Ok(items) => items
                .get(at)
                .ok_or_else(|| Fault::Clash("its sequences differ in length".to_owned())),
            Err(_) => context.any(position),
        };
        let inputs = (0..node.inputs.len())
            .map(|position| argument(position).cloned())
            .collect::<Result<_, _>>()?;
        for (items, item) in results.iter_mut().zip(inference.run(body, inputs)?) {
            items.push(item);
        }
    }
    let sequence = |items: Vec<Fact>| {
        let extent = items
            .iter()
            .map(|item| item.extent)
            .max()
            .unwrap_or(Extent::Exact);
        Fact::sequence(items.first().map_or(dtype, |item| item.dtype), items).with_extent(extent)
    };
    Ok(results.into_iter().map(sequence).collect())
}
