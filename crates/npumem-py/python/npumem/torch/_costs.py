"""How long a kernel takes, by a model: arithmetic or memory traffic, whichever is slower. Nothing is fused."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from . import _private


@dataclass(frozen=True)
class Speeds:
    flops: float
    bytes: float
    random_numbers: float


CARD = Speeds(flops=300e12, bytes=1.6e12, random_numbers=1e12)
# One core. Its generator is serial, so dropout is among its slowest kernels.
CPU = Speeds(flops=60e9, bytes=10e9, random_numbers=1e8)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))


def bytes_of(value: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(value))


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
    if packet is torch.ops.aten._scaled_dot_product_flash_attention_for_cpu:
        query, key = args[:2]
        return int(4 * query.numel() * key.shape[-2])
    if packet is torch.ops.aten._grouped_mm:
        left, right = args[:2]
        # Each row or column belongs to one group.
        rows = left.shape[-2:].numel() if right.dim() == 2 else left.numel()
        return int(2 * rows * right.shape[-1])
    formula = flop_registry.get(packet)
    return int(formula(*args, **kwargs, out_val=result)) if formula else 0


def seconds(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any, speeds: Speeds) -> float:
    def touched(tensor: torch.Tensor) -> int:
        return min(tensor.numel() * tensor.element_size(), tensor.untyped_storage().nbytes())

    traffic = sum(map(touched, tensors_in([args, kwargs, result])))
    times = [_flops(op, args, kwargs, result) / speeds.flops, traffic / speeds.bytes]
    if draws_random_numbers(op, args, kwargs):
        times.append(
            max((tensor.numel() for tensor in tensors_in(result)), default=0) / speeds.random_numbers
        )
    return max(times)
