"""Memory on the host, within its share. On the CPU, that is memory outside PyTorch's allocator."""

import mmap
import os
import tempfile
import weakref
from typing import Literal

import torch

from ..._native import Error
from .watcher import quiet

Place = Literal["pinned", "pageable", "file"]

_ON_HOST: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def is_on_host(tensor: torch.Tensor) -> bool:
    """Whether we have put it there."""
    return tensor.untyped_storage() in _ON_HOST


def _in_a_file(size: int) -> mmap.mmap:
    with tempfile.TemporaryFile() as file:
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            raise Error(
                f"what exceeds the host's share cannot wait in {tempfile.gettempdir()}: {error.strerror}; "
                "give the host more, or set TMPDIR"
            ) from None
        return mmap.mmap(file.fileno(), size)


class Host:
    def __init__(self, can_pin: bool, most_bytes: int | None) -> None:
        self._can_pin, self._most_bytes = can_pin, most_bytes
        self.used_bytes = 0

    def footprint(self, size: int) -> int:
        """PyTorch pins powers of two."""
        return 1 << (size - 1).bit_length() if self._can_pin and size else size

    def has_room(self, size: int) -> bool:
        return self._most_bytes is None or self.used_bytes + self.footprint(size) <= self._most_bytes

    def take(self, size: int, is_once: bool = False) -> torch.Tensor:
        """PyTorch keeps pinned memory for ever, so what only a first step stores is not pinned."""
        place: Place = "pinned" if self._can_pin and not is_once else "pageable"
        taken = self.footprint(size) if place == "pinned" else size
        if not self.has_room(size):
            place, taken = "file", 0
        with quiet:
            made = self.new_bytes(size, place)
        _ON_HOST.add(made.untyped_storage())
        self._count(taken)
        weakref.finalize(made.untyped_storage(), self._count, -taken)
        return made

    def new_bytes(self, size: int, place: Place) -> torch.Tensor:
        if place == "pinned":
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        memory = (_in_a_file if place == "file" else bytearray)(max(size, 1))
        return torch.frombuffer(memory, dtype=torch.uint8)[:size]

    def _count(self, size: int) -> None:
        self.used_bytes += size
