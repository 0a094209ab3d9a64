"""Runs the user's code in a process of its own, from which no write reaches their files or objects."""

import os
import pickle
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from . import files, imports, network
from .failure import Failure
from .patience import STOP_SIGNAL, Patience, Stopped
from .pipes import listen, send, unpack

__all__ = ["Stopped", "run"]

Result = TypeVar("Result")


def run(work: Callable[[], Result], *, time_limit: float, prints_to_stderr: bool = False) -> Result:
    """Calls `work` in a fork, and gives its result or raises its error. What it prints is printed here.

    `Stopped` is raised inside `work` if it waits for ever, or passes the time limit.
    """
    pipes = [os.pipe() for _ in ("result", "stdout", "stderr", "imports")]
    with tempfile.TemporaryDirectory(prefix="npumem-", ignore_cleanup_errors=True) as scratch:
        with warnings.catch_warnings():
            # The child uses none of this process's other threads.
            warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
            child = os.fork()
        if child == 0:
            _be_child(work, scratch, *(end for _, end in pipes))
        try:
            for _, end in pipes:
                os.close(end)
            result, out, err, imported = (start for start, _ in pipes)
            streams = {
                out: sys.stderr if prints_to_stderr else sys.stdout,
                err: sys.stderr,
                imported: imports.Follower(),
            }
            reply = listen(result, streams, Patience(child, time_limit).has_ended)
        finally:
            for kill in (os.killpg, os.kill):
                with suppress(ProcessLookupError):
                    kill(child, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            for start, _ in pipes:
                os.close(start)
    outcome: Result = unpack(reply, status)
    return outcome


def _be_child(
    work: Callable[[], object], scratch: str, result: int, out: int, err: int, imported: int
) -> NoReturn:
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(STOP_SIGNAL, Patience.stop)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(out, 1)
        os.dup2(err, 2)
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
        sys.stdout = open(1, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
        sys.stderr = open(2, "w", buffering=1, encoding="utf-8", errors="replace", closefd=False)  # noqa: SIM115
        child = os.getpid()
        try:
            files.protect(scratch, kept={0, 1, 2, result, imported})
            imports.tell(imported)
            network.mute()
            reply = pickle.dumps(work())
        except BaseException as error:  # noqa: BLE001
            reply = pickle.dumps(Failure.of(error))
        signal.signal(STOP_SIGNAL, signal.SIG_IGN)
        sys.stdout.flush()
        sys.stderr.flush()
        # A fork that the user's code made may come back here too.
        if os.getpid() == child:
            send(result, reply)
    finally:
        os._exit(0)
