"""Takes back what the dry remainder of a step did to a model."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from .. import _private
from . import optimizers
from .hollow import Hollow


@contextmanager
def undoing(model: nn.Module) -> Iterator[None]:
    """Its tensors are not written there, but attributes, buffers and gradients are replaced."""
    tables = [table for it in model.modules() for table in (vars(it), _private.buffers_of(it))]
    # The `forward` of a lazy head ends by itself.
    entries = [{key: it for key, it in table.items() if key != "forward"} for table in tables]
    stepped = [it for optimizer in optimizers.all_alive() for it in optimizers.parameters_of(optimizer)]
    gradients = [(it, it.grad) for it in (*_private.resting_parameters(model), *stepped)]
    try:
        yield
    finally:
        for table, before in zip(tables, entries):
            for key in table.keys() - before.keys() - {"forward"}:
                del table[key]
            table.update(before)
        for parameter, gradient in gradients:
            parameter.grad = gradient
        _private.forget_gathered(model, lambda it: isinstance(it, Hollow))
