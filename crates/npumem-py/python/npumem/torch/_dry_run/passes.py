"""What a step holds beside its forward and backward passes, and so what it leaves for them."""

from dataclasses import dataclass
from typing import Any

import torch

from .. import _private
from .._costs import tensors_in


@dataclass
class Passes:
    has_backward: bool = False
    has_collectives: bool = False
    has_recurrent_layers: bool = False
    # The most that is live when a forward pass begins.
    held_before_bytes: int = 0
    # The peak of the rest of the step, such as the optimiser's.
    peak_outside_bytes: int = 0
    # Of the weights that get one.
    gradient_bytes: int = 0
    _is_in_forward: bool = False

    def note_kernel(self, inputs: Any, live_bytes: int, made_bytes: int, is_optimizing: bool) -> None:
        if _private.current_autograd_node() is not None:
            self.has_backward = True
            self._is_in_forward = False
        elif is_optimizing or not (self._is_in_forward or _is_differentiated(inputs)):
            self.peak_outside_bytes = max(self.peak_outside_bytes, live_bytes)
        elif not self._is_in_forward:
            self._is_in_forward = True
            self.held_before_bytes = max(self.held_before_bytes, live_bytes - made_bytes)


def _is_differentiated(inputs: Any) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors_in(inputs))
