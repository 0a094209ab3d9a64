"""The rest of a step that cannot keep to its budget. It runs on hollow tensors, so that its survey ends and shows its need.

The script gets no value that was not computed, and the model stays as an error at the first hollow kernel would leave it.
"""

import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NoReturn, Protocol

import torch

from ..._native import Error
from .. import _private
from .._operands import map_tensors, tensors_in
from . import hollow
from .budgets import BudgetError
from .hollow import Blank, Hollow
from .hosted import Hosted
from .link import view_of
from .operators import kind_of
from .sizer import Described, Sizer

STALE = "this tensor was never computed, as its step could not keep to the budget; drop it, and run the step again"
SO_FAR = "The script read a value before its backward pass, so this counts the losses that it had by then."
# A longer list of floats that were made up decides no size.
MOST_LISTED_FLOATS = 1 << 16


class Context(Protocol):
    def is_in_model(self) -> bool:
        """Or in the backward pass. There a value may be made up, as the step's results are not used."""

    def give_up(self, cause: str) -> Exception: ...


class Remainder(ExitStack):
    def __init__(self, device: torch.device, context: Context) -> None:
        super().__init__()
        self._has_made_up_values = False
        self._device, self._context = device, context
        self._is_open = True
        self._sizer = self.enter_context(Sizer(device))
        self.enter_context(hollow.watching_real_tensors())
        self.callback(self._end)
        # Any of them may be a loss.
        self._scalars: list[weakref.ref[torch.Tensor]] = []

    def _end(self) -> None:
        self._is_open = False
        for storage, blank in list(hollow.blanks.items()):
            if blank.maker is self and not hollow.is_hollow(storage):
                del hollow.blanks[storage]
        torch.clear_autocast_cache()

    def new_storage(self, size: int) -> torch.UntypedStorage:
        return hollow.new_storage(size, Blank(self, self._device))

    def run(self, op: Any, args: Any, kwargs: Any) -> tuple[Any, int]:
        """In place of a kernel: its results, and its scratch."""
        kind = kind_of(op)
        if kind.is_view:
            return _view(op, args, kwargs), 0
        if not self._is_open:
            raise Error(STALE)
        if op.namespace == "c10d":
            # The other ranks must not get what was not computed.
            for tensor in tensors_in(args[0]):
                self.spoil(tensor)
            return _private.finished_collective(op, args), 0
        if torch.Tag.data_dependent_output in op.tags:
            self._allow_read()
        answer = self._sized(lambda: self._sizer.size(op, args, kwargs))
        operands, written = tensors_in([args, kwargs]), kind.written(args, kwargs)
        for tensor, number in zip(operands, answer.numbers):
            if any(tensor is it for it in written):
                self.spoil(tensor, number)
        return self._built(answer.results, operands, kwargs.get("device")), answer.scratch_bytes

    def listed(self, tensor: torch.Tensor) -> Any:
        if not self._is_open:
            raise Error(STALE)
        self._allow_read()
        if tensor.is_floating_point() and tensor.numel() > MOST_LISTED_FLOATS:
            raise self._context.give_up("the model reads a tensor's values")
        return self._sized(lambda: self._sizer.listed(tensor))

    def spoil(self, tensor: torch.Tensor, number: int | None = None) -> None:
        """A write to it is left out."""
        if isinstance(tensor, Hosted):
            return
        storage = tensor.untyped_storage()
        hollow.blanks[storage] = replace(
            hollow.blanks.get(storage, Blank(self, tensor.device)), number=number
        )
        self._note(tensor)

    def _sized(self, ask: Callable[[], Any]) -> Any:
        try:
            return ask()
        except Exception as error:
            raise self._context.give_up(str(error)) from error

    def _allow_read(self) -> None:
        if not self._context.is_in_model():
            self.finish()
        self._has_made_up_values = True

    def _note(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.numel() == 1:
            self._scalars.append(weakref.ref(tensor))
        return tensor

    def _built(self, results: Any, operands: list[torch.Tensor], device: torch.device | None) -> Any:
        devices = [it.device for it in operands]
        device = device or (devices[0] if devices and self._device not in devices else self._device)
        tensors = list(operands)

        def build(it: Described) -> torch.Tensor:
            if it.first == len(tensors):
                storage = hollow.new_storage(it.storage_bytes, Blank(self, device, it.number))
            elif it.first < len(operands) and (it.shape, it.stride) == _layout(operands[it.first]):
                tensors.append(operands[it.first])
                return operands[it.first]
            else:
                storage = tensors[it.first].untyped_storage()
            with _private.disable_modes():
                tensors.append(view_of(storage, it.dtype, it.shape, it.stride, it.offset))
            return self._note(tensors[-1])

        return _private.map_only(Described, build, results)

    def hand_over(self, outputs: Any) -> None:
        """The script gets them, unless some may have come of values that were made up."""
        is_value: Callable[[Any], bool] = lambda it: (
            isinstance(it, int | float | str) or hasattr(it, "__array__") and not _is_unread(it)
        )
        if self._has_made_up_values and any(map(is_value, _private.leaves(outputs))):
            self.finish()

    def finish(self) -> NoReturn:
        """The script wants a value, so it cannot go on. The backward pass of its losses so far ends the survey."""
        losses = {id(it): it for it in (it() for it in self._scalars) if it is not None and it.grad_fn}
        if losses:
            # A new thread is free of whichever kernel this one is in.
            with ThreadPoolExecutor(1) as thread:
                error = thread.submit(torch.autograd.backward, list(losses.values())).exception()
            if isinstance(error, BudgetError):
                raise BudgetError(f"{error} {SO_FAR}")
            if error:
                raise error
        raise self._context.give_up("the script wants a value before it has a loss")


def _is_unread(value: Any) -> bool:
    """Whether a read of it comes to us."""
    return isinstance(value, torch.Tensor) and (
        _private.is_wrapper(type(value)) or bool(hollow.blank_of(value))
    )


def _layout(tensor: torch.Tensor) -> tuple[Any, Any]:
    return tuple(tensor.shape), tensor.stride()


def _view(op: Any, args: Any, kwargs: Any) -> Any:
    if kind_of(op).writes:
        return _private.reshape_wrapper(op, args, kwargs)
    if op.namespace == "prim" or not isinstance(args[0], Hollow):
        raise Error(f"`{op}` needs a tensor that was computed")
    with _private.disable_modes():
        return map_tensors(Hollow.of, op(args[0].on_meta(), *args[1:], **kwargs))
