"""Kernels whose memory depends on how many entries of a mask are true."""

from typing import Any

import torch

from . import _private
from ._operands import tensors_in

MASKED = ("index", "index_put", "index_put_", "_index_put_impl_", "masked_select", "nonzero")


def of(op: Any, args: Any) -> list[torch.Tensor]:
    """The masks among its operands."""
    name = op.overloadpacket.__name__
    if op.namespace != "aten" or name not in MASKED:
        return []
    return [it for it in tensors_in(args[name != "nonzero"]) if it.dtype == torch.bool]


def counts(op: Any, args: Any) -> tuple[int, ...]:
    masks = of(op, args)
    if not masks:
        return ()
    with _private.disable_modes():
        return tuple(int(it.count_nonzero()) for it in masks)


def result_bytes(op: Any, args: Any) -> int:
    """Of one that picks entries, or finds their places."""
    mask, count = of(op, args)[0], counts(op, args)[0]
    if op.overloadpacket.__name__ == "nonzero":
        return count * mask.dim() * torch.int64.itemsize
    return int(count * args[0].numel() // max(mask.numel(), 1) * args[0].element_size())
