"""The rest of a step that cannot keep to its budget. It runs on hollow tensors, so that its survey ends and shows its need.

The script gets no value that was not computed, and the model stays as an error at the first hollow kernel would leave it.
"""

import dataclasses
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NoReturn, Protocol

import torch

from ..._native import Error
from .. import _masks, _private
from .._operands import map_tensors, tensors_in
from . import hollow
from .budgets import BudgetError
from .hollow import Blank, Hollow
from .hosted import Hosted
from .link import view_of
from .operators import kind_of
from .sizer import Described, Sizer

STALE = (
    "a tensor here was never computed, as it comes from a step that could not keep to its budget; "
    "reset what the script kept of that step, such as a carried state or a running total"
)
UNNOTICED = "npumem: the last step could not keep to its budget, and its results were never computed"
# A longer list of floats that were made up decides no size.
MOST_LISTED_FLOATS = 1 << 16


class Context(Protocol):
    def is_in_model(self) -> bool:
        """Or in the backward pass. There a value may be made up, as the step's results are not used."""

    def give_up(self, cause: str) -> Exception: ...


class Remainder(ExitStack):
    def __init__(self, device: torch.device, context: Context) -> None:
        super().__init__()
        # The types of the values that the model has read.
        self._made_up: set[type] = set()
        self._device, self._context = device, context
        self._is_open = True
        self._sizer = self.enter_context(Sizer(device))
        self.enter_context(hollow.watching_real_tensors())
        self.callback(self._end)
        self.callback(weakref.finalize(self, _end_unnoticed, self._sizer).detach)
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
        operands, written = tensors_in([args, kwargs]), kind.written(args, kwargs)
        is_read = torch.Tag.data_dependent_output in op.tags
        if (is_read or _shows_a_count(op, args)) and not self._context.is_in_model():
            self.finish()
        answer = self._sized(lambda: self._sizer.size(op, args, kwargs))
        if is_read:
            self._made_up.add(type(answer.results))
        for tensor, number in zip(operands, answer.numbers):
            if any(tensor is it for it in written):
                self.spoil(tensor, number)
        return self._built(answer.results, operands, kwargs.get("device")), answer.scratch_bytes

    def _allow_only_the_model(self) -> None:
        if not self._is_open:
            raise Error(STALE)
        if not self._context.is_in_model():
            self.finish()

    def listed(self, tensor: torch.Tensor) -> Any:
        self._allow_only_the_model()
        if tensor.is_floating_point() and tensor.numel() > MOST_LISTED_FLOATS:
            self.refuse_address()
        self._made_up.add(float if tensor.is_floating_point() else int)
        return self._sized(lambda: self._sizer.listed(tensor))

    def refuse_address(self) -> NoReturn:
        self._allow_only_the_model()
        raise self._context.give_up("the model wants a tensor's own bytes")

    def spoil(self, tensor: torch.Tensor, number: int | None = None) -> None:
        """A write to it is left out."""
        if isinstance(tensor, Hosted):
            return
        # The script's own tensor could be read in too many ways, also after the error.
        if not isinstance(tensor, Hollow) and tensor.dim() and not self._context.is_in_model():
            self.finish()
        storage = tensor.untyped_storage()
        hollow.blanks[storage] = dataclasses.replace(
            hollow.blanks.get(storage, Blank(self, tensor.device)), number=number
        )
        self._note(tensor)

    def _sized(self, ask: Callable[[], Any]) -> Any:
        try:
            return ask()
        except Exception as error:
            raise self._context.give_up(str(error)) from error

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
        """The script gets them, unless it might get a number that was made up. Integers are mostly sizes."""
        if float in self._made_up or (int in self._made_up and _has_numbers(outputs)):
            self.finish()

    def finish(self) -> NoReturn:
        """The script wants a value, so it cannot go on. The backward pass of its losses so far ends the survey."""
        losses = {id(it): it for it in (it() for it in self._scalars) if it is not None and it.grad_fn}
        if losses:
            # A new thread is free of whichever kernel this one is in.
            with ThreadPoolExecutor(1) as thread:
                error = thread.submit(torch.autograd.backward, list(losses.values())).exception()
            if isinstance(error, BudgetError):
                raise error.only(" for the losses that the script had when it read a value")
            if error:
                raise error
        raise self._context.give_up("the script wants a value before it has a loss")


def _end_unnoticed(sizer: Sizer) -> None:
    sizer.close()
    print(UNNOTICED, file=sys.stderr)


def _shows_a_count(op: Any, args: Any) -> bool:
    """Whether its result's size depends on what was not computed. A loss's own choice of entries counts as all of them."""
    if torch.Tag.dynamic_output_shape not in op.tags or (args[0].requires_grad and torch.is_grad_enabled()):
        return False
    deciding = _masks.of(op, args) if kind_of(op).name in ("index", "masked_select") else tensors_in(args)
    return any(map(hollow.blank_of, deciding))


def _has_numbers(outputs: Any) -> bool:
    def is_number(leaf: Any) -> bool:
        if isinstance(leaf, torch.Tensor):
            return not (_private.is_wrapper(type(leaf)) or hollow.blank_of(leaf))
        if dataclasses.is_dataclass(leaf):
            return _has_numbers(vars(leaf))
        return isinstance(leaf, int | float | str) or hasattr(leaf, "__array__")

    return any(map(is_number, _private.leaves(outputs)))


def _layout(tensor: torch.Tensor) -> tuple[Any, Any]:
    return tuple(tensor.shape), tensor.stride()


def _view(op: Any, args: Any, kwargs: Any) -> Any:
    if kind_of(op).writes:
        return _private.reshape_wrapper(op, args, kwargs)
    if op.namespace == "prim" or not isinstance(args[0], Hollow):
        raise Error(f"`{op}` needs a tensor that was computed")
    with _private.disable_modes():
        return map_tensors(Hollow.of, op(args[0].on_meta(), *args[1:], **kwargs))
