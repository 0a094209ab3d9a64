"""One call of an operator, and what it will take, as far as that can be known before it runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from .. import _masks, _private, _scratch
from .._operands import map_tensors, meta_like, signature_of, tensors_in
from .hollow import blank_of
from .hosted import Hosted
from .operators import is_plain, kind_of


@dataclass
class Kernel:
    op: Any
    args: Any
    kwargs: Any
    # In a dry run they have no values.
    can_count_masks: bool
    # Those of its results, if it has been measured.
    measured_bytes: int | None = None

    @cached_property
    def operands(self) -> list[torch.Tensor]:
        return tensors_in([self.args, self.kwargs])

    @cached_property
    def signature(self) -> tuple[Any, ...]:
        return signature_of(self.op, self.args, self.kwargs)

    @cached_property
    def mask_counts(self) -> tuple[int, ...]:
        return _masks.counts(self.op, self.args) if self.can_count_masks else ()

    @property
    def key(self) -> tuple[Any, ...]:
        """Calls with the same one take the same memory."""
        return *self.signature, *self.mask_counts

    def run(self) -> Any:
        return self.op(*self.args, **self.kwargs)

    def is_for(self, device: torch.device) -> bool:
        """Whether it is an ordinary one, whose results will be there."""
        named = self.kwargs.get("device")
        places = [named] if named else [it.device for it in self.operands]
        is_ordinary = not kind_of(self.op).is_collective and all(
            isinstance(it, Hosted)
            or (it.layout == torch.strided and not (it.is_nested or _private.is_wrapper(type(it))))
            for it in self.operands
        )
        return is_ordinary and not _private.is_faking() and any(it.type == device.type for it in places)

    def result_bytes(self, known: dict[Any, int]) -> int:
        """0 if only running it would tell. It adds to what is `known`."""
        if self.measured_bytes is not None or self.key not in known:
            known[self.key] = self._bytes_on_meta() if self.measured_bytes is None else self.measured_bytes
        return known[self.key]

    def _bytes_on_meta(self) -> int:
        if kind_of(self.op).writes:
            return 0
        try:
            if self.mask_counts:
                return _masks.result_bytes(self.op, self.args, self.mask_counts)
            with _private.disable_modes():
                args, kwargs = map_tensors(meta_like, (self.args, self.kwargs))
                results = self.op(*args, **{**kwargs, **({"device": "meta"} if "device" in kwargs else {})})
        except Exception:  # noqa: BLE001
            return 0
        made = {it.untyped_storage() for it in tensors_in(results) if is_plain(it)}
        return sum(it.nbytes() for it in made - {it.untyped_storage() for it in tensors_in([args, kwargs])})

    def scratch_bytes(self, device: torch.device, known: dict[Any, int]) -> int | None:
        """None if only its own run will show it. On the CPU it is measured, and added to what is `known`."""
        op, args, kwargs = self.op, self.args, self.kwargs
        is_real = all(isinstance(it, Hosted) or (is_plain(it) and not blank_of(it)) for it in self.operands)
        if op.namespace == "c10d" or not is_real or not _scratch.may_have_any(op, args, kwargs):
            return 0
        if self.key not in known and device.type == "cpu":
            has_generator = any(isinstance(it, torch.Generator) for it in kwargs.values())
            is_harmless = op.namespace == "aten" and self.operands and not has_generator
            threads = torch.get_num_threads()
            measured = _scratch.measure(op, args, kwargs, threads, self.mask_counts) if is_harmless else None
            known[self.key] = measured.scratch_bytes if measured else 0
            self.measured_bytes = measured.made_bytes if measured else None
        return known.get(self.key)
