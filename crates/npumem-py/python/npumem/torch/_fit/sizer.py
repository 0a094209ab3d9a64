"""Asks a dry run, in another process, what a kernel would make."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ..._apart.interpreter import Interpreter
from .. import _private
from .._operands import map_tensors, span_bytes, tensors_in
from . import hollow
from .hosted import Hosted
from .link import view_of

# Labels and masks may decide a size, so real ones up to this size are sent with their values.
MOST_VALUE_BYTES = 8 << 20


@dataclass(frozen=True)
class Described:
    """A tensor, as it travels."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    storage_bytes: int
    # That of its storage in the dry run, if values have been made up for it.
    number: int | None = None
    values: bytes | None = None
    # For a result: the place, among the operands and the results, of the first tensor with its storage.
    first: int = 0

    @classmethod
    def of(cls, tensor: torch.Tensor, storage_bytes: int, **facts: Any) -> "Described":
        layout = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return cls(tensor.dtype, *layout, storage_bytes, **facts)


@dataclass(frozen=True)
class Answer:
    results: Any
    scratch_bytes: int
    # Those of the operands' storages, as some may have been written.
    numbers: list[int | None]


def describe_results(results: Any, operands: list[torch.Tensor], numbers: Any) -> Any:
    """`numbers` gives that of a tensor's storage."""
    keys = [_private.storage_key(it.untyped_storage()) for it in operands + tensors_in(results)]

    def describe(tensor: torch.Tensor) -> Described:
        storage = tensor.untyped_storage()
        first = keys.index(_private.storage_key(storage))
        return Described.of(tensor, storage.nbytes(), number=numbers(tensor), first=first)

    return map_tensors(describe, tuple(results) if isinstance(results, tuple) else results)


def _describe_operand(tensor: torch.Tensor) -> Described:
    if isinstance(tensor, Hosted):
        return Described.of(tensor, len(tensor.stored.bytes))
    size = tensor.untyped_storage().nbytes()
    if blank := hollow.blank_of(tensor):
        return Described.of(tensor, size, number=blank.number)
    span = span_bytes(tensor)
    if tensor.is_floating_point() or tensor.is_complex() or not 0 < span <= MOST_VALUE_BYTES:
        return Described.of(tensor, size)
    start = int(tensor.storage_offset()) * tensor.element_size()
    values = view_of(tensor.untyped_storage(), torch.uint8, (span,), (1,), start).tolist()
    return Described(tensor.dtype, tuple(tensor.shape), tensor.stride(), 0, span, values=bytes(values))


def _in_dry_run(*question: Any) -> Answer:
    # Only the other process may load it.
    from .._dry_run.single_kernels import answer

    return answer(*question)


def _on_meta(op: Any, args: Any, kwargs: Any) -> Answer:
    """For a library's own operator, which the other process does not have."""

    def twin(it: Described) -> torch.Tensor:
        storage = torch.UntypedStorage(it.storage_bytes, device="meta")
        return view_of(storage, it.dtype, it.shape, it.stride, it.offset)

    args, kwargs = _private.map_only(Described, twin, (args, kwargs))
    operands = tensors_in([args, kwargs])
    return Answer(describe_results(op(*args, **kwargs), operands, lambda _: None), 0, [None] * len(operands))


class Sizer(ExitStack):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._kind = device.type
        self._interpreter = self.enter_context(Interpreter())

    def _ask(self, name: str, args: Any, kwargs: Any) -> Answer:
        return self._interpreter.call(partial(_in_dry_run, self._kind, name, args, kwargs))

    def size(self, op: Any, args: Any, kwargs: Any) -> Answer:
        with _private.disable_modes():
            args, kwargs = map_tensors(_describe_operand, (args, kwargs))
            if op.namespace != "aten":
                return _on_meta(op, args, {**kwargs, **({"device": "meta"} if "device" in kwargs else {})})
        kept = {name: it for name, it in kwargs.items() if name not in ("device", "generator")}
        return self._ask(f"ops.{op}", args, kept)

    def listed(self, tensor: torch.Tensor) -> Any:
        """Its values, as the dry run makes them up."""
        return self._ask("Tensor.tolist", [_describe_operand(tensor)], {}).results
