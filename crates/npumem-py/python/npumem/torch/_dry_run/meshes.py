"""A device mesh needs its ranks as real numbers, and must name the CPU, where a dry run's tensors lie."""

from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch

from .. import _private


def keep_on_cpu(stack: ExitStack) -> None:
    from torch.distributed.device_mesh import DeviceMesh

    initialise = DeviceMesh.__init__

    def real(ranks: torch.Tensor) -> torch.Tensor:
        numbers = ranks.tolist()
        with _private.disable_modes():
            return torch.tensor(numbers, dtype=ranks.dtype)

    def with_real_ranks(*args: Any, **kwargs: Any) -> None:
        args, kwargs = _private.tree_map_only(_private.FakeTensor, real, (args, kwargs))
        with _private.disable_modes():
            initialise(*args, **kwargs)

    stack.enter_context(mock.patch.multiple(DeviceMesh, __init__=with_real_ranks, device_type="cpu"))
