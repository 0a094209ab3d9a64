"""The largest batch, length or other size whose step fits."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from .._native import Error, rough_size
from ._estimate import DEFAULT_ALLOCATOR, Estimate, allocator_that_fits, estimate, notebook_page, size_of

# No size of a model goes beyond this.
LARGEST = 1 << 30
# One trial is at most this many times the largest size that has fitted.
MAX_LEAP = 64
# How far below the largest n to look for one that an allocator fits, as shares of it.
RETREATS = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


@dataclass(frozen=True, repr=False)
class Fit:
    """`max` is the largest `n` that fits, or 0. `estimate` is for that `n`, or for 1 if none fits.

    `limited_by` is "capacity", "model" if a larger `n` makes the step fail, or "nothing". `why` says it in words.
    """

    max: int
    estimate: Estimate
    limited_by: str
    why: str
    _caveat: str = ""

    def __bool__(self) -> bool:
        return self.max > 0

    def __repr__(self) -> str:
        verdict = f"The largest n that fits is {self.max}." if self else "No n fits."
        if self._caveat:
            verdict = f"The largest n whose live bytes fit is {self.max}. {self._caveat}"
        return f"{verdict} {self.why}\n\nFor n={max(self.max, 1)}:\n{self.estimate}"

    def _repr_html_(self) -> str:
        return notebook_page(repr(self), self.estimate)


def _next_trial(needs: dict[int, int], low: int, high: int | None, usable: int, interpolates: bool) -> int:
    """Memory grows nearly in a line, so a line through two trials is a good guess."""
    other = high if high in needs else max((n for n in needs if n < low), default=None)
    guess = 2 * low if high is None else (low + high) // 2
    if interpolates and other is not None and needs[other] != needs[low]:
        on_line = low + int((usable - needs[low]) * (other - low) / (needs[other] - needs[low]))
        # The line knows nothing of a limit that the model itself has.
        if high is None or high in needs or on_line < high:
            guess = on_line
    return max(low + 1, min(guess, LARGEST, MAX_LEAP * low if high is None else high - 1))


def _allocator_caveat(largest: int, best: Estimate, trial: Callable[[int], Estimate]) -> str:
    """An allocator's waste does not grow steadily with n, so this names an n that fits, and not the largest."""
    if best.device.startswith("cpu") or (allocator := allocator_that_fits(best)) == DEFAULT_ALLOCATOR:
        return ""
    if allocator:
        return f"By the allocator's models, it runs out of memory unless you turn on {allocator}."
    fails = "By the allocator's models, it runs out of memory even with expandable segments"
    smaller = {max(1, int(largest * (1 - share))) for share in RETREATS} - {largest}
    for n in sorted(smaller, reverse=True):
        if allocator := allocator_that_fits(trial(n)):
            return f"{fails}; n={n} fits with {allocator}."
    return f"{fails}, and so does n=1." if smaller else f"{fails}."


def fit(
    make_step: Callable[[int], Callable[[], object]],
    capacity: float | str,
    *,
    device: str | torch.device = "npu",
) -> Fit:
    """The largest `n` for which `make_step(n)` fits a card of this capacity. A larger `n` must never need less."""
    capacity_bytes = size_of(capacity)
    best = estimate(lambda: make_step(1), device, capacity=capacity_bytes)
    if not best:
        return Fit(0, best, "capacity", f"n=1 needs {rough_size(best.needed_bytes)}.")
    needs = {1: best.needed_bytes}
    low = 1
    high = None
    limited_by = "nothing"
    why = f"Memory does not limit n up to {LARGEST:,}."
    trials = 1
    while low < LARGEST and (high is None or high > low + 1):
        # Every third trial halves or doubles, for a need that does not grow in a line.
        n = _next_trial(needs, low, high, best.usable_bytes, interpolates=trials % 3 > 0)
        trials += 1
        try:
            trial = estimate(lambda: make_step(n), device, capacity=capacity_bytes)  # noqa: B023
        except Error:
            raise
        except (RuntimeError, IndexError, ValueError, AssertionError) as error:
            high = n
            limited_by = "model"
            why = f"Memory is not known to be the limit: the step fails for n={n}, with: {error}"
            continue
        needs[n] = trial.needed_bytes
        if trial:
            low = n
            best = trial
        else:
            high = n
            limited_by = "capacity"
            why = f"n={n} needs {rough_size(trial.needed_bytes)}."
    caveat = _allocator_caveat(
        low, best, lambda n: estimate(lambda: make_step(n), device, capacity=capacity_bytes)
    )
    return Fit(low, best, limited_by, why, caveat)
