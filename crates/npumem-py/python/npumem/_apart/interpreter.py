"""A fresh interpreter to fork from, for work that must not inherit the caller's state."""

import io
import marshal
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from types import CodeType
from typing import Any, TypeVar

import cloudpickle

from .._native import Error
from . import run
from .failure import Failure
from .pipes import listen, send, unpack

Result = TypeVar("Result")

SERVE = "import sys; sys.path[:] = sys.argv[2:]; from npumem._apart.interpreter import serve; serve(int(sys.argv[1]))"
# Where there is a card, torch would load its runtime.
WITHOUT_CARDS = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
UNSENDABLE = (
    "this process has trained on a card, so the dry run needs a new one, and the step cannot be sent there ({}); "
    "make what it uses inside make_step"
)


class Unforkable(Exception):
    """The work cannot be done in a fork of this process."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        # cloudpickle would drop the names of files, by which an answer names lines.
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _pickled(work: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(work)
    return file.getvalue()


class Interpreter(ExitStack):
    """It starts at the first call."""

    _process: Any = None

    def _start(self) -> None:
        self._replies, end = os.pipe()
        self.callback(os.close, self._replies)
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-c", SERVE, str(end), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[end],
            env={**os.environ, **WITHOUT_CARDS},
            start_new_session=True,
        )
        os.close(end)
        self.enter_context(self._process)
        # It then removes what a running fork has written.
        self.callback(self._process.terminate)

    def call(self, work: Callable[[], Result], prints_results: bool = False) -> Result:
        """Gives the result of `work` there, or raises its error. What it prints is printed here."""
        if not self._process:
            self._start()
        process = self._process
        pickle.dump(_pickled(work), process.stdin)
        process.stdin.flush()
        streams = {
            process.stdout.fileno(): sys.stdout if prints_results else sys.stderr,
            process.stderr.fileno(): sys.stderr,
        }
        reply = listen(self._replies, streams, lambda: process.poll() is not None)
        result: Result = unpack(reply, process.poll())
        return result


def serve(replies: int) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        try:
            outcome = pickle.loads(pickle.load(sys.stdin.buffer))()
        except Exception as error:  # noqa: BLE001
            outcome = Failure.of(error)
        send(replies, pickle.dumps(outcome))


class Apart(ExitStack):
    """Runs work in forks of this process or, if those cannot do it, of a fresh one."""

    def __init__(self, preparation: Callable[[], Callable[[], None]]) -> None:
        """`preparation` gives what a fresh process must run in order to be like this one."""
        super().__init__()
        self._preparation = preparation
        self._fresh: Interpreter | None = None

    def run(self, work: Callable[[], Result], time_limit: float) -> Result:
        in_a_fork = partial(run, work, time_limit=time_limit)
        if self._fresh is None:
            try:
                return in_a_fork()
            except Unforkable:
                self._fresh = self.enter_context(Interpreter())
                self._fresh.call(self._preparation())
        try:
            return self._fresh.call(in_a_fork, prints_results=True)
        except (TypeError, pickle.PicklingError) as error:
            raise error if error.__cause__ else Error(UNSENDABLE.format(error)) from error.__cause__
