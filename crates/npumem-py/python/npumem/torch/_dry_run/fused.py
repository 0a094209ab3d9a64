"""Kernels that do a whole layer's work. With fake tensors they report none of the memory that this takes.

On the CPU, a small one is run to measure it. Any other layer runs as its separate operations.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import nn

from .._costs import bytes_of, tensors_in
from .measured import MAX_BYTES

LSTM_NOTE = (
    "LSTM is counted as its separate operations. A real run uses one fused kernel (on the CPU, `mkldnn_rnn_layer`), "
    "whose workspace is not counted and can double the layer's need."
)
ATTENTION_NOTE = (
    "{} in evaluation is counted as its separate operations. Without gradients a real run uses one fused kernel (`{}`), "
    "whose scratch is not counted. On the CPU that holds all the scores; "
    "`torch.backends.mha.set_fastpath_enabled(False)` avoids it."
)
PADDING_NOTE = (
    "TransformerEncoder in evaluation is counted with its padding. Without gradients a real run packs the batch "
    "(`_nested_tensor_from_mask`), and may need more or less; `enable_nested_tensor=False` stops that."
)
LSTM_GATES = 4


def open_up(stack: ExitStack, is_on_cpu: bool, notes: set[str]) -> None:
    def around(layer: type[nn.Module], context: Callable[..., AbstractContextManager[None]]) -> None:
        forward = layer.forward

        def wrapped(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            with context(module, next(tensors_in([args, kwargs]))):
                return forward(module, *args, **kwargs)

        stack.enter_context(mock.patch.object(layer, "forward", wrapped))

    @contextmanager
    def lstm(module: nn.LSTM, inputs: torch.Tensor) -> Iterator[None]:
        gate_bytes = bytes_of(inputs) // module.input_size * module.hidden_size * LSTM_GATES
        with ExitStack() as settings:
            if not is_on_cpu or gate_bytes + bytes_of([inputs, *module.parameters()]) > MAX_BYTES:
                notes.add(LSTM_NOTE)
                settings.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
            yield

    @contextmanager
    def attention(module: Any, inputs: torch.Tensor) -> Iterator[None]:
        is_layer = isinstance(module, nn.TransformerEncoderLayer)
        with ExitStack() as settings:
            may_fuse = not module.training and torch.backends.mha.get_fastpath_enabled()
            if may_fuse and (not is_on_cpu or _attention_bytes(module, inputs) > MAX_BYTES):
                kernel = "_transformer_encoder_layer_fwd" if is_layer else "_native_multi_head_attention"
                notes.add(ATTENTION_NOTE.format(type(module).__name__, kernel))
                torch.backends.mha.set_fastpath_enabled(False)
                settings.callback(torch.backends.mha.set_fastpath_enabled, True)
            yield

    around(nn.LSTM, lstm)
    around(nn.MultiheadAttention, attention)
    around(nn.TransformerEncoderLayer, attention)
    _keep_padding(stack, notes)


def _attention_bytes(module: Any, inputs: torch.Tensor) -> int:
    """Those of the weights, the scores and the widest activation."""
    is_layer = isinstance(module, nn.TransformerEncoderLayer)
    heads = module.self_attn if is_layer else module
    widest = max(3 * heads.embed_dim, module.linear1.out_features if is_layer else 0)
    token_bytes = (heads.num_heads * inputs.shape[-2] + widest) * inputs.element_size()
    return int(inputs.numel() // inputs.shape[-1] * token_bytes + bytes_of(list(module.parameters())))


def _keep_padding(stack: ExitStack, notes: set[str]) -> None:
    """An encoder would pack a padded batch into a nested tensor, whose size depends on data."""
    forward = nn.TransformerEncoder.forward

    def padded(
        module: Any, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
    ) -> Any:
        if module.use_nested_tensor and not module.training and src_key_padding_mask is not None:
            notes.add(PADDING_NOTE)
        with mock.patch.object(module, "use_nested_tensor", False):
            return forward(module, src, mask, src_key_padding_mask, is_causal)

    stack.enter_context(mock.patch.object(nn.TransformerEncoder, "forward", padded))
