"""Runs one kernel at a time, for the rest of a step that `make_fit` refuses in another process."""

import sys
from functools import cache
from operator import attrgetter
from typing import Any

import torch

from ..._estimate.trial import Device, Trial
from ..._native import Error
from .. import _masks, _private, _scratch
from .._fit.link import view_of
from .._fit.sizer import Answer, Described, describe_results
from .._operands import signature_of, tensors_in
from . import DryRun
from .kernels import cpu
from .sizes import Unsized
from .values import is_float


class SingleKernels:
    def __init__(self, device: Device) -> None:
        trial = Trial(device, card_name="", card_bytes=sys.maxsize)
        self._dry_run = DryRun(trial)
        self._dry_run.start()
        self._dry_run.watch_this_thread()
        self._dry_run.ledger.enter("passes")
        # Choices are then spread as a model's are.
        self._dry_run.owners.is_working = True
        # Floats have no values to remember.
        self._storages: dict[int, torch.UntypedStorage] = {}
        self._scratch: dict[Any, int] = {}

    def _number(self, tensor: torch.Tensor) -> int | None:
        if is_float(tensor):
            return None
        number = _private.storage_key(storage := tensor.untyped_storage())
        self._storages[number] = storage
        return number

    def _new_storage(self, described: Described) -> torch.UntypedStorage:
        raw = _private.empty(described.storage_bytes, dtype=torch.uint8)
        self._dry_run.memories.ensure(raw).forget()
        if described.values:
            with _private.disable_modes():
                values = torch.frombuffer(bytearray(described.values), dtype=torch.uint8)
                self._dry_run.dispatcher.values.keep(raw, values, is_made_up=False)
        return raw.untyped_storage()

    def _tensor(self, it: Described) -> torch.Tensor:
        storage = self._new_storage(it) if it.number is None else self._storages[it.number]
        with _private.disable_modes():
            return view_of(storage, it.dtype, it.shape, it.stride, it.offset)

    def _measured_scratch(self, op: Any, args: Any, kwargs: Any) -> int:
        """As a survey on the CPU would find it."""
        if self._dry_run.trial.device != "cpu" or not _scratch.may_have_any(op, args, kwargs):
            return 0
        values = self._dry_run.dispatcher.values
        with _private.disable_modes():
            counts = [
                int(it.count_nonzero()) if values.knows(it) else it.numel() for it in _masks.of(op, args)
            ]
        if (signature := (*signature_of(op, args, kwargs), *counts)) not in self._scratch:
            measurement = _scratch.measure(op, args, kwargs, cpu.THREADS, counts)
            self._scratch[signature] = measurement.scratch_bytes if measurement else 0
        return self._scratch[signature]

    def answer(self, name: str, args: Any, kwargs: Any) -> Answer:
        ledger, op = self._dry_run.ledger, attrgetter(name)(torch)
        args, kwargs = _private.map_only(Described, self._tensor, (args, kwargs))
        operands = tensors_in([args, kwargs])
        ledger.kernels.clear()
        ledger.gaps.clear()
        ledger.peak_bytes = ledger.live_bytes
        try:
            results = op(*args, **kwargs)
        except Unsized:
            results = None
        if ledger.gaps:
            raise Error(f"a dry run cannot size `{name.removeprefix('ops.')}`")
        # What lived only within it, if it is several kernels, and the largest scratch of those.
        scratch = (
            ledger.peak_bytes
            - ledger.live_bytes
            + max((it.scratch_bytes for it in ledger.kernels), default=0)
        )
        if ledger.kernels:
            scratch = max(scratch, self._measured_scratch(op, args, kwargs))
        written = {number for it in ledger.kernels for number in it.modifies}
        memories = map(self._dry_run.memories.of, operands)
        numbers = [
            self._number(it) if memory and memory.block and memory.block.number in written else None
            for it, memory in zip(operands, memories)
        ]
        return Answer(describe_results(results, operands, self._number), scratch, numbers)


@cache
def _kernels(kind: str) -> SingleKernels:
    return SingleKernels("cpu" if kind == "cpu" else "npu" if kind == "npu" else "cuda")


def answer(kind: str, name: str, args: Any, kwargs: Any) -> Answer:
    """For the function of `torch` with this name, on a device of this kind."""
    return _kernels(kind).answer(name, args, kwargs)
