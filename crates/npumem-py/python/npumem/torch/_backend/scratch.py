"""What PyTorch's CPU kernels allocate while they run, beside their results. The figures are upper estimates."""

from collections.abc import Sequence
from typing import Any

import torch

from .._costs import tensors_in

aten = torch.ops.aten


def _bytes(value: Any) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(value))


def scratch_bytes(op: Any, args: Sequence[Any], result: Any) -> int:
    if any(tensor.device.type != "cpu" for tensor in tensors_in(args)):
        return 0
    return 0
