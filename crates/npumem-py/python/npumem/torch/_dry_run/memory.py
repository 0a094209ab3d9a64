"""Where each storage of a dry run lies, and what is known of its values.

A card's tensor is a plain tensor on "meta", so every subclass and every version of PyTorch takes it. A tensor on the
host is a real one. If its values are not known, its memory is never touched, and so takes none.
"""

import mmap
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch

from .. import _private
from .ledger import NO_MODULE, Block, Category, Ledger

META = torch.device("meta")
CPU = torch.device("cpu")
# As a kernel's `device`: the card, and the real "meta". With no index, it is wherever the operands are.
NAMED_CARD = torch.device("meta", 0)
NAMED_META = torch.device("meta", 1)

# The system refuses a single allocation that is larger than its memory, even if nothing touches it.
LARGEST_ALLOCATION = 2 << 30
NO_RESERVE = 0x4000

is_meta = _private.TensorBase.is_meta.__get__


class Place(Enum):
    CARD = "card"
    HOST = "host"
    NOWHERE = "meta"


@dataclass(eq=False, slots=True)
class Memory:
    place: Place
    is_known: bool
    # The values of a card's storage. The host's are in the storage itself.
    values: torch.UntypedStorage | None = None
    # What stands for each value that is not known.
    guess: bool | int | float = 1.0
    # Other guesses need no trying: it is the worst case, or says that a number is finite.
    is_guess_safe: bool = False
    # It is known only because something before it was made up.
    is_made_up: bool = False
    # It is outside the allocator, as what `make_fit` keeps on the host is.
    is_outside: bool = False
    block: Block | None = None
    # For what the iterations that were not run would have added to it.
    extra: Block | None = None
    watcher: Any = None

    def forget(self) -> None:
        self.is_known = False
        self.values = None


def hollow(size: int) -> torch.Tensor:
    """Bytes on the host that take no memory until they are written."""
    if size <= LARGEST_ALLOCATION:
        return _private.empty(size, dtype=torch.uint8, device=CPU)
    return torch.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | NO_RESERVE), dtype=torch.uint8)


class Memories:
    """A storage on the host has no entry as long as it is known and does not count."""

    def __init__(self, ledger: Ledger, counted: Place) -> None:
        self._ledger = ledger
        self.counted: Place | None = counted
        self.by_key: dict[int, Memory] = {}
        self.on_free: Any = None

    def of(self, tensor: torch.Tensor) -> Memory | None:
        try:
            return self.by_key.get(tensor.untyped_storage()._cdata)
        except (NotImplementedError, RuntimeError, ValueError):
            # A sparse tensor, a lazy parameter, or a wrapper of torch.func's.
            return None

    def add(self, storage: torch.UntypedStorage, place: Place, is_known: bool) -> Memory:
        key = storage._cdata
        memory = self.by_key[key] = Memory(place, is_known)
        memory.watcher = weakref.ref(storage, lambda _: self._end(key))
        return memory

    def ensure(self, tensor: torch.Tensor) -> Memory:
        """For a tensor that no kernel of the dry run may have made."""
        on_host = not is_meta(tensor)
        return self.of(tensor) or self.add(
            tensor.untyped_storage(), Place.HOST if on_host else Place.CARD, on_host
        )

    def count(
        self, memory: Memory, size: int, category: Category, module: str, operator: str
    ) -> Block | None:
        """Gives it a block of this size, in place of any that it had."""
        older = memory.block
        if older:
            self._ledger.free(older)
            category = older.category
        memory.block = None
        if size and memory.place is self.counted and not memory.is_outside:
            memory.block = self._ledger.allocate(size, category, module, operator, self._ledger.stack())
        return memory.block

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """For work that the real job does not do."""
        counted, self.counted = self.counted, None
        try:
            yield
        finally:
            self.counted = counted

    def _end(self, key: int) -> None:
        memory = self.by_key.pop(key)
        if memory.extra:
            self._ledger.free(memory.extra)
        if memory.block:
            self._ledger.free(memory.block)
            self.on_free(memory.block)

    def adopt(self, weight: torch.Tensor) -> Memory:
        """For a weight that was made before the dry run."""
        memory = self.ensure(weight)
        if is_meta(weight):
            memory.place = Place.NOWHERE
        self.count(memory, weight.untyped_storage().nbytes(), "parameters", NO_MODULE, "")
        return memory
