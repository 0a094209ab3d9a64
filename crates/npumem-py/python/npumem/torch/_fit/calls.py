"""Sees each outermost call of a module, as a script may call a model's parts and never the model."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import nn

from .. import _private

Run = Callable[[Callable[..., Any], Any, Any], Any]
# Each gives what is to run this module's call, if it knows the module.
finders: list[Callable[[nn.Module], Run | None]] = []


class _Depth(threading.local):
    is_within = False


_depth = _Depth()


@cache
def watch() -> None:
    _private.watch_saving_hooks()
    real = getattr(nn.Module, _private.CALL_MODULE)

    def _call_impl(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or _depth.is_within:
            return real(module, *args, **kwargs)
        run = next(filter(None, (find(module) for find in finders)), None)
        if not run:
            return real(module, *args, **kwargs)
        _depth.is_within = True
        try:
            return run(real.__get__(module), args, kwargs)
        finally:
            _depth.is_within = False

    setattr(nn.Module, _private.CALL_MODULE, _call_impl)
