"""What evaluations have given the script. It is on the device for as long as the script holds it."""

import weakref
from typing import Any

import torch

from .. import _private
from .operators import is_plain
from .shapes import tensors_among
from .survey import SMALL_SCRATCH_BYTES


class Results:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        # By the key of each storage.
        self.sizes: dict[int, int] = {}
        self.held_bytes = 0

    def storages_in(self, value: Any) -> set[torch.UntypedStorage]:
        here = (it for it in tensors_among(value) if is_plain(it) and it.device == self._device)
        return {it.untyped_storage() for it in here}

    def bytes_of(self, storage: torch.UntypedStorage) -> int:
        """0 if it is none of them."""
        return self.sizes.get(_private.storage_key(storage), 0)

    def planned_bytes(self) -> int:
        """Rounded up, so that few amounts need a plan. A few numbers fit in a kernel's scratch."""
        unit = 1 << max(self.held_bytes.bit_length() - 4, 0)
        return -(-self.held_bytes // unit) * unit if self.held_bytes > SMALL_SCRATCH_BYTES // 2 else 0

    def add(self, storages: set[torch.UntypedStorage]) -> None:
        for storage in storages:
            if (key := _private.storage_key(storage)) not in self.sizes:
                self.sizes[key] = storage.nbytes()
                self.held_bytes += storage.nbytes()
                weakref.finalize(storage, self._forget, key)

    def _forget(self, key: int) -> None:
        self.held_bytes -= self.sizes.pop(key)
