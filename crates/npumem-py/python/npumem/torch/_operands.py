"""The tensors among a kernel's arguments or results."""

from typing import Any

import torch

from . import _private


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []
    )


def map_tensors(function: Any, value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, list) or type(value) is tuple:
        return (tuple if type(value) is tuple else list)(map_tensors(function, item) for item in value)
    return value


def signature_of(op: Any, args: Any, kwargs: Any) -> tuple[Any, str]:
    """Calls with the same one take the same memory."""
    return op, repr(map_tensors(lambda it: (it.shape, it.stride(), it.dtype), (args, kwargs)))


def meta_like(tensor: torch.Tensor) -> Any:
    return _private.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def bytes_of(value: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(value))


def span_bytes(tensor: torch.Tensor) -> int:
    """From its first element to its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0
