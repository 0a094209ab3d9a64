"""What a model's surveyed evaluations needed, by which another may run with no survey."""

from typing import NamedTuple

from .shapes import Shapes
from .survey import Survey


class _Evaluated(NamedTuple):
    shapes: Shapes
    # What it needed for the model, and what grows with the batch.
    fixed_bytes: int
    growing_bytes: int


class Evaluations:
    def __init__(self) -> None:
        self._surveyed: list[_Evaluated] = []

    def note(self, shapes: Shapes, survey: Survey, needed_bytes: int) -> None:
        growing = survey.peak_bytes()
        self._surveyed.append(
            _Evaluated(shapes.with_numbers_among(survey.dimensions), needed_bytes - growing, growing)
        )

    def surely_fits(self, shapes: Shapes, room: int) -> bool:
        return any(
            it.fixed_bytes + shapes.growth_over(it.shapes) * it.growing_bytes <= room for it in self._surveyed
        )
