"""The real torch_npu on the stand-in for CANN, which can copy but has no kernels.

The stand-in does a stream's work only when something waits for it, so a missing wait always shows.
"""

import functools
import sys

import standin
import torch
from isolation import in_child

MIB = 1 << 20
SLOW_COPY_MILLISECONDS = 100

cann = standin.import_torch_npu()
torch_npu = sys.modules["torch_npu"]


def on_card(test):
    """Runs a test on a fresh card, none of whose rules it may break."""

    def run(*arguments, **keywords):
        torch.set_num_threads(1)
        result = test(*arguments, **keywords)
        torch.npu.synchronize()
        assert cann.standinViolations() == 0
        return result

    return functools.wraps(test)(lambda *arguments, **keywords: in_child(run, *arguments, **keywords))


def empty(size, device="npu"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def filled(size, value, device="npu"):
    return torch.full((size,), value, dtype=torch.uint8).to(device)


def values(tensor):
    return set(tensor.cpu().unique().tolist())


def copy_on(stream, source):
    with torch.npu.stream(stream):
        return empty(source.numel()).copy_(source, non_blocking=True)


def slow_copies(stream):
    """From now on, copies pile up in the task queue. torch_npu waits for its first one, so that is made here."""
    with torch.npu.stream(stream):
        copy_on(stream, empty(1))
    stream.synchronize()
    torch.npu.empty_cache()
    cann.standinDelayCopies(SLOW_COPY_MILLISECONDS)
