"""What evaluations have given the script. It is on the device for as long as the script holds it."""

import weakref
from typing import Any

import torch

from .. import _private
from .operators import is_plain
from .shapes import tensors_among
from .survey import SMALL_SCRATCH_BYTES

# A plan leaves at least this part of the budget for them, if it can.
LEAST_PART = 64


class Results:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        # A call may also give what it did not make, such as a buffer.
        self.lasting: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        # By the key of each storage.
        self.sizes: dict[int, int] = {}
        self.held_bytes = 0

    def storages_in(self, value: Any) -> set[torch.UntypedStorage]:
        here = (it for it in tensors_among(value) if is_plain(it) and it.device == self.device)
        return {it.untyped_storage() for it in here}

    def bytes_of(self, storage: torch.UntypedStorage) -> int:
        """0 if it is none of them."""
        return self.sizes.get(_private.storage_key(storage), 0)

    def amounts_to_plan_for(self, budget: int) -> tuple[int, ...]:
        """A generous one, so that few need a plan, and a close one. A few numbers fit in a kernel's scratch."""
        if self.held_bytes <= SMALL_SCRATCH_BYTES // 2:
            return (0,)
        generous = 1 << max(self.held_bytes, budget // LEAST_PART).bit_length()
        unit = 1 << (self.held_bytes.bit_length() - 4)
        return generous, -(-self.held_bytes // unit) * unit

    def add(self, storages: set[torch.UntypedStorage]) -> None:
        for storage in storages:
            if (key := _private.storage_key(storage)) not in self.sizes and storage not in self.lasting:
                self.sizes[key] = storage.nbytes()
                self.held_bytes += storage.nbytes()
                weakref.finalize(storage, self._forget, key)

    def _forget(self, key: int) -> None:
        self.held_bytes -= self.sizes.pop(key)
