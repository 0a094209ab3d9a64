"""Kernels whose memory depends on how many entries of a mask are true."""

from typing import Any

import torch

from . import _private
from ._operands import bytes_of, map_tensors, meta_like, tensors_in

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


def result_bytes(op: Any, args: Any, mask_counts: tuple[int, ...]) -> int:
    """Of one that picks entries, or finds their places."""
    name, masks, found = op.overloadpacket.__name__, of(op, args), list(mask_counts)
    if name == "nonzero":
        return found[0] * masks[0].dim() * torch.int64.itemsize
    if name == "masked_select":
        entries = torch.broadcast_shapes(args[0].shape, masks[0].shape).numel()
        return int(found[0] * entries // max(masks[0].numel(), 1) * args[0].element_size())
    with _private.disable_modes():
        indices: list[Any] = []
        for index in map_tensors(meta_like, args[1]):
            is_mask = index is not None and index.dtype == torch.bool
            indices += (
                [index.new_empty(found.pop(0), dtype=torch.int64)] * index.dim() if is_mask else [index]
            )
        return bytes_of(op(meta_like(args[0]), indices))
