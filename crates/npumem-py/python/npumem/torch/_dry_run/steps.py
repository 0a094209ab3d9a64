"""Runs what `make_step` gives until it is steady."""

import gc
from collections.abc import Callable

from ..._apart.interpreter import Unforkable
from ..._estimate.trial import Report, Trial
from ..._native import Error
from .. import _private
from . import DryRun
from .ledger import Growth

MakeStep = Callable[[], Callable[[], object]]

# The first step makes the optimiser's state, so the second is the first that can be steady.
FEWEST_STEPS = 2
# A step that keeps more each time may only be filling a queue. It is run so often, or for so many kernels.
MOST_STEPS = 64
MOST_KERNELS = 20_000

IDLE = (
    "The step never ran its {} on a gradient, so the optimiser's state is not counted. Put all the batches that it "
    "accumulates into one step."
)


def run(make_step: MakeStep, trial: Trial) -> Report:
    if not _private.can_run_backward():
        raise Unforkable
    dry_run = DryRun(trial)
    dry_run.start()
    return dry_run.run(lambda: _run_steps(make_step, dry_run))


def _run_steps(make_step: MakeStep, dry_run: DryRun) -> None:
    ledger = dry_run.ledger
    step = make_step()
    if not callable(step):
        raise Error(f"make_step returned {type(step).__name__}; it must return a function that runs one step")
    # What building the model left in cycles is long gone when a real job is steady.
    gc.collect()
    for done in range(1, MOST_STEPS + 1):
        ledger.mark("step")
        before = (len(ledger.blocks), ledger.clock, ledger.live_bytes)
        if ledger.phase == "loading":
            dry_run.owners.begin_pass(is_training=False)
        step()
        if done >= FEWEST_STEPS and ledger.live_bytes > before[2]:
            gc.collect()
        kept, block = ledger.kept_since(*before[:2]) if done >= FEWEST_STEPS else (0, None)
        if done >= FEWEST_STEPS and not block:
            break
        if block and (done == MOST_STEPS or done > FEWEST_STEPS and len(ledger.kernels) > MOST_KERNELS):
            ledger.growth.append(Growth(ledger.clock, kept, block.number, done, None))
            break
    for optimizer in dry_run.owners.idle_optimizers:
        ledger.miss(IDLE.format(type(optimizer).__name__))
