"""Makes any model's training fit a budget, in eager mode. `mem_analysis::make_fit` says how it decides."""

import functools
import weakref
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim import optimizer as optimizer_module

from ..._native import Error
from .. import _private
from . import budgets, calls, decoding, optimizers
from .keeper import Plan as Plan
from .model import Fitted

Model = TypeVar("Model", bound=nn.Module)

# Each lives as long as its model's `forward`.
_fitted: weakref.WeakValueDictionary[int, Fitted] = weakref.WeakValueDictionary()


def make_fit(model: Model, budget: float | str | None = None, *, host: float | str | None = None) -> Model:
    """The same model, whose training keeps all tensors on its device within `budget`, with the same results.

    That counts weights, gradients, the optimiser's state and activations. The default is what the card can give.
    `host` limits what may wait on the host.
    """
    if not isinstance(model, nn.Module):
        raise Error(f"make_fit takes a torch.nn.Module, and got a {type(model).__name__}")
    if _private.is_compiled(model):
        raise Error("make_fit works in eager mode; give it the model itself, and leave torch.compile out")
    if id(model) in _fitted:
        raise Error("make_fit has been applied to this model already; apply it once")
    most, on_host = (
        None if it is None else budgets.size(it, name) for it, name in ((budget, "budget"), (host, "host"))
    )
    fitted = fit_apart(model, most, on_host)
    inner = model.forward

    @functools.wraps(type(model).forward)
    def forward(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        # A copy of the model is an ordinary one.
        if module is not model:
            return type(module).forward(module, *args, **kwargs)
        return fitted.forward(inner, args, kwargs)

    model.forward = MethodType(forward, model)
    return model


def plans(model: nn.Module) -> list[Plan]:
    """What `make_fit` has decided for this model so far."""
    if id(model) not in _fitted:
        raise Error("make_fit has not been applied to this model")
    return list(_fitted[id(model)].keeper.plans)


def fit_apart(model: nn.Module, budget: int | None, host: int | None) -> Fitted:
    """The caller sends the model's calls through it."""
    _start_watching()
    fitted = _fitted[id(model)] = Fitted(model, budget, host)
    fitted.note_parts()
    decoding.owners.add(fitted)
    return fitted


def has_any() -> bool:
    return bool(_fitted)


def all_plans() -> list[Plan]:
    return [plan for fitted in _fitted.values() for plan in fitted.keeper.plans]


@functools.cache
def _start_watching() -> None:
    def notice(optimizer: Optimizer, *_: Any) -> None:
        # Any optimiser may have gradients that were not computed.
        for keeper in [it.keeper for it in _fitted.values() if it.keeper.remainder()]:
            keeper.abandon_survey()
        if any(it.steps(optimizer) for it in _fitted.values()):
            _private.hook_around_step(optimizer, _before_step, _after_step)

    def loaded(parameter: torch.Tensor, value: Any) -> Any:
        return functools.reduce(
            lambda value, fitted: fitted.loaded_state(parameter, value), list(_fitted.values()), value
        )

    calls.watch()
    calls.finders.append(
        lambda module: next(filter(None, (it.runner_of(module) for it in list(_fitted.values()))), None)
    )
    optimizer_module.register_optimizer_step_pre_hook(notice)
    _private.on_loaded_state(loaded)


def _before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if closure and optimizers.is_separable(optimizer):
        with torch.enable_grad():
            value = closure()
        args, kwargs = args[:1], {**kwargs, "closure": lambda: value}
    for fitted in [it for it in _fitted.values() if it.steps(optimizer)]:
        fitted.before_step(optimizer)
    return args, kwargs


def _after_step(optimizer: Optimizer, *_: Any) -> None:
    for fitted in reversed(list(_fitted.values())):
        fitted.after_step(optimizer)
