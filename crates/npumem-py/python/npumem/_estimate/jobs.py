"""A script, or a model's name. Each runs in a fresh interpreter, which imports its libraries once for all its trials."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

from .._apart.failure import DryRunTraceback
from .._apart.interpreter import Interpreter
from .._commands import File, Flag, Scalar, plain
from .._native import Error
from . import Estimate, ask, explore
from .trial import Report, Trial

NO_TORCH = "an estimate needs PyTorch, of the version that the job will use; run `pip install torch`"
NEEDS_RANKS = "\nIf it is started by torchrun, give the number of ranks."


class ScriptError(Error):
    """A search for the largest value takes it for the script's own limit."""

    is_in_code = True


def _in_interpreter(trial: Trial) -> Report:
    from ..torch._dry_run import host

    return host.run(trial)


@contextmanager
def runner() -> Iterator[explore.Run]:
    with Interpreter() as interpreter:

        def run(trial: Trial) -> Report:
            if not find_spec("torch"):
                raise Error(NO_TORCH)
            return interpreter.call(partial(_in_interpreter, trial))

        yield run


def observe(run: explore.Run, trial: Trial) -> Report:
    try:
        return explore.worst_case(run, trial)
    except Exception as error:
        if not isinstance(error.__cause__, DryRunTraceback) or (
            isinstance(error, Error) and not trial.command
        ):
            raise
        hint = NEEDS_RANKS if "RANK" in str(error) and not trial.ranks else ""
        name = trial.command[0] if trial.command else (trial.model or {})["name"]
        raise ScriptError(f"{name} failed in its dry run:{str(error.__cause__).rstrip()}{hint}") from None


def estimate(script: File | None = None, *its_args: Scalar, **flags: Flag) -> Estimate:
    """Would a script, or a model by its name, fit a card?

    `estimate("train.py", "--batch", 8, card="910B")`, or `estimate(model="Qwen/Qwen2.5-7B", train="lora", card="910B")`.
    """
    command = [] if script is None else [os.fspath(script), *map(str, plain(its_args))]
    with runner() as run:
        return Estimate(ask(partial(observe, run), {**flags, "command": command}))
