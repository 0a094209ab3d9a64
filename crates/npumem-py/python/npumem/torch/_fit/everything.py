"""Applies `make_fit` to whatever a script trains, as one model."""

import gc
from collections.abc import Callable

import torch
from torch import nn

from .. import _private
from .._alive import all_alive
from . import calls, fit_apart, has_any
from .model import Fitted


class Everything:
    def __init__(self, budget: int | None, host: int | None) -> None:
        self._budget, self._host = budget, host
        self.fitted: Fitted | None = None

    def start(self) -> None:
        # Its kernels would be hidden from the tape.
        torch.compiler.set_stance("force_eager")
        calls.watch()
        calls.finders.insert(0, self._runner_of)

    def _runner_of(self, module: nn.Module) -> calls.Run | None:
        is_known = self.fitted is not None and self.fitted.has_part(module)
        if not is_known and torch.is_grad_enabled() and not _private.current_autograd_node():
            self._meet(module)
        return self.fitted.runner_of(module) if self.fitted else None

    def _meet(self, module: nn.Module) -> None:
        """All that are on its device share the budget, such as a reference model or a discriminator."""
        weight = next((it for it in module.parameters() if it.requires_grad), None)
        if weight is None or (has_any() and not self.fitted):
            return
        # A model that the script has dropped must go.
        self.fitted = None
        gc.collect()
        gc.unfreeze()
        alive = [it for it in all_alive(nn.Module) if "_modules" in vars(it)]
        parts = {id(part) for it in alive for part in it.children()}
        is_here: Callable[[nn.Module], bool] = lambda root: any(
            it.device == weight.device for it in root.parameters()
        )
        whole = nn.ModuleList(it for it in alive if id(it) not in parts and is_here(it))
        self.fitted = fit_apart(whole, self._budget, self._host)
