"""Tracing would turn upsampling into many kernels, which need several times its memory and give other bits."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from .. import _private

UPSAMPLING = (
    "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d",
    "_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d",
    "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d",
)  # fmt: skip


@contextmanager
def whole_upsampling() -> Iterator[None]:
    with ExitStack() as stack:
        for name in UPSAMPLING:
            packet = getattr(torch.ops.aten, name)
            for op in (packet.default, packet.vec):
                stack.enter_context(_private.without_decomposition(op))
        yield
