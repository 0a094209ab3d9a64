"""The CPU kernels whose scratch can decide a step's peak. A dry run runs each distinct one once, to measure it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._costs import bytes_of
from .._scratch import Scratch

aten = torch.ops.aten
# A kernel that works on more than this is not run.
MAX_BYTES = 256 << 20
CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
# A dry run meets these only where they are small enough.
WHOLE_LAYERS = (
    aten.mkldnn_rnn_layer.default,
    aten.mkldnn_rnn_layer_backward.default,
    aten._transformer_encoder_layer_fwd.default,
    aten._native_multi_head_attention.default,
)
TOO_LARGE = f"The scratch of `{{}}` on over {MAX_BYTES >> 20} MiB is not counted."


class MeasuredKernels:
    def __init__(self, notes: set[str]) -> None:
        self._scratch = Scratch()
        self._notes = notes

    def scratch_bytes(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> int:
        if op in CONVOLUTIONS and bytes_of([args, result]) > MAX_BYTES:
            self._notes.add(TOO_LARGE.format(op.overloadpacket.__name__))
            return 0
        return self._scratch.bytes(op, args, kwargs) if op in CONVOLUTIONS + WHOLE_LAYERS else 0

    def with_workspace(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
        """An LSTM's last result is what it keeps for the backward pass. With fake tensors, that is empty."""
        if op is not aten.mkldnn_rnn_layer.default or not torch.is_grad_enabled():
            return result
        workspace_bytes = self._scratch.measure(op, args, kwargs).result_bytes[-1]
        return (*result[:-1], torch.empty(workspace_bytes, dtype=torch.uint8))
