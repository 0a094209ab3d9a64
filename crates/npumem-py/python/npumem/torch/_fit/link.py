"""Copies to the host and back. On a card they run beside the kernels, from pinned memory."""

import time
import weakref
from collections import deque
from functools import cached_property
from typing import Any

import torch

from .. import _private
from .watcher import quiet

MEASURED_BYTES = 32 << 20
# A copy within the CPU's memory, into pages that are new.
CPU_BYTES_PER_SECOND = 3e9

_ON_HOST: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def is_on_host(tensor: torch.Tensor) -> bool:
    """Whether a link has put it there."""
    return tensor.untyped_storage() in _ON_HOST


def bytes_in(storage: torch.UntypedStorage) -> torch.Tensor:
    return view_of(storage, torch.uint8, (storage.nbytes(),), (1,), 0)


def view_of(
    storage: torch.UntypedStorage, dtype: torch.dtype, shape: Any, stride: Any, offset: int
) -> torch.Tensor:
    return _private.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, stride)


class Stored:
    """Bytes on the host. `done` is the event at which they have arrived, if they may not have."""

    def __init__(self, link: "Link", size: int) -> None:
        self._link, self._size = link, 0
        self.done: Any = None
        self.bytes = link.new_bytes(size)
        _ON_HOST.add(self.bytes.untyped_storage())
        self._size = size
        link.used_bytes += size

    def __del__(self) -> None:
        self._link.used_bytes -= self._size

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


class Link:
    """On the CPU, the host is memory outside PyTorch's allocator."""

    def __init__(self, device: torch.device, most_bytes: int | None) -> None:
        self.device, self.most_bytes = device, most_bytes
        self.used_bytes = 0
        # So many bytes may stay on the device until their copies have ended.
        self.allowance = 0
        self._in_flight: deque[tuple[torch.UntypedStorage, Any]] = deque()
        self._driver: Any = None if device.type == "cpu" else getattr(torch, device.type)

    @cached_property
    def _streams(self) -> tuple[Any, Any]:
        return self._driver.Stream(self.device), self._driver.Stream(self.device)

    def new_bytes(self, size: int) -> torch.Tensor:
        if self.device.type == "cpu":
            return torch.frombuffer(bytearray(max(size, 1)), dtype=torch.uint8)[:size]
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def has_room(self, size: int) -> bool:
        return self.most_bytes is None or self.used_bytes + size <= self.most_bytes

    def wait(self, event: Any) -> None:
        self._driver.current_stream(self.device).wait_event(event)

    def _copy(self, way: int, target: torch.Tensor, source: torch.Tensor, after: Any) -> Any:
        if not self._driver:
            target.copy_(source)
            return None
        stream = self._streams[way]
        stream.wait_stream(self._driver.current_stream(self.device))
        if after:
            stream.wait_event(after)
        with self._driver.stream(stream):
            target.copy_(source, non_blocking=True)
        return stream.record_event()

    def store(self, storage: torch.UntypedStorage, into: Stored | None = None) -> Stored:
        """The storage must not be written before `drain`."""
        with quiet, torch.no_grad():
            stored = into or Stored(self, storage.nbytes())
            stored.done = self._copy(0, stored.bytes, bytes_in(storage), None)
        if stored.done:
            self._in_flight.append((storage, stored.done))
            self.drain(self.allowance)
        return stored

    def drain(self, allowance: int = 0) -> None:
        """The kernels wait for the oldest copies, whose bytes may then be used again."""
        while self._in_flight and sum(it.nbytes() for it, _ in self._in_flight) >= allowance:
            self.wait(self._in_flight[0][1])
            self._in_flight.popleft()

    def load(self, stored: Stored) -> Arrival:
        with quiet, torch.no_grad():
            target = torch.empty(len(stored.bytes), dtype=torch.uint8, device=self.device)
            return Arrival(self, target.untyped_storage(), self._copy(1, target, stored.bytes, stored.done))

    def speed(self, room: int) -> float:
        """Of the slower direction, in bytes a second. The copy that shows it takes at most `room`."""
        if not self._driver:
            return CPU_BYTES_PER_SECOND
        with quiet:
            stored = Stored(self, max(1, min(MEASURED_BYTES, room)))
            storage = self.load(stored).wait()
            seconds = []
            for source, target in ((bytes_in(storage), stored.bytes), (stored.bytes, bytes_in(storage))):
                self._driver.synchronize(self.device)
                began = time.perf_counter()
                target.copy_(source, non_blocking=True)
                self._driver.synchronize(self.device)
                seconds.append(time.perf_counter() - began)
        return len(stored.bytes) / max(seconds)
