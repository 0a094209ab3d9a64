"""Kernels that do a whole layer's work. With fake tensors they report none of the memory that this takes."""

from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch

WRITTEN_OUT = "{} is counted as its separate operations. A real run may use one fused kernel, which can need twice as much."


def open_up(stack: ExitStack) -> set[str]:
    """Returns a set that gets a note for each such layer that runs."""
    notes: set[str] = set()

    def write_out(layer: type[torch.nn.Module], in_training: bool) -> None:
        forward = layer.forward

        def unfused(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
            if in_training or not module.training:
                notes.add(WRITTEN_OUT.format(layer.__name__))
            with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
                return forward(module, *args, **kwargs)

        stack.enter_context(mock.patch.object(layer, "forward", unfused))

    write_out(torch.nn.LSTM, in_training=True)
    write_out(torch.nn.MultiheadAttention, in_training=False)
    stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
    torch.backends.mha.set_fastpath_enabled(False)
    return notes
