"""Layers that PyTorch runs as one kernel."""

from typing import Any

import torch
import wrapt

from .. import _private, _scratch
from .._operands import bytes_of, map_tensors
from .dispatch import Dispatcher
from .kernels import cpu
from .ledger import Ledger
from .patching import replace_everywhere


def open_up() -> None:
    """On a card they count as their separate operations, or as on one rank, which hold the same tensors."""
    torch.backends.mha.set_fastpath_enabled(False)
    torch.nn.SyncBatchNorm.forward = torch.nn.BatchNorm1d.forward  # type: ignore[method-assign]
    torch.nn.RNNBase.flatten_parameters = lambda _: None  # type: ignore[method-assign, assignment]


def draw_once() -> None:
    """It would draw again until every value is in range, which no made-up value is."""
    replace_everywhere(
        torch.nn.init,
        "trunc_normal_",
        lambda _real, _, args, kwargs: torch.nn.init.normal_(*args[:1] or [kwargs["tensor"]]),
    )


def measure_padded_encoders(ledger: Ledger, dispatcher: Dispatcher) -> None:
    """The CPU packs a padded batch into a nested tensor, which has no layout to follow. So the encoder really runs."""

    def forward(run: Any, encoder: Any, args: Any, kwargs: Any) -> Any:
        mask = args[2] if len(args) > 2 else kwargs.get("src_key_padding_mask")
        if mask is None or encoder.training or torch.is_grad_enabled() or not encoder.use_nested_tensor:
            return run(*args, **kwargs)
        source = args[0] if args else kwargs["src"]
        scores = source.numel() // source.shape[-1] * source.shape[-2] * encoder.layers[0].self_attn.num_heads
        if not dispatcher.values.knows(mask) or bytes_of(source) + 4 * scores > cpu.MOST_BYTES:
            encoder.use_nested_tensor = False
            return run(*args, **kwargs)
        with _private.disable_modes(), _private.without_module_hooks():
            real_args, real_kwargs = map_tensors(dispatcher.values.real, (args, kwargs))
            scratch_bytes = _scratch.watch(
                lambda: lambda: run(*real_args, **real_kwargs), cpu.THREADS
            ).scratch_bytes
        result = source.clone()
        ledger.kernels[-1] = ledger.kernels[-1]._replace(scratch_bytes=scratch_bytes)
        return result

    wrapt.wrap_function_wrapper(torch.nn.TransformerEncoder, "forward", forward)
