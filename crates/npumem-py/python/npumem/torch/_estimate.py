"""Would a step fit a card, and what is the largest that does?"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .. import _estimate
from .._apart.interpreter import Apart
from .._commands import Flag
from .._estimate import Estimate, explore
from .._estimate.trial import Report, Trial
from . import _private
from ._dry_run import groups, steps


class Fit(Estimate):
    """`max` is the largest `n` that fits, or 0. The other figures are for that `n`, or for the smallest."""

    @property
    def estimate(self) -> Estimate:
        return self


def estimate(make_step: steps.MakeStep, device: str | torch.device | None = None, **flags: Flag) -> Estimate:
    """The memory of a steady step on `device`: "npu", "cuda" or "cpu". By default that is the card's, or "npu".

    `make_step()` builds the model and its optimiser, and returns a function that runs one step. It runs in a
    process of its own, on tensors that have shapes and no data.
    """
    return Estimate(_ask(lambda _: make_step, device, flags))


def fit(
    make_step: Callable[[int], Callable[[], object]],
    capacity: float | str | None = None,
    *,
    device: str | torch.device | None = None,
    **flags: Flag,
) -> Fit:
    """The largest `n` for which the step of `make_step(n)` fits. A larger `n` must never need less."""
    return Fit(_ask(lambda n: partial(make_step, n), device, {**flags, "capacity": capacity, "max": "n"}))


def _ask(step_for: Callable[[Any], steps.MakeStep], device: Any, flags: dict[str, Flag]) -> Any:
    # Here, so that not every trial has to.
    _private.load_compiler()
    with Apart(groups.copier) as apart:

        def run(trial: Trial) -> Report:
            return apart.run(partial(steps.run, step_for(trial.value), trial), trial.seconds)

        return _estimate.ask(
            partial(explore.worst_case, run),
            {**flags, "device": device and str(device).partition(":")[0]},
            is_step=True,
        )
