"""Applies `make_fit` to whatever a script trains, as one model."""

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

from .. import _private
from .._alive import all_alive
from . import calls, checkpoints, decoding, fit_apart, has_any
from .model import Fitted


class Everything:
    def __init__(self, budget: int | None, host: int | None) -> None:
        self._budget, self._host = budget, host
        self.fitted: Fitted | None = None
        self._has_trained = False

    def start(self) -> None:
        # Its kernels would be hidden from the tape.
        torch.compiler.set_stance("force_eager")
        calls.watch()
        calls.finders.insert(0, self._runner_of)
        decoding.owners.add(self)
        nn.modules.module.register_module_module_registration_hook(lambda owner, *_: decoding.watch(owner))

    def _runner_of(self, module: nn.Module) -> calls.Run | None:
        if not _private.current_autograd_node():
            self._notice(module, checkpoints.is_training())
        return self.fitted.runner_of(module) if self.fitted else None

    def decoding(self, module: nn.Module) -> AbstractContextManager[None]:
        self._notice(module, is_training=False)
        return self.fitted.decoding(module) if self.fitted else nullcontext()

    def _notice(self, module: nn.Module, is_training: bool) -> None:
        is_known = self.fitted is not None and self.fitted.has_part(module)
        if is_training and not (is_known and self._has_trained):
            # The first step shows which device is meant.
            if (weight := next((it for it in module.parameters() if it.requires_grad), None)) is not None:
                self._has_trained = True
                self._meet(weight.device)
        elif not (is_known or self._has_trained):
            # Beside a card, the CPU may only prepare the data.
            card = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
            weight = next(module.parameters(), None)
            if weight is not None and weight.device.type == (card.type if card else "cpu"):
                self._meet(weight.device)

    def _meet(self, device: torch.device) -> None:
        """All that are there share the budget, such as a reference model or a discriminator."""
        if has_any() and not self.fitted:
            return
        # A model that the script has dropped must go.
        self.fitted = None
        gc.collect()
        gc.unfreeze()
        alive = [it for it in all_alive(nn.Module) if "_modules" in vars(it)]
        parts = {id(part) for it in alive for part in it.children()}
        is_here: Callable[[nn.Module], bool] = lambda root: any(
            it.device == device for it in root.parameters()
        )
        whole = nn.ModuleList(it for it in alive if id(it) not in parts and is_here(it))
        self.fitted = fit_apart(whole, self._budget, self._host)
