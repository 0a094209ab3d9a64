"""Guards what a model's `generate` makes between its calls of the model, such as scores and a reordered cache."""

import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Protocol

from torch import nn

from .. import _private
from .._operands import bytes_of
from .hosted import Hosted
from .kernel import Kernel
from .operators import kind_of
from .results import Results
from .survey import SMALL_SCRATCH_BYTES
from .watcher import Watcher

# Sizing a kernel is slow, so one is not sized if there is room for so many times its operands.
MOST_GROWTH = 64
# Most kernels give a flag for each row, for which the room for scratch is enough.
MOST_UNCOUNTED_BYTES = 256
_watched: set[type] = set()


class Owner(Protocol):
    def decoding(self, module: nn.Module) -> AbstractContextManager[None]: ...


owners: weakref.WeakSet[Owner] = weakref.WeakSet()


def _announced(real: Callable[..., Any]) -> Callable[..., Any]:
    """A plain function, so that its methods can be copied and pickled."""

    @functools.wraps(real)
    def generate(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as stack:
            for owner in list(owners):
                stack.enter_context(owner.decoding(module))
            return real(module, *args, **kwargs)

    return generate


def watch(module: nn.Module) -> None:
    """From now on, the owners hear of the `generate` of any module of its kind."""
    kind = next((it for it in type(module).__mro__ if "generate" in vars(it)), None)
    if kind and kind not in _watched and inspect.isfunction(vars(kind)["generate"]):
        _watched.add(kind)
        kind.generate = _announced(vars(kind)["generate"])  # type: ignore[attr-defined]


class Decoding(Watcher):
    def __init__(self, results: Results, scratch: dict[Any, int], make_room: Callable[[int], int]) -> None:
        """`make_room` frees so many bytes beside the results, or raises. It gives the most that those may then take."""
        super().__init__(self._guarded, Hosted)
        self._results, self._scratch, self._make_room = results, scratch, make_room
        self._result_bytes: dict[Any, int] = {}
        # Below 0 if it is not known.
        self.room_bytes = -1
        self._thread = threading.current_thread()

    @contextmanager
    def watching(self, is_on: bool = True) -> Iterator[None]:
        """It is off within the model's calls, which run at full speed."""
        self._switch(is_on)
        try:
            yield
        finally:
            self._switch(not is_on)

    def _switch(self, is_on: bool) -> None:
        if threading.current_thread() is not self._thread:
            return
        if is_on:
            _private.put_mode_under(self)
        else:
            _private.take_modes_out(lambda it: it is self)

    def _guarded(self, op: Any, args: Any, kwargs: Any) -> Any:
        if kind_of(op).is_view:
            return op(*args, **kwargs)
        results = self._results
        if not 0 < MOST_GROWTH * bytes_of(args) <= self.room_bytes - results.held_bytes:
            self._size(Kernel(op, args, kwargs, can_count_masks=True))
        outputs = op(*args, **kwargs)
        if bytes_of(outputs) > MOST_UNCOUNTED_BYTES:
            results.add(results.storages_in(outputs) - results.storages_in([args, kwargs]))
        return outputs

    def _size(self, kernel: Kernel) -> None:
        if kernel.is_for(device := self._results.device):
            needed = kernel.result_bytes(self._result_bytes) + SMALL_SCRATCH_BYTES
            self._allow(needed)
            self._allow(needed + (kernel.scratch_bytes(device, self._scratch) or 0))

    def _allow(self, size: int) -> None:
        if self._results.held_bytes + size > self.room_bytes:
            self.room_bytes = self._make_room(size)
