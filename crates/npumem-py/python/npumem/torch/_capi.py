"""The functions of `npumem.h` that Python calls itself."""

import ctypes
import functools
from dataclasses import dataclass, fields

from .. import _native

HOST = -1


@dataclass(frozen=True)
class Stats:
    """A pool's numbers at one moment. On a card, each request counts with 32 bytes of padding."""

    # In the order of `NpumemStats`.
    live_bytes: int
    allocated_bytes: int
    pending_bytes: int
    reserved_bytes: int
    limit: int
    peak_live_bytes: int
    peak_reserved_bytes: int
    live_blocks: int
    driver_calls: int
    waits: int
    refusals: int
    guided_requests: int
    followed_requests: int


@functools.cache
def load() -> ctypes.CDLL:
    """Makes the functions visible to the shims, and finds them as the shims do."""
    ctypes.CDLL(_native.__file__, mode=ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(None)
    library.npumem_last_error.restype = ctypes.c_char_p
    return library


def call(name: str, device: int, *arguments: object) -> None:
    if getattr(load(), f"npumem_{name}")(device, *arguments) != 0:
        raise _native.Error(load().npumem_last_error().decode())


def stats(device: int) -> Stats:
    numbers = (ctypes.c_uint64 * len(fields(Stats)))()
    call("stats", device, numbers, ctypes.c_size_t(ctypes.sizeof(numbers)))
    return Stats(*numbers)
