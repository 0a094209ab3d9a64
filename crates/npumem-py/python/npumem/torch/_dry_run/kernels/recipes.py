"""Works out what a kernel makes, once for each operator and layout of operands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ... import _costs, _private
from ..._operands import map_tensors, span_bytes, tensors_in
from ..ledger import Cost
from ..memory import CPU, META, hollow
from .operator import Operator

# Takes a kernel's arguments by name, with tensors on "meta".
Rule = Callable[..., Any]


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    bytes: int
    is_plain: bool

    @staticmethod
    def of(tensor: torch.Tensor) -> "Layout":
        size = tensor.untyped_storage().nbytes()
        return Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype, size, size == span_bytes(tensor))

    def make(self, device: torch.device) -> torch.Tensor:
        if self.is_plain and (device is META or self.bytes < 1 << 30):
            made: torch.Tensor = _private.empty_strided(
                self.shape, self.strides, dtype=self.dtype, device=device
            )
            return made
        raw = (
            hollow(self.bytes)
            if device is CPU
            else _private.empty(self.bytes, dtype=torch.uint8, device=META)
        )
        empty: torch.Tensor = _private.empty(0, dtype=self.dtype, device=device)
        return empty.set_(raw.untyped_storage(), 0, self.shape, self.strides)


class Operand(NamedTuple):
    """A result that is one of the kernel's tensors, which it may have resized."""

    index: int  # type: ignore[assignment]
    shape: tuple[int, ...] | None


class Alias(NamedTuple):
    """A result that is a view of one of the kernel's tensors, though its schema does not say so."""

    operand: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class Sibling(NamedTuple):
    """A result in the storage of an earlier new one."""

    made: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@dataclass(slots=True)
class Recipe:
    # The results, with a `Layout`, an `Operand`, an `Alias` or a `Sibling` for each tensor.
    results: Any
    cost: Cost
    # The most elements that a new or written tensor has, of floats and of others.
    floats: int
    integers: int
    # None until the kernel has been measured.
    scratch_bytes: int | None = 0

    @staticmethod
    def of(operator: Operator, args: Any, kwargs: Any, result: Any, shapes: list[Any]) -> "Recipe":
        """`shapes` are those that the operands had before."""
        operands = tensors_in([args, kwargs])
        places = {id(tensor): place for place, tensor in enumerate(operands)}
        storages = {_private.storage_key(it.untyped_storage()): place for place, it in enumerate(operands)}

        results = tensors_in(result)
        made: list[tuple[int, torch.dtype]] = []

        def describe_new(tensor: torch.Tensor) -> Layout | Sibling:
            key = _private.storage_key(tensor.untyped_storage()), tensor.dtype
            # A rule may give one tensor for several results that are alike.
            is_repeated = sum(it is tensor for it in results) > 1
            if key in made and not is_repeated:
                return Sibling(
                    made.index(key), tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
                )
            made.append(key)
            return Layout.of(tensor)

        def describe(tensor: torch.Tensor) -> Layout | Operand | Alias | Sibling:
            if (place := places.get(id(tensor))) is None:
                place = storages.get(_private.storage_key(tensor.untyped_storage()))
                if place is None or operands[place].dtype != tensor.dtype:
                    return describe_new(tensor)
                offset = tensor.storage_offset() - operands[place].storage_offset()
                return Alias(place, tuple(tensor.shape), tensor.stride(), int(offset))
            return Operand(place, None if tensor.shape == shapes[place] else tuple(tensor.shape))

        changed = results + operator.written(args, kwargs)
        sizes = [(tensor.is_floating_point() or tensor.is_complex(), tensor.numel()) for tensor in changed]
        return Recipe(
            map_tensors(describe, tuple(result) if isinstance(result, tuple) else result),
            Cost(*_costs.of(operator.op, args, kwargs, result)),
            max((size for is_float, size in sizes if is_float), default=0),
            max((size for is_float, size in sizes if not is_float), default=0),
        )

    def make(self, operands: list[torch.Tensor], device: torch.device, made: list[torch.Tensor]) -> Any:
        """Adds the new tensors to `made`."""
        return _build(self.results, operands, device, made)


def _build(part: Any, operands: list[torch.Tensor], device: torch.device, made: list[torch.Tensor]) -> Any:
    kind = type(part)
    if kind is Layout:
        made.append(part.make(device))
        return made[-1]
    if kind is Sibling:
        return made[part.made].as_strided(part.shape, part.strides, part.offset)
    if kind is Alias:
        base = operands[part.operand]
        return base.as_strided(part.shape, part.strides, base.storage_offset() + part.offset)
    if kind is Operand:
        operand = operands[part.index]
        return operand if part.shape is None else operand.resize_(part.shape)
    return kind(_build(item, operands, device, made) for item in part) if kind in (list, tuple) else part


def signature(value: Any, operands: list[torch.Tensor], ignores_floats: bool) -> Any:
    """All that the results' layouts can depend on. It adds each tensor to `operands`."""
    parts: list[Any] = []
    for item in value:
        if isinstance(item, torch.Tensor):
            operands.append(item)
            parts.append((item.shape, item.stride(), item.dtype))
        elif (kind := type(item)) is list or kind is tuple:
            parts.append(signature(item, operands, ignores_floats))
        elif kind is float:
            parts.append(float if ignores_floats else (item,))
        elif kind is bool:
            parts.append("yes" if item else "no")
        else:
            parts.append(kind if isinstance(item, torch.ScriptObject | torch.UntypedStorage) else item)
    return tuple(parts)


def on_meta(args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Twins of the operands, which a kernel may change."""

    def twin(tensor: torch.Tensor) -> torch.Tensor:
        made: torch.Tensor = _private.empty_strided(
            tensor.shape, tensor.stride(), dtype=tensor.dtype, device=META
        )
        return made

    kwargs = map_tensors(twin, kwargs)
    if kwargs.get("device"):
        kwargs["device"] = META
    if kwargs.get("generator"):
        kwargs["generator"] = None
    return map_tensors(twin, args), kwargs


def with_room(tensor: torch.Tensor, size: int) -> torch.Tensor:
    """A result of this shape that takes `size` bytes, as a mask of bits does."""
    size = -(-size // tensor.element_size()) * tensor.element_size()
    return Layout(tuple(tensor.shape), (0,) * tensor.dim(), tensor.dtype, size, False).make(META)
