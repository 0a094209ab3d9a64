"""NVIDIA's cards, from Ampere on."""

from typing import Any

import torch

from ... import _private
from ..._operands import bytes_of
from . import common
from .recipes import Rule, with_room

aten = torch.ops.aten

HALVES = (torch.float16, torch.bfloat16)
WIDEST_FLASH_HEAD = 256
# A loss's usual `reduction`. 0 is none.
MEAN = 1
# The efficient kernel pads each row of a mask to a multiple of this.
MASK_ALIGNMENT = 8
# cuBLAS keeps one for each thread that multiplies, and the backward pass has a thread of its own.
BLAS_WORKSPACE_BYTES = (8 << 20) + (128 << 10)

ASSUMPTIONS = [
    "Kernels follow PyTorch's rules for CUDA. cuDNN's workspaces are not counted, as it can do without."
]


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
    """The first of flash, efficient and math that takes these operands."""
    backends = torch.backends.cuda
    can_fuse = all(part.dim() == 4 and part.stride(-1) == 1 for part in (query, key, value))
    is_half = query.dtype in HALVES
    if (
        can_fuse
        and is_half
        and attn_mask is None
        and query.shape[-1] == value.shape[-1] <= WIDEST_FLASH_HEAD
        and (not is_causal or query.shape[2] == key.shape[2])
        and (backends.flash_sdp_enabled() or backends.cudnn_sdp_enabled())
    ):
        return aten._scaled_dot_product_flash_attention(query, key, value, dropout_p, is_causal, scale=scale)[
            0
        ]
    if (
        can_fuse
        and (is_half or query.dtype == torch.float32)
        and query.shape[:2] == key.shape[:2]
        and all(part.shape[-1] * part.element_size() % 16 == 0 for part in (query, value))
        and backends.mem_efficient_sdp_enabled()
    ):
        bias = None if attn_mask is None else _bias(attn_mask, query).expand(*query.shape[:3], key.shape[2])
        is_trained = torch.is_grad_enabled() and any(part.requires_grad for part in (query, key, value))
        efficient = aten._scaled_dot_product_efficient_attention
        return efficient(query, key, value, bias, is_trained, dropout_p, is_causal, scale=scale)[0]
    return common.math_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )


def _bias(mask: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    if mask.dtype == torch.bool:
        mask = common.additive(mask, query.dtype)
    if mask.stride(-1) == 1 and all(stride % MASK_ALIGNMENT == 0 for stride in mask.stride()[:-1]):
        return mask
    length = mask.shape[-1]
    return torch.nn.functional.pad(mask, (0, MASK_ALIGNMENT - length % MASK_ALIGNMENT))[..., :length]


def _in_layout_of(input: torch.Tensor, weight: torch.Tensor, result: Any) -> Any:
    """cuDNN keeps channels last if either operand has them so."""
    layout = torch.channels_last if input.dim() == 4 else torch.channels_last_3d
    is_last = input.dim() > 3 and any(
        part.is_contiguous(memory_format=layout) and not part.is_contiguous() for part in (input, weight)
    )
    return (
        torch.empty_like(result, memory_format=layout)
        if is_last and result is not None and result.dim() > 3
        else result
    )


def _convolution(input: torch.Tensor, weight: torch.Tensor, **named: Any) -> Any:
    return _in_layout_of(input, weight, aten.convolution(input, weight, **named))


def _convolution_backward(input: torch.Tensor, weight: torch.Tensor, **named: Any) -> Any:
    gradients = aten.convolution_backward(input=input, weight=weight, **named)
    return tuple(_in_layout_of(input, weight, gradient) for gradient in gradients)


def _loss(name: str) -> Rule:
    def result(self: torch.Tensor, target: torch.Tensor, reduction: int = MEAN, **_: Any) -> torch.Tensor:
        terms = self + target
        if not reduction:
            return terms
        return with_room(
            terms.new_empty(()), bytes_of(terms) if _private.keeps_its_terms(name) else terms.element_size()
        )

    return result


def _flash_backward_scratch(query: torch.Tensor, key: torch.Tensor, **_: Any) -> int:
    """It sums the query's gradient in float32, and has the others for every head before it sums each group."""
    groups = query.shape[1] // key.shape[1]
    return 4 * query.numel() + (2 * groups * bytes_of(key) if groups > 1 else 0)


COMPOSITES: dict[str, Rule] = {"scaled_dot_product_attention": attention, "dropout": common.dropout}
RESULTS: dict[str, Rule] = {
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    **{name: _loss(name) for name in ("mse_loss", "smooth_l1_loss", "binary_cross_entropy")},
}
SCRATCH: dict[str, Rule] = {
    # Their terms.
    **dict.fromkeys(
        ("mse_loss", "smooth_l1_loss"),
        lambda self, target, reduction=MEAN, **_: bytes_of(self + target) * bool(reduction),
    ),
    "_scaled_dot_product_flash_attention_backward": _flash_backward_scratch,
    "_scaled_dot_product_efficient_attention_backward": lambda query, **_: 4 * query.numel(),
    # It multiplies the gradient by the result first.
    "_softmax_backward_data": lambda grad_output, **_: bytes_of(grad_output),
}
