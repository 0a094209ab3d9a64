"""How another process's reply, and what it prints, reach this one."""

import codecs
import os
import pickle
import selectors
import signal
from collections.abc import Callable
from typing import Any

from .._native import Error
from .failure import Failure

LOOK_SECONDS = 0.5
LENGTH_BYTES = 8


def send(pipe: int, reply: bytes) -> None:
    """The reply has a length, as programs that the sender left behind may hold its pipe open."""
    with open(pipe, "wb", closefd=False) as file:
        file.write(len(reply).to_bytes(LENGTH_BYTES, "little") + reply)


def listen(replies: int, streams: dict[int, Any], has_ended: Callable[[], bool]) -> bytes:
    """Passes on what comes through the pipes of `streams`, until the reply is whole. Empty if none comes."""
    decoders = {pipe: codecs.getincrementaldecoder("utf-8")("replace") for pipe in streams}
    received = bytearray()

    def is_whole() -> bool:
        return len(received) == LENGTH_BYTES + int.from_bytes(received[:LENGTH_BYTES], "little")

    with selectors.DefaultSelector() as selector:
        for pipe in (*streams, replies):
            selector.register(pipe, selectors.EVENT_READ)
        while True:
            is_over = is_whole() or has_ended()
            ready = selector.select(0 if is_over else LOOK_SECONDS)
            for key, _ in ready:
                if not (data := os.read(key.fd, 1 << 20)):
                    selector.unregister(key.fd)
                elif key.fd == replies:
                    received += data
                else:
                    streams[key.fd].write(decoders[key.fd].decode(data))
                    streams[key.fd].flush()
            if is_over and (is_whole() or not ready):
                return bytes(received[LENGTH_BYTES:]) if is_whole() else b""


def unpack(reply: bytes, status: int | None) -> Any:
    """The result, or the error that was raised in its place."""
    if not reply:
        ending = f"signal {signal.Signals(-status).name}" if status and status < 0 else f"status {status}"
        raise Error(f"the dry run ended with {ending} before it had an answer; see what it printed above")
    outcome = pickle.loads(reply)
    if isinstance(outcome, Failure):
        outcome.throw()
    return outcome
