"""Ascend's cards from the 910B on, as op-plugin's sources have them."""

from typing import Any

import torch

from ..._operands import bytes_of, span_bytes
from . import common, fused
from .recipes import Rule, with_room

aten = torch.ops.aten

FUSED_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
MOST_HEADS = 2048
WIDEST_HEAD = 512
# A causal mask of any length is given as one of this size.
CAUSAL_MASK_SIDE = 2048
# For each row of scores: its greatest value and its sum, eight times each, in float32.
ROW_STATISTICS_BYTES = 2 * 8 * 4

LONG_SUM = 27392
# Where the left operand is transposed, as for a weight's gradient. The source leaves this to the size of the cache;
# it is the shortest that was seen to split, on a 910B4.
LONG_SUM_ACROSS_ROWS = 8192
# No smaller result is split in that way.
SPLIT_SHAPE = (384, 1024)
PRODUCT_BYTES = 20 << 20

ASSUMPTIONS = [
    "Kernels follow torch_npu's rules for the 910B. Of CANN's workspaces, only the large ones are counted."
]


def mask_bytes(elements: int) -> int:
    """A bit for each, in groups of 128."""
    return -(-elements // 128) * 16


def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    can_fuse = (
        query.dtype in FUSED_DTYPES
        and (torch.backends.cuda.flash_sdp_enabled() or not torch.backends.cuda.math_sdp_enabled())
        and (attn_mask is None or attn_mask.dtype == torch.bool)
        and all(part.dim() == 4 for part in (query, key, value))
        and query.shape[1] <= MOST_HEADS
        and query.shape[3] <= WIDEST_HEAD
        and query.shape[1] % key.shape[1] == 0
        and (query.dtype != torch.float32 or all(part.shape[3] % 4 == 0 for part in (query, key, value)))
    )
    if not can_fuse:
        options = {"scale": scale, "enable_gqa": enable_gqa}
        return common.math_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
    mask = None
    if is_causal:
        mask = fused.result([query], ((CAUSAL_MASK_SIDE, CAUSAL_MASK_SIDE), torch.bool))
    elif attn_mask is not None:
        mask = fused.result([attn_mask], fused.like(_whole_mask(attn_mask, query, key)))
    return fused_attention(query, key, value, mask, dropout_p)[0]


def _whole_mask(mask: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    """The kernel takes only some ways to broadcast. Any other mask is made whole, for each head."""
    batch, heads, rows = query.shape[:3]
    taken = [(), (1, 1), (batch, 1), (batch, heads)]
    is_taken = mask.shape[-2:] == (rows, key.shape[2]) and tuple(mask.shape[:-2]) in taken
    return mask if is_taken else mask.expand(batch, heads, rows, key.shape[2])


def fused_attention(query: Any, key: Any, value: Any, mask: Any, dropout_p: float) -> Any:
    """It borrows the derivative of one of PyTorch's own operators, which keeps the same tensors."""
    return aten._scaled_dot_product_efficient_attention(query, key, value, mask, True, dropout_p)[:2]


def _attention_results(query: torch.Tensor, value: torch.Tensor, **_: Any) -> Any:
    rows = query.shape[:3]
    statistics = with_room(query.new_empty(rows, dtype=torch.float32), rows.numel() * ROW_STATISTICS_BYTES)
    seed, offset = (query.new_empty(0, dtype=torch.int64) for _ in range(2))
    return query.new_empty(*rows, value.shape[3]), statistics, seed, offset


def _attention_gradients(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **_: Any) -> Any:
    return *(part.new_empty(part.shape) for part in (query, key, value)), None


def _gathered(*parts: torch.Tensor) -> int:
    """It takes the heads in any order of dimensions, but with no gaps."""
    return bytes_of([part for part in parts if span_bytes(part) != bytes_of(part)])


def _attention_scratch(query: Any, key: Any, value: Any, dropout_p: float = 0.0, **_: Any) -> int:
    """Both passes make the dropout's mask anew."""
    scores = query.shape[:3].numel() * key.shape[2]
    return _gathered(query, key, value) + (mask_bytes(scores) if dropout_p else 0)


def _attention_backward_scratch(query: Any, key: Any, value: Any, **named: Any) -> int:
    in_float32 = 4 * sum(part.numel() for part in (query, key, value)) if query.element_size() < 4 else 0
    return int(in_float32 + _attention_scratch(query, key, value, **named))


def _dropout_results(input: torch.Tensor, **_: Any) -> Any:
    mask = with_room(input.new_empty(input.shape, dtype=torch.bool), mask_bytes(input.numel()))
    return input.new_empty(input.shape), mask


def _product_scratch(mat2: torch.Tensor, **named: Any) -> int:
    """MatMulV3 splits a long sum, and keeps the result in float32 meanwhile."""
    left = named.get("mat1", named["self"])
    (rows, summed), columns = left.shape, mat2.shape[1]
    is_long = summed >= (LONG_SUM_ACROSS_ROWS if left.stride(0) == 1 else LONG_SUM)
    is_split = is_long and rows >= SPLIT_SHAPE[0] and columns >= SPLIT_SHAPE[1]
    return common.matrix_copies(left, mat2) + (4 * rows * columns + PRODUCT_BYTES if is_split else 0)


COMPOSITES: dict[str, Rule] = {"scaled_dot_product_attention": attention, "dropout": common.dropout}
RESULTS: dict[str, Rule] = {
    "_scaled_dot_product_efficient_attention": _attention_results,
    "_scaled_dot_product_efficient_attention_backward": _attention_gradients,
    "native_dropout": _dropout_results,
    "native_dropout_backward": lambda grad_output, **_: grad_output.new_empty(grad_output.shape),
}
SCRATCH: dict[str, Rule] = {
    "mm": _product_scratch,
    "addmm": _product_scratch,
    "_scaled_dot_product_efficient_attention": _attention_scratch,
    "_scaled_dot_product_efficient_attention_backward": _attention_backward_scratch,
}
