"""A write through `.data` changes no version, so a few of a weight's entries show whether it has changed."""

import torch

from .. import _private
from .hosted import Hosted
from .watcher import quiet

ENTRIES = 31


def sample_of(weight: torch.Tensor) -> torch.Tensor:
    """A copy, on the CPU if the weight waits there."""
    with quiet, _private.without_any_autocast():
        weight = weight.on_host() if isinstance(weight, Hosted) else weight.detach()
        # Along the diagonal, so that they are of many rows and columns.
        count = min(ENTRIES, max(weight.shape, default=1), weight.numel())
        step = sum(
            max(size - 1, 0) // max(count - 1, 1) * stride
            for size, stride in zip(weight.shape, weight.stride())
        )
        picked = weight.as_strided((count,), (step,))
        return picked.clone(memory_format=torch.contiguous_format)
