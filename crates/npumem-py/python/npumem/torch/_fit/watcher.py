"""The dispatch mode through which a tape and a survey see each kernel."""

import threading
from collections.abc import Callable
from typing import Any

from .. import _private
from .hollow import Hollow


class _Quiet(threading.local):
    """What is run within it is our own work."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


quiet = _Quiet()
Run = Callable[[Any, Any, Any], Any]


def call(op: Any, args: Any, kwargs: Any) -> Any:
    return op(*args, **kwargs)


class Watcher(_private.TorchDispatchMode):  # type: ignore[misc]
    """Gives each kernel to `run`. A subclass of Tensor goes first, unless it is `whole` or hollow."""

    def __init__(self, run: Run, whole: type | None = None) -> None:
        super().__init__()
        self.run = run
        self._whole = whole

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(kind not in (self._whole, Hollow) and _private.is_wrapper(kind) for kind in types):
            return NotImplemented
        return (call if quiet.depth else self.run)(op, args, kwargs or {})
