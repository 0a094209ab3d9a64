"""What a model's surveyed evaluations needed, by which another may run with no survey."""

import weakref
from typing import Any, NamedTuple

import torch

from .results import Results
from .shapes import Shapes
from .survey import Survey


class Evaluation:
    """One call, beside the results of earlier ones."""

    def __init__(self, arguments: Any, shapes: Shapes, results: Results) -> None:
        self.shapes, self._results = shapes, results
        # It may free them.
        self._given = weakref.WeakSet(results.storages_in(arguments))
        fed_back = sum(map(results.bytes_of, self._given))
        # With a cache or a state, which its own results will replace.
        self._goes_on = fed_back > 0
        self.beside_bytes = results.held_bytes - fed_back

    def made_in(self, outputs: Any) -> set[torch.UntypedStorage]:
        return self._results.storages_in(outputs).difference(self._given, self._results.lasting)

    def more_for_the_next(self, outputs: Any) -> int:
        """A loop holds one call's results through the next."""
        made = sum(it.nbytes() for it in self.made_in(outputs))
        return 0 if self._goes_on else max(0, made - self.beside_bytes)


class _Evaluated(NamedTuple):
    shapes: Shapes
    # What it needed for the model, and what grows with the batch.
    fixed_bytes: int
    growing_bytes: int


class Evaluations:
    def __init__(self) -> None:
        self._surveyed: list[_Evaluated] = []

    def has_any(self) -> bool:
        return bool(self._surveyed)

    def note(self, call: Evaluation, survey: Survey, needed_bytes: int) -> None:
        shapes, growing = call.shapes.with_numbers_among(survey.dimensions), survey.peak_bytes()
        self._surveyed.append(_Evaluated(shapes, needed_bytes - call.beside_bytes - growing, growing))

    def surely_fits(self, call: Evaluation, room: int) -> bool:
        needs = (
            it.fixed_bytes + call.shapes.growth_over(it.shapes) * it.growing_bytes for it in self._surveyed
        )
        return any(it + call.beside_bytes <= room for it in needs)
