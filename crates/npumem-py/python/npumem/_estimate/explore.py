"""Runs the code as often as its made-up values require, and keeps the run that needs most."""

import sys
from collections.abc import Callable
from dataclasses import replace

from .trial import Report, Site, Trial

Run = Callable[[Trial], Report]

# Each takes a run of its own.
MOST_BRANCHES = 8
MOST_RESCUES = 4
# Running so many more takes a minute or more.
MOST_SKIPPED_KERNELS = 500_000
# Less than this is a counter or a mask, and no size.
NOTICED_SHARE = 0.01

UNTRIED = (
    "Too many branches depend on values that only real data would give, so the one at {}:{} was not tried."
)
UNBOUNDED = "A number that only real data would give decides a size, near {}:{}. Use a fixed size, or record a real step."
CUT_SHORT = "After a long loop was cut short, the code failed with `{}`, so the rest was not seen. Estimate a shorter run."
ALL_ON_CARD = 'The code keeps its model on "cpu", so every tensor counts as on the card.'


def worst_case(run: Run, trial: Trial) -> Report:
    """Raises the code's own error if no run gets through."""
    report = run(trial)
    if not report.has_weights_on_card and trial.is_step and trial.device != "cpu":
        trial = replace(trial, is_all_on_card=True)
        report = run(trial)
    trial, report = _first_success(run, trial, report)
    if report.is_stopped:
        return report
    tried: set[Site] = set(trial.flipped)
    while site := next((site for site in report.branches if site not in tried), None):
        if len(tried) == MOST_BRANCHES:
            report.observed["gaps"].append(UNTRIED.format(*site))
            break
        tried.add(site)
        other_trial = replace(trial, flipped=trial.flipped | {site})
        other = run(other_trial)
        leads_on = not set(other.branches) <= set(report.branches)
        if not other.failure and (
            other.peak_bytes > report.peak_bytes or other.peak_bytes == report.peak_bytes and leads_on
        ):
            trial, report = other_trial, other
    if report.numbers:
        other = run(replace(trial, has_large_numbers=True))
        if not other.failure and other.peak_bytes > report.peak_bytes * (1 + NOTICED_SHARE):
            report.observed["gaps"].append(UNBOUNDED.format(*report.numbers[0]))
    if report.observed["overcounts"]:
        least = run(replace(trial, has_least_sizes=True))
        report.observed["least_bytes"] = 0 if least.failure else least.least_bytes
    if trial.is_all_on_card:
        report.observed["assumptions"].append(ALL_ON_CARD)
    return report


def _first_success(run: Run, trial: Trial, first: Report) -> tuple[Trial, Report]:
    """The code may have failed only because of a made-up value, as in an assertion."""
    first_trial, report = trial, first
    for _ in range(MOST_RESCUES):
        if not report.failure:
            break
        if report.branches and report.branches[0] not in trial.flipped:
            trial = replace(trial, flipped=trial.flipped | {report.branches[0]})
        elif report.numbers and not trial.has_large_numbers:
            trial = replace(trial, has_large_numbers=True)
        elif 0 < report.skipped_kernels <= MOST_SKIPPED_KERNELS:
            trial = replace(trial, is_long_way=True)
        else:
            break
        report = run(trial)
    if first.failure and (
        report.is_stopped or report.failure and first.skipped_kernels > MOST_SKIPPED_KERNELS
    ):
        print(first.failure.report, file=sys.stderr)
        first.observed["gaps"].append(CUT_SHORT.format(first.failure.report.strip().splitlines()[-1]))
        return first_trial, replace(first, failure=None, branches=[])
    if report.failure:
        first.failure.throw()
    if trial.has_large_numbers and report.numbers:
        report.observed["gaps"].append(UNBOUNDED.format(*report.numbers[0]))
    return trial, report
