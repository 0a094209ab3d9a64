"""Copies to the host and back. On a card they run beside the kernels."""

import time
import weakref
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from .. import _private
from . import hollow
from .host import Host
from .watcher import quiet

MEASURED_BYTES = 32 << 20
# A copy within the CPU's memory, into pages that are new.
CPU_BYTES_PER_SECOND = 3e9


def bytes_in(storage: torch.UntypedStorage) -> torch.Tensor:
    return view_of(storage, torch.uint8, (storage.nbytes(),), (1,), 0)


def view_of(
    storage: torch.UntypedStorage, dtype: torch.dtype, shape: Any, stride: Any, offset: int
) -> torch.Tensor:
    view: torch.Tensor = _private.empty(0, dtype=dtype, device=storage.device).set_(
        storage, offset, shape, stride
    )
    return hollow.Hollow.of(view) if hollow.is_hollow(storage) else view


def _hollow_copy(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    return hollow.new_storage(storage.nbytes(), hollow.blanks[storage])


@dataclass(eq=False)
class Stored:
    """Bytes on the host."""

    bytes: torch.Tensor
    # The weight that they are, or whose gradient they are.
    owner: int | None = None
    # The event at which they have arrived, if they may not have.
    done: Any = None
    # A token of each view. While the script holds one, the bytes must stay here.
    views: weakref.WeakSet[Any] = field(default_factory=weakref.WeakSet)

    def settled(self) -> torch.Tensor:
        """For the host's own code to read."""
        if self.done:
            self.done.synchronize()
        self.done = None
        return self.bytes


class Arrival:
    """Bytes on their way to the device."""

    def __init__(self, link: "Link", storage: torch.UntypedStorage, done: Any) -> None:
        self._link, self._storage, self._done = link, storage, done

    def wait(self) -> torch.UntypedStorage:
        if self._done:
            self._link.wait(self._done)
        self._done = None
        return self._storage

    def __del__(self) -> None:
        # Or the copy could write into the next tensor that gets these bytes.
        self.wait()


class _Habits:
    """Weights and gradients are wanted in the same order in every step."""

    def __init__(self) -> None:
        self.by_owner: weakref.WeakValueDictionary[int, Stored] = weakref.WeakValueDictionary()
        # Two owners, as one alone would not tell the forward pass from the backward.
        self._latest = 0, 0
        self._followers: dict[tuple[int, int], int] = {}

    def after(self, owner: int) -> Stored | None:
        self._followers[self._latest] = owner
        self._latest = self._latest[1], owner
        return self.by_owner.get(self._followers.get(self._latest, 0))


class Link:
    def __init__(self, device: torch.device, host_bytes: int | None) -> None:
        self.device, self.host = device, Host(device.type != "cpu", host_bytes)
        # So many bytes on the device may be leaving, or coming before they are wanted.
        self._allowance = 0
        self._leaving: deque[tuple[torch.UntypedStorage, Any]] = deque()
        self._coming: dict[Stored, Arrival] = {}
        self._habits = _Habits()
        self._driver: Any = None if device.type == "cpu" else getattr(torch, device.type)

    @cached_property
    def _streams(self) -> tuple[Any, Any]:
        return self._driver.Stream(self.device), self._driver.Stream(self.device)

    def current_stream(self) -> Any:
        return self._driver and self._driver.current_stream(self.device)

    def wait(self, event: Any) -> None:
        self.current_stream().wait_event(event)

    def _copy(self, way: int, target: torch.Tensor, source: torch.Tensor, after: Any) -> Any:
        if not self._driver:
            target.copy_(source)
            return None
        stream = self._streams[way]
        stream.wait_stream(self.current_stream())
        if after:
            stream.wait_event(after)
        with self._driver.stream(stream):
            target.copy_(source, non_blocking=True)
        return stream.record_event()

    def store(self, storage: torch.UntypedStorage, owner: int | None = None, is_once: bool = False) -> Stored:
        """The storage must not be written before `drain`."""
        if storage in hollow.blanks:
            with quiet:
                return Stored(bytes_in(_hollow_copy(storage)), owner)
        stored = Stored(self.host.take(storage.nbytes(), is_once), owner)
        if owner:
            self._habits.by_owner[owner] = stored
        self.store_into(stored, storage)
        return stored

    def store_into(self, stored: Stored, storage: torch.UntypedStorage) -> None:
        self._coming.pop(stored, None)
        with quiet, torch.no_grad():
            stored.done = self._copy(0, stored.bytes, bytes_in(storage), None)
        if stored.done:
            self._leaving.append((storage, stored.done))
            self._leave_only(self._allowance - sum(len(it.bytes) for it in self._coming))

    def _leave_only(self, allowance: int) -> None:
        """The kernels wait for the oldest copies, whose bytes may then be used again."""
        while self._leaving and sum(it.nbytes() for it, _ in self._leaving) >= allowance:
            self.wait(self._leaving[0][1])
            self._leaving.popleft()

    def drain(self) -> None:
        self._coming.clear()
        self._leave_only(0)

    def allow(self, allowance: int) -> None:
        self.drain()
        self._allowance = allowance

    def settle(self) -> None:
        """The host's own code may then read all that was stored."""
        self.drain()
        if self._driver:
            self._streams[0].record_event().synchronize()

    def load(self, stored: Stored) -> Arrival:
        if isinstance(stored.bytes, hollow.Hollow):
            return Arrival(self, _hollow_copy(stored.bytes.untyped_storage()), None)
        with quiet, torch.no_grad():
            target = torch.empty(len(stored.bytes), dtype=torch.uint8, device=self.device)
            return Arrival(self, target.untyped_storage(), self._copy(1, target, stored.bytes, stored.done))

    def fetch(self, stored: Stored) -> torch.UntypedStorage:
        """Also sends for the weight or gradient that came next the last time."""
        arrival = self._coming.get(stored)
        self._coming.clear()
        arrival = arrival or self.load(stored)
        likely = self._habits.after(stored.owner) if stored.owner else None
        if likely and len(likely.bytes) <= self._allowance:
            self._leave_only(self._allowance - len(likely.bytes))
            self._coming[likely] = self.load(likely)
        return arrival.wait()

    def speed(self, room: int) -> float:
        """Of the slower direction, in bytes a second. The copy that shows it takes at most `room`."""
        if not self._driver:
            return CPU_BYTES_PER_SECOND
        with quiet:
            stored = Stored(self.host.new_bytes(max(1, min(MEASURED_BYTES, room)), "pinned"))
            storage = self.load(stored).wait()
            seconds = []
            for source, target in ((bytes_in(storage), stored.bytes), (stored.bytes, bytes_in(storage))):
                self._driver.synchronize(self.device)
                began = time.perf_counter()
                target.copy_(source, non_blocking=True)
                self._driver.synchronize(self.device)
                seconds.append(time.perf_counter() - began)
        return len(stored.bytes) / max(seconds)
