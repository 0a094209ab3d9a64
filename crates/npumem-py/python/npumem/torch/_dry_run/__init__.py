"""Runs a training step on tensors that have shapes and no data, and notes each block and each kernel."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import torch

from ..._native import Error
from .. import _costs, _private
from . import card, data_parallel, eager, fused, meshes, saving
from .optimizers import Optimizers
from .step import Step
from .tracker import Tracker

DEVICES = ("npu", "cuda", "cpu")


def run(make_step: Callable[[], Callable[[], object]], device: str) -> Step:
    """The first step makes the optimiser's state, so the second is the steady one."""
    device = device.partition(":")[0]
    if device not in DEVICES:
        raise Error(f"no device `{device}` is known; use one of {', '.join(DEVICES)}")
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        assumptions = [] if device == "cpu" else card.ASSUMPTIONS
        offloaded_sizes: list[int] = []
        overrides = {} if device == "cpu" else card.emulate(stack, offloaded_sizes)
        # A kernel that refuses its shapes raises an error. PyTorch would log its traceback as well.
        stack.enter_context(mock.patch.object(_private.fake_tensor_log, "disabled", True))
        stack.enter_context(_private.FakeTensorMode(allow_non_fake_inputs=True))
        eager.hide_the_dry_run(stack)
        notes: set[str] = set()
        saving.skip(stack, notes)
        fused.open_up(stack, device == "cpu", notes)
        tracker = Tracker(_costs.CPU if device == "cpu" else _costs.CARD, overrides, notes)
        tracker.start(stack)
        if torch.distributed.is_available():
            meshes.keep_on_cpu(stack)
            data_parallel.stand_in(stack, tracker.mark, notes)
        optimizers = Optimizers(stack)
        step = make_step()
        if not callable(step):
            raise Error(
                f"make_step returned {type(step).__name__}; it must return a function that runs one step"
            )
        for _ in range(2):
            tracker.begin_step()
            step()
            optimizers.check_that_each_stepped()
        seen = tracker.finish([*assumptions, *sorted(notes)])
        return replace(seen, offloaded_bytes=sum(offloaded_sizes))
