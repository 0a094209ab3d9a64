"""Measures what a script makes between two calls that feed on each other, as `generate` does to choose a token."""

import weakref
from typing import Any

import torch

from .. import _private
from .hosted import Hosted
from .survey import Survey
from .watcher import Watcher

# What follows so many is other work.
MOST_KERNELS = 1000


class Interval(Watcher):
    """It lasts until it is ended, or until the script drops the call's `results`."""

    def __init__(
        self, device: torch.device, results: set[torch.UntypedStorage], scratch: dict[Any, int]
    ) -> None:
        super().__init__(self._note, Hosted)
        self._survey = Survey(device, set(), [], scratch)
        self._survey.counts_strangers = False
        self._results = [weakref.ref(it, self._notice_dropped) for it in results]
        _private.put_mode_under(self)

    def _note(self, op: Any, args: Any, kwargs: Any) -> Any:
        if len(self._survey.steps) == MOST_KERNELS:
            self._survey.is_open = False
        return self._survey.run(op, args, kwargs)

    def _notice_dropped(self, _storage: Any) -> None:
        # A backward pass would put the mode back.
        if all(it() is None for it in self._results) and not _private.current_autograd_node():
            self.end()

    def end(self) -> int:
        """The room that such intervals need. What one leaves behind lives through the next."""
        self._survey.is_open = False
        _private.take_modes_out(lambda it: it is self)
        return self._survey.peak_bytes() + self._survey.left_bytes()
