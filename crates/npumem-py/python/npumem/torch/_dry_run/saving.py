"""A dry run's tensors have no data, so saving them would put a useless file in place of a real checkpoint."""

import importlib
import importlib.util
import inspect
import io
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from types import FunctionType, ModuleType
from typing import Any
from unittest import mock

import torch
from torch.nn.modules.module import register_module_module_registration_hook

NOTE = "`{}` was skipped, so it wrote no file and its memory is not counted."


def skip(stack: ExitStack, notes: set[str]) -> None:
    patches = stack.enter_context(ExitStack())
    _skip_function(patches, torch, "save", notes)
    if importlib.util.find_spec("safetensors") and importlib.util.find_spec("numpy"):
        for name in ("save_file", "save_model"):
            _skip_function(patches, importlib.import_module("safetensors.torch"), name, notes)
    if torch.distributed.is_available():
        checkpoint = importlib.import_module("torch.distributed.checkpoint")
        finished: Future[None] = Future()
        finished.set_result(None)
        _skip_function(patches, checkpoint, "save", notes)
        _skip_function(patches, checkpoint, "async_save", notes, result=finished)

    def skip_save_pretrained(model: torch.nn.Module, _name: str, _child: object) -> None:
        """Libraries load their classes late, so each is met when a model of it is built."""
        if getattr(type(model), "save_pretrained", note) is not note:
            patches.enter_context(mock.patch.object(type(model), "save_pretrained", note))

    def note(*_args: Any, **_kwargs: Any) -> None:
        notes.add(NOTE.format("save_pretrained"))

    patches.enter_context(register_module_module_registration_hook(skip_save_pretrained))


def _skip_function(
    stack: ExitStack, owner: ModuleType, name: str, notes: set[str], result: object = None
) -> None:
    """Swaps the function's code, as any module may have imported it under any name."""
    function = inspect.unwrap(getattr(owner, name))
    original = _copy_of(function)

    def stand_in(*args: Any, **kwargs: Any) -> object:
        if any(isinstance(value, io.BytesIO) for value in [*args[1:], *kwargs.values()]):
            return original(*args, **kwargs)
        notes.add(NOTE.format(f"{owner.__name__}.{name}"))
        return result

    for attribute, value in [("__code__", _forward.__code__), ("__kwdefaults__", {"_to": stand_in})]:
        stack.callback(setattr, function, attribute, getattr(function, attribute))
        setattr(function, attribute, value)


def _forward(*args: Any, _to: Callable[..., object], **kwargs: Any) -> object:
    return _to(*args, **kwargs)


def _copy_of(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
