//! Sequences and optionals. A sequence takes the memory of its items, back to back.

use kernel_graph::DType;

use super::context::ceil_div;
use super::slicing::{concatenate, cut};
use super::{Context, Fault, Op, Outputs, axis_in, ensure, op};
use crate::fact::{Extent, Fact, Int, Kind};
use crate::limits::MAX_ITERATIONS;

pub(super) const OPS: &[Op] = &[
    op("SequenceEmpty", |node| {
        sequence(node.dtype_or("dtype", DType::Float32)?, Vec::new())
    }),
    op("SequenceConstruct", |node| {
        sequence(
            node.input(0)?.dtype,
            node.inputs()?.into_iter().cloned().collect(),
        )
    }),
    op("SequenceInsert", insert),
    op("SequenceErase", erase),
    op("SequenceAt", item_at),
    op("SequenceLength", |node| {
        let length = node
            .items(0)
            .map(|items| Fact::scalar(DType::Int64, items.len() as Int));
        Ok(vec![length.unwrap_or(Fact::new(DType::Int64, []))])
    }),
    op("SplitToSequence", split),
    op("ConcatFromSequence", concat),
    op("Optional", optional).view(),
    op("OptionalGetElement", |node| Ok(vec![node.any(0)?.clone()])).view(),
    op("OptionalHasElement", |node| {
        let present = node
            .optional(0)
            .is_some_and(|optional| optional.kind != Kind::Absent);
        Ok(vec![Fact::scalar(DType::Bool, present.into())])
    }),
];

fn optional(node: &Context<'_>) -> Outputs {
    let absent = || Fact {
        kind: Kind::Absent,
        ..Fact::new(DType::UInt8, [0])
    };
    Ok(vec![node.optional(0).cloned().unwrap_or_else(absent)])
}

fn check_length(length: Int) -> Result<(), Fault> {
    if length <= MAX_ITERATIONS {
        return Ok(());
    }
    Err(Fault::Unknown(format!(
        "sequences of more than {MAX_ITERATIONS} tensors are not followed"
    )))
}

fn sequence(dtype: DType, items: Vec<Fact>) -> Outputs {
    check_length(items.len() as Int)?;
    Ok(vec![Fact::sequence(dtype, items)])
}

fn insert(node: &Context<'_>) -> Outputs {
    let mut items = node.items(0)?.to_vec();
    let item = node.input(1)?;
    let position = node
        .optional_scalar(2)?
        .filter(|&position| position != items.len() as Int);
    items.insert(
        position.map_or(Ok(items.len()), |position| axis_in(position, items.len()))?,
        item.clone(),
    );
    sequence(item.dtype, items)
}

fn erase(node: &Context<'_>) -> Outputs {
    let mut items = node.items(0)?.to_vec();
    items.remove(axis_in(
        node.optional_scalar(1)?.unwrap_or(-1),
        items.len(),
    )?);
    sequence(node.any(0)?.dtype, items)
}

fn item_at(node: &Context<'_>) -> Outputs {
    let items = node.items(0)?;
    ensure!(!items.is_empty(), "the sequence is empty");
    let is_exact = node.any(0)?.extent == Extent::Exact;
    if let Some(position) = node.input(1)?.certain().filter(|_| is_exact) {
        return Ok(vec![items[axis_in(position.int(), items.len())?].clone()]);
    }
    let any = items[1..]
        .iter()
        .try_fold(items[0].clone(), |joined, item| joined.join(item));
    Ok(vec![any.ok_or(Fault::NeedsValue(1))?])
}

fn split(node: &Context<'_>) -> Outputs {
    let x = node.input(0)?;
    let axis = node.axis(0, x.rank())?;
    let length = x.shape[axis];
    let sizes = if node.optional(1).is_some_and(|sizes| sizes.rank() > 0) {
        node.values(1)?
    } else {
        let size = node.optional_scalar(1)?.unwrap_or(1);
        ensure!(size > 0, "the size of a piece must be positive");
        check_length(ceil_div(length, size))?;
        (0..ceil_div(length, size))
            .map(|piece| size.min(length - piece * size))
            .collect()
    };
    let mut pieces = cut(x, axis, &sizes)?;
    if node.optional(1).is_none() && !node.flag("keepdims", true) {
        for piece in &mut pieces {
            piece.shape.remove(axis);
        }
    }
    sequence(x.dtype, pieces)
}

fn concat(node: &Context<'_>) -> Outputs {
    let mut items = node.items(0)?.to_vec();
    let axis = node.int("axis").unwrap_or(0);
    ensure!(!items.is_empty(), "the sequence is empty");
    if node.flag("new_axis", false) {
        for item in &mut items {
            item.shape.insert(axis_in(axis, item.rank() + 1)?, 1);
        }
    }
    Ok(vec![concatenate(&items.iter().collect::<Vec<_>>(), axis)?])
}
