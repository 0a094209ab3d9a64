"""How one call of a model compares with another, by its arguments."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

# How far a batch's own objects are searched for tensors.
MOST_DEPTH = 5


def _leaves(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, torch.Tensor | int) or value is None:
        yield value
    elif depth and not isinstance(value, torch.nn.Module | type | str | float):
        is_list = isinstance(value, list | tuple)
        parts = (
            value
            if is_list
            else (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).values()
        )
        for part in parts:
            yield from _leaves(part, depth - 1)


def tensors_among(arguments: Any) -> list[torch.Tensor]:
    return [it for it in _leaves(arguments, MOST_DEPTH) if isinstance(it, torch.Tensor) and not it.is_nested]


def _form(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.dim(), leaf.dtype, leaf.requires_grad
    return int if type(leaf) is int else leaf


@dataclass(frozen=True)
class Shapes:
    # All that must be equal for two calls to run the same kernels.
    form: tuple[Any, ...]
    sizes: tuple[torch.Size, ...]

    # The integers among the arguments. None for one that is known to decide no size.
    numbers: tuple[int | None, ...]

    @classmethod
    def of(cls, arguments: Any, *settings: Any) -> "Shapes":
        leaves = list(_leaves(arguments, MOST_DEPTH))
        sizes = tuple(it.shape for it in leaves if isinstance(it, torch.Tensor) and not it.is_nested)
        return cls((*settings, *map(_form, leaves)), sizes, tuple(it for it in leaves if type(it) is int))

    def with_form(self, more: Any) -> "Shapes":
        return replace(self, form=(*self.form, more))

    def with_numbers_among(self, dimensions: set[int]) -> "Shapes":
        """Any other is taken for a counter, such as the step's."""
        return replace(
            self, numbers=tuple(it if it in dimensions and it > 1 else None for it in self.numbers)
        )

    def growth_over(self, other: "Shapes") -> float:
        """How many times larger a tensor can be. Attention's grow with the square of a length."""
        if self.form != other.form:
            return math.inf
        pairs = [
            *zip(self.sizes, other.sizes),
            *(((new,), (old,)) for new, old in zip(self.numbers, other.numbers) if new and old),
        ]
        ratios = (math.prod(max(1, new / max(old, 1)) for new, old in zip(*pair)) for pair in pairs)
        return max(ratios, default=1.0) ** 2

    @property
    def entries(self) -> int:
        return sum(size.numel() for size in self.sizes)
