//! Attention, in the standard domain and as onnxruntime fuses it.

use super::context::divide;
use super::{Context, Fault, Op, Outputs, ensure, like_input, op};
use crate::fact::{Extent, Fact, Int};

pub(super) const OPS: &[Op] = &[
    op("Attention", attention)
        .caches(&[(4, 1), (5, 2)])
        .scores(|node| scores_of(attention(node)?)),
    op("LinearAttention", linear_attention),
    op("RotaryEmbedding", like_input),
];

pub(super) const PREVIEW_OPS: &[Op] = &[op("FlexAttention", |node| {
    let [batch, heads, length, _] = node.dims::<4>(0)?;
    let [.., size] = node.dims::<4>(2)?;
    Ok(vec![node.input(0)?.resized([batch, heads, length, size])])
})
.scores(|node| {
    let [batch, heads, length, _] = node.dims(0)?;
    Ok([batch, heads, length, node.dims::<4>(1)?[2]])
})];

pub(super) const MICROSOFT_OPS: &[Op] = &[
    op("Attention", |node| {
        projecting_attention(node, node.input(0)?, 4)
    })
    .caches(&[(4, 1)])
    .scores(|node| projecting_scores(node, 4)),
    op("QAttention", |node| {
        projecting_attention(node, node.input(2)?, 8)
    })
    .caches(&[(8, 1)])
    .scores(|node| projecting_scores(node, 8)),
    op("MultiHeadAttention", multi_head_attention)
        .caches(&[(6, 1), (7, 2)])
        .scores(|node| scores_of(multi_head_attention(node)?)),
    op("GroupQueryAttention", group_query_attention)
        .caches(&[(3, 1), (4, 2)])
        .scores(|node| scores_of(group_query_attention(node)?)),
    op("PackedAttention", |node| {
        let [tokens, _] = node.dims(0)?;
        Ok(vec![node.input(0)?.resized([tokens, value_width(node)?])])
    })
    .scores(|node| {
        let [batch, length] = node.dims(3)?;
        Ok([batch, node.positive("num_heads")?, length, length])
    }),
    op("LongformerAttention", like_input).scores(|node| {
        let [batch, length, _] = node.dims(0)?;
        // Each block of queries sees its own window and both neighbours.
        let keys = length.min(3 * node.positive("window")?);
        Ok([batch, node.positive("num_heads")?, length, keys])
    }),
    op("RotaryEmbedding", like_input),
];

/// The optional output with the scores, in the operators that have one.
pub(crate) const SCORES_OUTPUT: usize = 3;

/// Kernels make room for a whole cache's keys, even if it is only partly filled.
fn scores_of(outputs: Vec<Fact>) -> Result<[Int; 4], Fault> {
    let scores = &outputs[SCORES_OUTPUT].shape;
    let present_key = &outputs[1].shape;
    Ok([scores[0], scores[1], scores[2], present_key[2]])
}

fn projecting_scores(node: &Context<'_>, past: usize) -> Result<[Int; 4], Fault> {
    let [batch, length, _] = node.dims(0)?;
    let present = projecting_attention(node, node.input(0)?, past)?
        .remove(1)
        .shape;
    Ok([batch, present[2], length, present[3]])
}

/// An operand as `[batch, heads, length, head size]`, whether or not its heads are packed.
fn by_heads(node: &Context<'_>, position: usize, heads: &str) -> Result<[Int; 4], Fault> {
    let Ok([batch, length, width]) = node.dims(position) else {
        return node.dims(position);
    };
    let heads = node.positive(heads)?;
    Ok([batch, heads, length, divide(width, heads)?])
}

/// The length of an optional cache of shape `[batch, heads, length, head size]`.
fn past_length(node: &Context<'_>, position: usize, batch: Int) -> Result<Int, Fault> {
    if node.optional(position).is_none() {
        return Ok(0);
    }
    let [own_batch, _, length, _] = node.dims(position)?;
    ensure!(
        own_batch == batch,
        "the cache has a batch of {own_batch} and the query of {batch}"
    );
    Ok(length)
}

fn attention(node: &Context<'_>) -> Outputs {
    let query = node.input(0)?;
    let value = node.input(2)?;
    let [batch, heads, length, size] = by_heads(node, 0, "q_num_heads")?;
    let [_, kv_heads, new, key_size] = by_heads(node, 1, "kv_num_heads")?;
    let [.., value_size] = by_heads(node, 2, "kv_num_heads")?;
    ensure!(
        size == key_size,
        "the query's heads have size {size} and the key's {key_size}"
    );
    let total = past_length(node, 4, batch)? + new;
    let result = match query.rank() {
        3 => query.resized([batch, length, heads * value_size]),
        _ => query.resized([batch, heads, length, value_size]),
    };
    Ok(vec![
        result,
        query.resized([batch, kv_heads, total, size]),
        value.resized([batch, kv_heads, total, value_size]),
        query.resized([batch, heads, length, total]),
    ])
}

fn linear_attention(node: &Context<'_>) -> Outputs {
    let query = node.input(0)?;
    let [batch, length, width] = node.dims(0)?;
    let [.., value_width] = node.dims::<3>(2)?;
    let query_heads = node.positive("q_num_heads")?;
    let (result_heads, value_heads) = match node.int("v_num_heads") {
        Some(heads @ 1..) => (heads, heads),
        _ => (query_heads, node.positive("kv_num_heads")?),
    };
    let key_size = divide(width, query_heads)?;
    let value_size = divide(value_width, value_heads)?;
    let state = node.optional(3).unwrap_or(query);
    Ok(vec![
        query.resized([batch, length, result_heads * value_size]),
        state.resized([batch, value_heads, key_size, value_size]),
        state.resized([batch, length, value_heads, key_size, value_size]),
    ])
}

/// The width of the values that the packed weight of the second input projects to.
fn value_width(node: &Context<'_>) -> Result<Int, Fault> {
    match node.ints("qkv_hidden_sizes").as_deref() {
        Some(&[_, _, width]) => Ok(width),
        _ => divide(node.dims::<2>(1)?[1], 3),
    }
}

/// The operators that project their input themselves, and keep keys and values in one cache.
fn projecting_attention(node: &Context<'_>, like: &Fact, past: usize) -> Outputs {
    let [batch, length, inner] = node.dims(0)?;
    let [depth, _] = node.dims(1)?;
    ensure!(
        inner == depth,
        "the inner dimensions are {inner} and {depth}"
    );
    let width = value_width(node)?;
    let heads = node.positive("num_heads")?;
    let total = match node.optional(past) {
        None => length,
        Some(_) if node.flag("past_present_share_buffer", false) => node.dims::<5>(past)?[3],
        Some(_) => node.dims::<5>(past)?[3] + length,
    };
    Ok(vec![
        like.resized([batch, length, width]),
        like.resized([2, batch, heads, total, width / heads]),
    ])
}

fn multi_head_attention(node: &Context<'_>) -> Outputs {
    let query = node.ranked(0, 3)?;
    let heads = node.positive("num_heads")?;
    let batch = query.shape[0];
    let length = query.shape[1];
    let key_shape = node.optional(1).map(|key| &key.shape[..]);
    let (new, key_size, value_size) = match (&query.shape[..], key_shape) {
        (&[_, new, _, 3, size], _) | (_, Some(&[_, new, _, 2, size])) => (new, size, size),
        _ => {
            let [_, _, new, key_size] = by_heads(node, 1, "num_heads")?;
            (new, key_size, by_heads(node, 2, "num_heads")?[3])
        }
    };
    // With `past_sequence_length` the caches are allocated at their greatest length, and shared.
    let total = past_length(node, 6, batch)? + if node.optional(8).is_some() { 0 } else { new };
    Ok(vec![
        query.resized([batch, length, heads * value_size]),
        query.resized([batch, heads, total, key_size]),
        query.resized([batch, heads, total, value_size]),
        query.resized([batch, heads, length, total]),
    ])
}

fn group_query_attention(node: &Context<'_>) -> Outputs {
    let query = node.input(0)?;
    let [batch, length, width] = node.dims(0)?;
    let heads = node.positive("num_heads")?;
    let kv_heads = node.positive("kv_num_heads")?;
    let is_packed = node.optional(1).is_none();
    let size = divide(
        width,
        if is_packed {
            heads + 2 * kv_heads
        } else {
            heads
        },
    )?;
    let result = query.resized([batch, length, heads * size]);

    // The cache either grows to the total length, or was allocated longer and keeps its size.
    let past = past_length(node, 3, batch)?;
    let (total, extent) = match node.scalar(6) {
        Ok(total) => (total, Extent::Exact),
        Err(Fault::NeedsValue(_)) => (past + length, Extent::Bounded),
        Err(fault) => return Err(fault),
    };
    let present = |position| {
        let cache = node.optional(position);
        let size = cache
            .and_then(|cache| cache.shape.last().copied())
            .unwrap_or(size);
        cache
            .unwrap_or(query)
            .resized([batch, kv_heads, total.max(past), size])
            .with_extent(extent)
    };
    Ok(vec![
        result,
        present(3),
        present(4),
        query
            .resized([batch, heads, length, total])
            .with_extent(extent),
    ])
}
