"""Takes back what the dry remainder of a step did to modules and gradients."""

import copy
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from .. import _private
from .._alive import all_alive
from .hollow import Hollow, blank_of
from .hosted import Hosted

# PyTorch's own attributes, and the `forward` of a lazy head, which ends by itself.
LEFT_ALONE = {*vars(nn.Module()), "forward"}
CONTAINERS = (list, deque, dict, OrderedDict, defaultdict)


def _attributes(module: nn.Module) -> dict[str, Any]:
    return {name: it for name, it in vars(module).items() if name not in LEFT_ALONE}


class _Memory:
    """A module's attributes, and what was in its lists and tables."""

    def __init__(self, module: nn.Module) -> None:
        self.module, self._attributes = module, _attributes(module)
        self._contents: dict[int, tuple[Any, Any]] = {}
        self._note([*self._attributes.values(), _private.buffers_of(module)])

    def _note(self, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) in CONTAINERS and id(value) not in self._contents:
                self._contents[id(value)] = value, copy.copy(value)
                self._note(value.values() if isinstance(value, dict) else value)

    def is_spoiled(self) -> bool:
        leaves = _private.leaves([_attributes(self.module), _private.buffers_of(self.module)])
        return any(isinstance(it, Hollow) for it in leaves)

    def restore(self) -> None:
        for name in _attributes(self.module):
            del vars(self.module)[name]
        vars(self.module).update(self._attributes)
        for container, before in self._contents.values():
            container.clear()
            (container.update if isinstance(before, dict) else container.extend)(before)


@contextmanager
def undoing(model: nn.Module) -> Iterator[None]:
    """No older tensor is written there, but attributes, buffers and gradients are replaced."""
    own = {id(it): it for it in model.modules()}
    modules = {**own, **{id(it): it for it in all_alive(nn.Module) if "_modules" in vars(it)}}
    memories = list(map(_Memory, modules.values()))
    weights = _private.resting_parameters(model)
    earlier = weakref.WeakValueDictionary({id(it): it.grad for it in weights if it.grad is not None})
    try:
        yield
    finally:
        for memory in memories:
            if id(memory.module) in own or memory.is_spoiled():
                memory.restore()
        with _private.without_subclass_functions():
            for leaf in (
                it for it in (*weights, *all_alive(torch.Tensor)) if it.requires_grad and it.is_leaf
            ):
                if leaf.grad is not earlier.get(id(leaf)) and _is_uncomputed(leaf.grad):
                    leaf.grad = None
        _private.forget_gathered(model, lambda it: isinstance(it, Hollow))


def _is_uncomputed(gradient: torch.Tensor | None) -> bool:
    if isinstance(gradient, Hosted):
        gradient = gradient.stored.bytes
    return gradient is not None and blank_of(_private.local_part(gradient)) is not None
