"""Tells when a call runs under a checkpoint. It runs again in the backward pass, and must save the same tensors there."""

import sys
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from .. import _private
from .shapes import tensors_among
from .tape import Tape


def is_saved_by_others() -> bool:
    """Hooks other than a tape's take what autograd saves, as those of a checkpoint that is not reentrant do."""
    hook = _private.saving_hook()
    return hook is not None and not isinstance(getattr(hook, "__self__", None), Tape)


def can_save_on_tape() -> bool:
    return torch.is_grad_enabled() and not is_saved_by_others()


def enclosing_node() -> Any:
    """That of an autograd function that is being recorded, such as a reentrant checkpoint, if this runs in its `forward`."""
    frame = sys._getframe() if _private.may_be_in_function() else None
    while frame := frame and frame.f_back:
        first = frame.f_code.co_varnames[:1]
        if frame.f_code.co_name == "forward" and first and first != ("self",):
            context: Any = frame.f_locals.get(first[0])
            if isinstance(context, BackwardCFunction) and getattr(context, "next_functions", None):
                return context
    return None


def is_training() -> bool:
    return torch.is_grad_enabled() or enclosing_node() is not None


def nodes_of(outputs: Any) -> list[Any]:
    """The backward pass of a call that has just given these begins at one of them."""
    return list(filter(None, (enclosing_node(), *(it.grad_fn for it in tensors_among(outputs)))))
