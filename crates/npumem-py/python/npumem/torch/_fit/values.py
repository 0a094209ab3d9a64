"""What a tape knows of a storage's content, and how that is made again."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch

from .link import Arrival, Stored, view_of

# A module, an operator, and how often that has come before in this module.
KernelKey = tuple[int, str, int]
# A kernel, and the place of one of its results.
ValueKey = tuple[KernelKey, int]


class Value:
    """Once something has claimed it, it always has at least one of its bytes, a copy on the host, and a recipe."""

    __slots__ = (
        "__weakref__",
        "arrival",
        "data",
        "is_kept",
        "is_pending",
        "is_read",
        "key",
        "lent",
        "recipe",
        "saved_as",
        "stored",
    )

    def __init__(self, key: ValueKey | None) -> None:
        self.key = key
        self.data: torch.UntypedStorage | None = None
        self.arrival: Arrival | None = None
        self.stored: Stored | None = None
        self.recipe: Recipe | None = None
        # Its bytes, for as long as anyone else has them.
        self.lent: weakref.ref[torch.UntypedStorage] | None = None
        self.is_kept = False
        # The model's code still has its storage, and may write it unseen.
        self.is_pending = False
        # A recipe needs it as it is now.
        self.is_read = False
        self.saved_as: weakref.ref[Content] | None = None

    def at_hand(self) -> torch.UntypedStorage | None:
        if self.arrival:
            self.data, self.arrival = self.arrival.wait(), None
        return self.data if self.data is not None or not self.lent else self.lent()


class Content:
    """What autograd has saved of a storage. As in eager mode, it follows a write that changes no version."""

    __slots__ = ("__weakref__", "number", "value")

    def __init__(self, value: Value, number: int | None) -> None:
        self.become(value, number)

    def become(self, value: Value, number: int | None) -> None:
        """`number` is the value's in a survey."""
        self.value, self.number, value.saved_as = value, number, weakref.ref(self)


class View(NamedTuple):
    value: Value
    dtype: torch.dtype
    shape: torch.Size
    stride: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor, value: Value) -> "View":
        return cls(value, tensor.dtype, tensor.shape, tensor.stride(), int(tensor.storage_offset()))

    def over(self, storage: torch.UntypedStorage) -> torch.Tensor:
        return view_of(storage, *self[1:])


class Recipe:
    """A kernel with its operands, of which those on the device are views of values."""

    def __init__(self, op: Any, operands: Any, device: torch.device, is_random: bool) -> None:
        self.op, self.operands, self._device = op, operands, device
        self._random_state = _random_state(device) if is_random else None
        # For a kernel that writes its first operand, the size of that storage.
        self.written_bytes = 0
        # Each weight that it reads, and a sample of it as it was.
        self.samples: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.results: list[weakref.ref[Value] | None] = []

    def randomness(self) -> Any:
        return nullcontext() if self._random_state is None else _replaying(self._device, self._random_state)


def _random_state(device: torch.device) -> torch.Tensor:
    if device.type != "cpu":
        state: torch.Tensor = getattr(torch, device.type).get_rng_state(device)
        return state
    state = torch.get_rng_state()
    return torch.frombuffer(bytearray(len(state)), dtype=torch.uint8).copy_(state)


@contextmanager
def _replaying(device: torch.device, state: torch.Tensor) -> Iterator[None]:
    def restore(state: torch.Tensor) -> None:
        if device.type == "cpu":
            torch.set_rng_state(state)
        else:
            getattr(torch, device.type).set_rng_state(state, device)

    now = _random_state(device)
    restore(state)
    try:
        yield
    finally:
        restore(now)
