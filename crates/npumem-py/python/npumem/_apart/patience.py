"""Stops a process that waits for ever, or runs too long."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from types import FrameType

from .._native import Error

STOP_SIGNAL = signal.SIGVTALRM
# A process that has used under this share of a core for so long is taken to wait.
IDLE_SHARE = 0.01
IDLE_SECONDS = 20.0
# How long it has to answer once it is told to stop.
GRACE_SECONDS = 30.0


class Stopped(BaseException):
    """Not an `Exception`, which training loops catch."""


class Patience:
    def __init__(self, child: int, time_limit: float) -> None:
        self._child = child
        self._looked_at = time.monotonic()
        self._deadline = self._looked_at + time_limit
        self._busy_seconds = 0.0
        self._is_stopping = False

    @staticmethod
    def stop(_signal: int, _frame: FrameType | None) -> None:
        raise Stopped

    def has_ended(self) -> bool:
        """Also tells it to stop, if it is time."""
        self._look()
        return os.waitid(os.P_PID, self._child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def _look(self) -> None:
        now = time.monotonic()
        if self._is_stopping:
            if now > self._deadline:
                raise Error("the dry run waits in code that cannot be interrupted; see what it printed above")
        elif now > self._deadline or self._is_idle(now):
            self._is_stopping = True
            self._deadline = now + GRACE_SECONDS
            os.kill(self._child, STOP_SIGNAL)

    def _is_idle(self, now: float) -> bool:
        if now - self._looked_at < IDLE_SECONDS:
            return False
        before, self._busy_seconds = self._busy_seconds, _busy_seconds(self._child)
        self._looked_at = now
        return self._busy_seconds > 0 and abs(self._busy_seconds - before) < IDLE_SHARE * IDLE_SECONDS


def _busy_seconds(session: int) -> float:
    """The processor time of a process and of all that it started."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            # The fields after the program's name, as in proc_pid_stat(5).
            fields = stat.read_bytes().rpartition(b")")[2].split()
            if int(fields[3]) == session:
                ticks += 1 + sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")
