"""torch_npu's own operators, under their names and those of their arguments. What each keeps is from op-plugin's derivatives."""

from typing import Any

import torch
from torch import Tensor

from . import fused, npu
from .fused import like


def _row_statistics(input: Tensor, gamma: Tensor) -> fused.Like:
    return (*input.shape[: -gamma.dim()], *[1] * gamma.dim()), torch.float32


def _halved(input: Tensor, dim: int) -> fused.Like:
    return like(input.narrow(dim, 0, input.shape[dim] // 2))


def _activation(input: Tensor, *_: Any, **__: Any) -> Any:
    return fused.run([input], [like(input)])[0]


npu_fast_gelu = fast_gelu = npu_gelu = npu_silu = npu_mish = _activation


def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float = 0) -> Any:
    return fused.run([input, gamma], [like(input), _row_statistics(input, gamma)], kept_results=[1])


npu_gemma_rms_norm = npu_rms_norm


def npu_add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 0) -> Any:
    return fused.run(
        [x1, x2, gamma], [like(x1), _row_statistics(x1, gamma), like(x1)], [1, 2], kept_operands=[2]
    )


def npu_swiglu(input: Tensor, dim: int = -1) -> Any:
    return fused.run([input], [_halved(input, dim)])[0]


def npu_geglu(input: Tensor, dim: int = -1, *_: Any, **__: Any) -> Any:
    return fused.run([input], [_halved(input, dim)] * 2, kept_results=[1])


def npu_rotary_mul(input: Tensor, r1: Tensor, r2: Tensor, *_: Any, **__: Any) -> Any:
    return fused.run([input, r1, r2], [like(input)])[0]


def npu_apply_rotary_pos_emb(query: Tensor, key: Tensor, *_: Any, **__: Any) -> Any:
    return query, key


def npu_scaled_masked_softmax(x: Tensor, mask: Tensor, *_: Any, **__: Any) -> Any:
    return fused.run([x, mask], [like(x)], kept_results=[0], kept_operands=[1])[0]


def npu_cross_entropy_loss(
    input: Tensor, target: Tensor, weight: Any = None, reduction: str = "mean", **_: Any
) -> Any:
    loss = (input.shape[:1] if reduction == "none" else (1,), input.dtype)
    return fused.run(
        [input, target], [loss, like(input), loss, (input.shape[:1], input.dtype)], [1], kept_operands=[1]
    )


def npu_dtype_cast(input: Tensor, dtype: torch.dtype) -> Any:
    return input.to(dtype)


def npu_format_cast(input: Tensor, *_: Any, **__: Any) -> Any:
    return input


npu_format_cast_ = npu_format_cast
npu_linear = torch.nn.functional.linear


def _by_head(tensor: Tensor, layout: str, width: int) -> Tensor:
    """As a batch, heads, a length and a width."""
    if layout in ("BSH", "SBH"):
        tensor, layout = tensor.unflatten(-1, (-1, width)), layout.replace("H", "ND")
    elif layout == "TND":
        tensor, layout = tensor[None], "BSND"
    return tensor.permute([layout.index(axis) for axis in "BNSD"])


def npu_fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Any = None,
    padding_mask: Any = None,
    atten_mask: Any = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    *_: Any,
    **__: Any,
) -> Any:
    layout = input_layout.upper()
    width = query.shape[-1] // head_num if "H" in layout else query.shape[-1]
    queries, keys, values = (_by_head(part, layout, width) for part in (query, key, value))
    mixed, statistics = npu.fused_attention(queries, keys, values, atten_mask, 1 - keep_prob)
    return mixed.reshape(*query.shape[:-1], -1), statistics, statistics, query.new_empty(0), 0, 0, 0


def npu_prompt_flash_attention(query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> Any:
    return fused.result([query, key, value], like(query))


npu_incre_flash_attention = npu_prompt_flash_attention


def npu_fused_infer_attention_score(query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> Any:
    return npu_prompt_flash_attention(query, key, value), query.new_empty(0, dtype=torch.float32)


def npu_grouped_matmul(
    x: list[Tensor], weight: list[Tensor], *, group_type: int = 0, group_list: Any = None, **_: Any
) -> Any:
    """Groups of type 2 lie along the summed dimension, as for the weights' gradient."""
    if len(x) > 1:
        return [
            fused.result([rows, matrix], ((*rows.shape[:-1], matrix.shape[-1]), rows.dtype))
            for rows, matrix in zip(x, weight)
        ]
    groups = [len(group_list)] if group_type == 2 else []
    return [fused.result([*x, *weight], ((*groups, x[0].shape[0], weight[0].shape[-1]), x[0].dtype))]


def npu_moe_token_permute(
    tokens: Tensor, indices: Tensor, num_out_tokens: int | None = None, **_: Any
) -> Any:
    layouts: list[Any] = [
        ((num_out_tokens or indices.numel(), tokens.shape[-1]), tokens.dtype),
        ((indices.numel(),), torch.int32),
    ]
    return fused.run([tokens, indices], layouts, kept_results=[1])


def npu_moe_token_unpermute(
    permuted_tokens: Tensor, sorted_indices: Tensor, probs: Any = None, **_: Any
) -> Any:
    rows = (permuted_tokens if probs is None else probs).shape[0]
    operands = [permuted_tokens, sorted_indices, *([] if probs is None else [probs])]
    return fused.run(operands, [((rows, permuted_tokens.shape[-1]), permuted_tokens.dtype)])[0]
