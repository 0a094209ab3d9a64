//! Matrix products, and the quantisation around them.

use std::collections::BTreeMap;

use kernel_graph::DType;

use super::context::{broadcast, ceil_div};
use super::{Context, Fault, Op, Outputs, ensure, op};
use crate::fact::{Fact, Int, Shape};

pub(super) const OPS: &[Op] = &[
    op("MatMul", |node| matmul(node, 1, node.input(0)?.dtype)),
    op("MatMulInteger", |node| matmul(node, 1, DType::Int32)),
    op("QLinearMatMul", |node| {
        matmul(node, 3, node.input(7)?.dtype)
    }),
    op("Gemm", gemm),
    op("GroupedMatMul", grouped_matmul),
    op("Einsum", einsum),
    op("Det", |node| {
        let x = node.ranked(0, 2)?;
        Ok(vec![x.resized(x.shape[..x.rank() - 2].iter().copied())])
    }),
    op("QuantizeLinear", quantize),
    op("DequantizeLinear", dequantize),
    op("DynamicQuantizeLinear", |node| {
        Ok(vec![
            node.input(0)?.retyped(DType::UInt8),
            Fact::new(DType::Float32, []),
            Fact::new(DType::UInt8, []),
        ])
    }),
    op("DequantizePacked", |node| {
        Ok(vec![Fact::new(
            node.dtype_or("output_dtype", DType::Float32)?,
            node.required_ints("shape")?,
        )])
    }),
    op("Pack", pack),
    op("Unpack", unpack),
];

/// NumPy's `matmul`.
fn product_shape(left: &[Int], right: &[Int]) -> Result<Shape, Fault> {
    let (left_batch, rows, inner) = match left {
        [batch @ .., rows, inner] => (batch, Some(*rows), *inner),
        [inner] => (&[][..], None, *inner),
        [] => return Err(Fault::Clash("the left operand is a scalar".to_owned())),
    };
    let (right_batch, depth, columns) = match right {
        [batch @ .., depth, columns] => (batch, *depth, Some(*columns)),
        [depth] => (&[][..], *depth, None),
        [] => return Err(Fault::Clash("the right operand is a scalar".to_owned())),
    };
    ensure!(
        inner == depth,
        "the inner dimensions are {inner} and {depth}"
    );
    Ok(broadcast(left_batch, right_batch)?
        .into_iter()
        .chain(rows)
        .chain(columns)
        .collect())
}

/// The product of the first input and the one at `right`.
pub(super) fn matmul(node: &Context<'_>, right: usize, dtype: DType) -> Outputs {
    Ok(vec![Fact::new(
        dtype,
        product_shape(&node.input(0)?.shape, &node.input(right)?.shape)?,
    )])
}

/// The shape of that product under `transA` and `transB`, and onnxruntime's `transBatch` pair.
pub(super) fn transposed_product(node: &Context<'_>, right: usize) -> Result<Shape, Fault> {
    let operand = |position, batch_flag, flag| -> Result<Shape, Fault> {
        let mut shape = node.input(position)?.shape.clone();
        let rank = shape.len();
        if rank > 2 && node.flag(batch_flag, false) {
            shape[..rank - 1].rotate_left(1);
        }
        if rank >= 2 && node.flag(flag, false) {
            shape.swap(rank - 2, rank - 1);
        }
        Ok(shape)
    };
    product_shape(
        &operand(0, "transBatchA", "transA")?,
        &operand(right, "transBatchB", "transB")?,
    )
}

pub(super) fn gemm(node: &Context<'_>) -> Outputs {
    Ok(vec![node.input(0)?.resized(transposed_product(node, 1)?)])
}

fn grouped_matmul(node: &Context<'_>) -> Outputs {
    let [tokens, inner] = node.dims(0)?;
    let [_, rows, columns] = node.dims(1)?;
    let [_, selections] = node.dims(2)?;
    let (depth, width) = if node.flag("transB", false) {
        (columns, rows)
    } else {
        (rows, columns)
    };
    ensure!(
        inner == depth,
        "the inner dimensions are {inner} and {depth}"
    );
    Ok(vec![node.input(0)?.resized([tokens, selections, width])])
}

fn einsum(node: &Context<'_>) -> Outputs {
    let equation = node.text("equation").replace(' ', "");
    let (terms, result) = equation
        .split_once("->")
        .map_or((&*equation, None), |(terms, result)| (terms, Some(result)));
    let inputs = node.inputs()?;
    ensure!(
        terms.split(',').count() == inputs.len(),
        "`{equation}` does not have one term for each input"
    );

    // For each letter, its dimension and how often it occurs.
    let mut letters: BTreeMap<u8, (Int, usize)> = BTreeMap::new();
    let mut ellipsis = Shape::new();
    for (term, input) in terms.split(',').zip(&inputs) {
        let (head, tail) = term.split_once("...").unwrap_or((term, ""));
        let named = head.len() + tail.len();
        let fits = named == input.rank() || named < input.rank() && named < term.len();
        ensure!(fits, "the term `{term}` does not match {input}");
        let (leading, rest) = input.shape.split_at(head.len());
        let (middle, trailing) = rest.split_at(rest.len() - tail.len());
        ellipsis = broadcast(&ellipsis, middle)?;
        for (letter, &dim) in head
            .bytes()
            .chain(tail.bytes())
            .zip(leading.iter().chain(trailing))
        {
            let (known, uses) = letters.entry(letter).or_insert((dim, 0));
            *known = broadcast(&[*known], &[dim])?[0];
            *uses += 1;
        }
    }

    let Some(result) = result else {
        let single = letters
            .values()
            .filter(|&&(_, uses)| uses == 1)
            .map(|&(dim, _)| dim);
        return Ok(vec![inputs[0].resized(ellipsis.into_iter().chain(single))]);
    };
    let dims = |term: &str| -> Result<Shape, Fault> {
        let unknown = || {
            Fault::Clash(format!(
                "the result of `{equation}` has a letter that no input has"
            ))
        };
        term.bytes()
            .map(|letter| {
                letters
                    .get(&letter)
                    .map(|&(dim, _)| dim)
                    .ok_or_else(unknown)
            })
            .collect()
    };
    Ok(vec![match result.split_once("...") {
        Some((head, tail)) => {
            inputs[0].resized(dims(head)?.into_iter().chain(ellipsis).chain(dims(tail)?))
        }
        None => inputs[0].resized(dims(result)?),
    }])
}

pub(super) fn quantize(node: &Context<'_>) -> Outputs {
    let zero_point = node
        .optional(2)
        .map_or(DType::UInt8, |zero_point| zero_point.dtype);
    Ok(vec![
        node.input(0)?
            .retyped(node.dtype_or("output_dtype", zero_point)?),
    ])
}

pub(super) fn dequantize(node: &Context<'_>) -> Outputs {
    Ok(vec![node.input(0)?.retyped(
        node.dtype_or("output_dtype", node.input(1)?.dtype)?,
    )])
}

fn pack(node: &Context<'_>) -> Outputs {
    let mut packed = node
        .input(0)?
        .retyped(node.dtype_or("output_type", DType::UInt8)?);
    let axis = node.axis(-1, packed.rank())?;
    let (group, width) = if node.int("bits").is_some() {
        (1, node.positive("bits")?)
    } else {
        let group = node.positive("group_size")?;
        let radix = node.positive("radix")?;
        let codes = group
            .try_into()
            .ok()
            .and_then(|group| radix.checked_pow(group))
            .filter(|&codes| codes > 1);
        let codes = codes
            .ok_or_else(|| Fault::Clash("`radix` and `group_size` are out of range".to_owned()))?;
        (group, ((codes - 1).ilog2() + 1).into())
    };
    packed.shape[axis] = ceil_div(
        ceil_div(packed.shape[axis], group) * width,
        packed.dtype.bits().into(),
    );
    Ok(vec![packed])
}

fn unpack(node: &Context<'_>) -> Outputs {
    let mut codes = node.input(0)?.retyped(DType::UInt8);
    let axis = node.axis(-1, codes.rank())?;
    codes.shape[axis] = node.scalar(1)?;
    Ok(vec![codes])
}
