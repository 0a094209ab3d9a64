"""Runs a script as `python` or `torchrun` would."""

import ast
import importlib.util
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from ..._estimate.trial import Report, Trial
from . import DryRun, groups
from .guesses import is_users
from .loops import instrument


class _Enough(BaseException):
    """Not an `Exception`, which training loops catch."""


def prepare(dry_run: DryRun, trial: Trial) -> None:
    """Does once what every trial would begin with."""
    sys.argv = list(trial.command)
    sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
    dry_run.loops.start()
    groups.pretend(dry_run.driver, trial.ranks)
    # The script shows its own errors when it runs.
    with suppress(Exception):
        for statement in ast.parse(Path(sys.argv[0]).read_bytes()).body:
            if _imports_libraries(statement):
                exec(compile(ast.Module([statement], []), sys.argv[0], "exec"), {})  # noqa: S102
            elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
                break


def _imports_libraries(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return False
    names = (
        [alias.name for alias in statement.names]
        if isinstance(statement, ast.Import)
        else [statement.module or ""]
    )
    specs = (
        importlib.util.find_spec(name)
        for name in {name.partition(".")[0] for name in names} - sys.modules.keys()
    )
    return all(
        spec and spec.origin and (not spec.has_location or not is_users(spec.origin)) for spec in specs
    )


def run(dry_run: DryRun, trial: Trial) -> Report:
    def execute() -> None:
        sys.argv = list(trial.command)
        main = sys.modules["__main__"] = ModuleType("__main__")
        main.__file__ = file = os.path.abspath(sys.argv[0])
        try:
            exec(instrument.compiled(Path(file).read_bytes(), file, dry_run.loops), vars(main))  # noqa: S102
        except _Enough:
            return
        except SystemExit as ending:
            if ending.code:
                raise
        dry_run.owners.miss_idle_optimizers()

    def after_step(_optimizer: object) -> None:
        dry_run.ledger.mark("step")
        if dry_run.owners.steps == trial.most_steps:
            raise _Enough

    dry_run.owners.on_step = after_step
    return dry_run.run(execute, trial)
