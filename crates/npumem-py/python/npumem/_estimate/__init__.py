"""Will it fit? The dry runs behind an estimate, and its answer."""

import html
from collections.abc import Callable
from functools import cached_property
from typing import Any

from .. import _native
from .._answer import Answer
from .._commands import File, Flag, plain
from .trial import Report, Trial


class Estimate(Answer):
    """A model's estimate of a job's memory. `by_category` and `by_module` each add up to `peak_live_bytes`."""

    def __init__(self, native: _native.Estimate) -> None:
        super().__init__(native.reply)
        self._native = native

    @cached_property
    def replay(self) -> Answer:
        """What each allocator would need, and the lines that hold the memory."""
        return Answer(self._native.replay())

    @cached_property
    def recomputation(self) -> Answer | None:
        """If it does not fit: the plan that runs kernels again so that it does, or why there is none."""
        reply = self._native.recomputation()
        return reply and Answer(reply)

    def save_recording(self, path: File) -> None:
        """Writes its blocks as a memory snapshot, for `replay`, `plan` and PyTorch's viewer."""
        self._native.save_recording(path)

    def save_graph(self, path: File) -> None:
        """Writes a steady step as graph JSON with costs. Plan it with `--donate-inputs`."""
        self._native.save_graph(path)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>{super()._repr_html_() or ''}"


def as_dry_run(observe: Callable[[Trial], Report]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """As the native part calls it."""
    return lambda trial: observe(Trial(**trial)).observed


def ask(
    observe: Callable[[Trial], Report], flags: dict[str, Flag], is_step: bool = False
) -> _native.Estimate:
    return _native.estimate(plain(flags), as_dry_run(observe), is_step)
