//! onnxruntime's fused and quantised operators (`com.microsoft`), other than attention.

use kernel_graph::DType;

use super::context::{broadcast, divide};
use super::elementwise::broadcast_only;
use super::indexing::gathered_shape;
use super::linear::{dequantize, gemm, matmul, quantize, transposed_product};
use super::network::recurrent;
use super::slicing::concatenate;
use super::vision::grid_sample;
use super::window::{conv, global_pool, pool, quantized_conv};
use super::{Context, Op, Outputs, axis_in, ensure, like_input, op};
use crate::fact::Fact;

pub(super) const OPS: &[Op] = &[
    op("Gelu FastGelu QuickGelu BiasSoftmax", like_input).over_first_input(),
    op("BiasGelu BiasAdd", broadcast_only).over_first_input(),
    op("BiasSplitGelu", |node| {
        let [batch, length, width] = node.dims(0)?;
        Ok(vec![node.input(0)?.resized([
            batch,
            length,
            divide(width, 2)?,
        ])])
    }),
    op(
        "SkipLayerNormalization SkipSimplifiedLayerNormalization",
        skip_layer_normalization,
    ),
    op("EmbedLayerNormalization", embed_layer_normalization),
    op("GroupNorm SkipGroupNorm", |node| {
        Ok(vec![node.input(0)?.like(); 2])
    }),
    op("FusedGemm FusedMatMul TransposeMatMul GemmFastGelu", gemm),
    op("MatMulNBits MatMulBnb4", packed_matmul),
    op("DynamicQuantizeMatMul", |node| {
        matmul(node, 1, node.input(0)?.dtype)
    }),
    op("MatMulIntegerToFloat", |node| {
        matmul(node, 1, node.input(2)?.dtype)
    }),
    op("QGemm", |node| {
        let dtype = node
            .optional(8)
            .map_or(DType::Float32, |zero_point| zero_point.dtype);
        Ok(vec![Fact::new(dtype, transposed_product(node, 3)?)])
    }),
    op("MoE QMoE Inverse Trilu", like_input),
    op("FusedConv", conv),
    op("GridSample", grid_sample),
    op("GatherBlockQuantized", gather_block_quantized),
    op("DynamicQuantizeLSTM", |node| {
        recurrent(node, node.positive("hidden_size")?)
    }),
    op("QuantizeLinear", quantize),
    op("DequantizeLinear", dequantize),
    op("QLinearConv", quantized_conv),
    op("QLinearAveragePool NhwcMaxPool", pool),
    op("QLinearGlobalAveragePool", global_pool),
    op("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax", like_input).over_first_input(),
    op("QLinearAdd QLinearMul", quantized_binary).over_any_input(),
    op("QLinearConcat", quantized_concat),
];

fn skip_layer_normalization(node: &Context<'_>) -> Outputs {
    let x = node.ranked(0, 1)?;
    let mut statistic = x.retyped(DType::Float32);
    statistic.shape[x.rank() - 1] = 1;
    Ok(vec![x.like(), statistic.clone(), statistic, x.like()])
}

fn embed_layer_normalization(node: &Context<'_>) -> Outputs {
    let [batch, length] = node.dims(0)?;
    let [_, width] = node.dims(2)?;
    let [positions, _] = node.dims(3)?;
    ensure!(
        length <= positions || node.optional(8).is_some(),
        "{length} tokens exceed the {positions} positions"
    );
    let embedded = node.input(2)?.resized([batch, length, width]);
    Ok(vec![
        embedded.clone(),
        Fact::new(DType::Int32, [batch]),
        embedded,
    ])
}

/// The weight is an opaque block, so its shape is in the attributes.
fn packed_matmul(node: &Context<'_>) -> Outputs {
    let mut result = node.ranked(0, 1)?.like();
    let mut depth = node.positive("K")?;
    let mut width = node.positive("N")?;
    if !node.flag("transB", true) {
        std::mem::swap(&mut depth, &mut width);
    }
    let inner = result.shape.pop().unwrap_or(0);
    ensure!(
        inner == depth,
        "the inner dimensions are {inner} and {depth}"
    );
    result.shape.push(width);
    Ok(vec![result])
}

fn gather_block_quantized(node: &Context<'_>) -> Outputs {
    let mut table = node.input(0)?.like();
    // In a uint8 table, several codes share each byte.
    if table.dtype == DType::UInt8 {
        let axis = axis_in(node.int("quantize_axis").unwrap_or(1), table.rank())?;
        table.shape[axis] *= divide(8, node.int("bits").unwrap_or(4))?;
    }
    let axis = axis_in(node.int("gather_axis").unwrap_or(0), table.rank())?;
    Ok(vec![node.input(2)?.resized(gathered_shape(
        &table,
        node.input(1)?,
        axis,
    ))])
}

fn quantized_binary(node: &Context<'_>) -> Outputs {
    let left = node.input(0)?;
    let right = node.input(3)?;
    Ok(vec![left.resized(broadcast(&left.shape, &right.shape)?)])
}

/// After the result's scale and zero point, each part comes with its own two.
fn quantized_concat(node: &Context<'_>) -> Outputs {
    let positions = (2..node.node.inputs.len().max(3)).step_by(3);
    let parts: Vec<&Fact> = positions
        .map(|position| node.input(position))
        .collect::<Result<_, _>>()?;
    Ok(vec![
        concatenate(&parts, node.int("axis").unwrap_or(0))?.like(),
    ])
}
