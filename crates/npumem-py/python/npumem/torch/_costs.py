"""The work of a kernel, from which a model gives its time."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from . import _private
from ._operands import bytes_of, span_bytes, tensors_in


def named_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **{argument.name: value for argument, value in zip(_private.schema(op).arguments, args)},
        **kwargs,
    }


def draws_random_numbers(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()):
        return False
    # Attention is tagged as random even without dropout.
    has_dropout = any(argument.name == "dropout_p" for argument in _private.schema(op).arguments)
    return not has_dropout or bool(named_arguments(op, args, kwargs).get("dropout_p"))


def _flops(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> int:
    packet = getattr(op, "overloadpacket", None)
    if getattr(packet, "__name__", "") == "_grouped_mm":
        left, right = args[:2]
        # Each row or column belongs to one group.
        rows = left.shape[-2:].numel() if right.dim() == 2 else left.numel()
        return int(2 * rows * right.shape[-1])
    if "_scaled_dot_product" in str(packet):
        # Two products forward and five backward. PyTorch's formulas refuse grouped heads in some versions.
        named = named_arguments(op, args, kwargs)
        products = 5 if "backward" in str(packet) else 2
        return int(2 * products * named["query"].numel() * named["key"].shape[-2]) // (
            2 if named.get("is_causal") else 1
        )
    formula = flop_registry.get(packet)
    return int(formula(*args, **kwargs, out_val=result)) if formula else 0


def of(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> tuple[int, int, int]:
    """Its arithmetic, the bytes that it moves, and the random numbers that it draws."""
    moved = sum(min(bytes_of(tensor), span_bytes(tensor)) for tensor in tensors_in([args, kwargs, result]))
    is_random = draws_random_numbers(op, args, kwargs)
    drawn = max((tensor.numel() for tensor in tensors_in(result)), default=0) if is_random else 0
    return _flops(op, args, kwargs, result), moved, drawn
