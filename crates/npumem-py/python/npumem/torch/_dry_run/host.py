"""The process from which each trial of a script or of a named model is forked."""

from functools import partial

from ... import _apart
from ..._estimate.trial import Report, Trial
from . import DryRun, models, scripts

_started: list[DryRun] = []


def run(trial: Trial) -> Report:
    if not _started:
        _started.append(DryRun(trial))
        _started[0].start()
        (scripts if trial.command else models).prepare(_started[0], trial)
    work = partial((scripts if trial.command else models).run, _started[0], trial)
    report: Report = _apart.run(work, time_limit=trial.seconds, prints_to_stderr=True)
    return report
