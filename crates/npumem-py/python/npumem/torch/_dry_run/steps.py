"""Runs what `make_step` gives until it is steady."""

import gc
import itertools
from collections.abc import Callable

from ..._apart import network
from ..._apart.interpreter import Unforkable
from ..._estimate.trial import Report, Trial
from ..._native import Error
from .. import _private
from . import DryRun, growth
from .ledger import Growth

MakeStep = Callable[[], Callable[[], object]]

# The first step makes the optimiser's state, so the second is the first that can be steady.
FEWEST_STEPS = 2


def run(make_step: MakeStep, trial: Trial) -> Report:
    if not _private.can_run_backward():
        raise Unforkable
    dry_run = DryRun(trial)
    dry_run.start()
    return dry_run.run(lambda: run_steps(make_step, dry_run), trial)


def run_steps(make_step: MakeStep, dry_run: DryRun) -> None:
    ledger = dry_run.ledger
    step = dry_run.kept = make_step()
    if not callable(step):
        raise Error(f"make_step returned {type(step).__name__}; it must return a function that runs one step")
    # What building the model left in cycles is long gone when a real job is steady.
    gc.collect()
    before: growth.Holdings = {}
    for done in itertools.count(1):
        ledger.mark("step")
        began = ledger.clock
        if ledger.phase == "loading":
            network.close()
            ledger.enter("evaluation", is_guess=True)
        try:
            step()
        except StopIteration:
            # Its data has run out.
            if done <= FEWEST_STEPS:
                raise
            ledger.marks.remove((began, "step"))
            break
        before, gains = growth.lasting_gains(dry_run.memories, before)
        if done >= FEWEST_STEPS and not gains:
            break
        is_enough = done >= growth.MOST_ITERATIONS or len(ledger.kernels) > growth.MOST_KERNELS
        if done > FEWEST_STEPS and is_enough and not growth.is_filling_a_queue(done):
            largest = before[max(gains, key=gains.__getitem__)].newest
            ledger.growth.append(Growth(ledger.clock, sum(gains.values()), largest.number, done, None))
            break
    dry_run.owners.miss_idle_optimizers()
