"""Applies `make_fit` to whatever a script trains, as one model."""

import gc
from collections.abc import Callable
from typing import Any

import torch
import wrapt
from torch import nn

from .. import _private
from . import fit_apart, has_any
from .model import Fitted


class Everything:
    def __init__(self, budget: int | None, host: int | None) -> None:
        self._budget, self._host = budget, host
        self.fitted: Fitted | None = None
        self._known: set[int] = set()
        self._is_running = False

    def start(self) -> None:
        # Its kernels would be hidden from the tape.
        torch.compiler.set_stance("force_eager")
        wrapt.wrap_function_wrapper(nn.Module, _private.CALL_MODULE, self._call)

    def _call(self, real: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
        if self._is_running or _private.current_autograd_node():
            return real(*args, **kwargs)
        if id(module) not in self._known and torch.is_grad_enabled():
            self._meet(module)
        self._is_running = True
        try:
            if self.fitted and id(module) in self._known:
                return self.fitted.forward(real, args, kwargs, id(module))
            return real(*args, **kwargs)
        finally:
            self._is_running = False

    def _meet(self, module: nn.Module) -> None:
        """All that are on its device share the budget, such as a reference model or a discriminator."""
        weight = next((it for it in module.parameters() if it.requires_grad), None)
        if weight is None or (has_any() and not self.fitted):
            return
        # A model that the script has dropped must go.
        self.fitted = None
        gc.collect()
        gc.unfreeze()
        alive = [it for it in gc.get_objects() if issubclass(type(it), nn.Module) and "_modules" in vars(it)]
        parts = {id(part) for it in alive for part in it.children()}
        is_here: Callable[[nn.Module], bool] = lambda root: any(
            it.device == weight.device for it in root.parameters()
        )
        whole = nn.ModuleList(it for it in alive if id(it) not in parts and is_here(it))
        self._known = {id(it) for it in whole.modules() if next(it.parameters(), None) is not None}
        self.fitted = fit_apart(whole, self._budget, self._host)
