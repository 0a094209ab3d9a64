"""Our own `make_fit`, which runs in a dry run as it would on the card."""

from typing import TYPE_CHECKING, Any

import torch
import wrapt

from ... import _fit
from ..._fit import host, link, model, tape
from ..._fit.everything import Everything
from ..memory import Place, hollow

if TYPE_CHECKING:
    from .. import DryRun

_applied: list[Everything] = []


def start(dry_run: "DryRun") -> None:
    def host_bytes(_real: Any, _host: Any, args: Any, _kwargs: Any) -> torch.Tensor:
        with dry_run.memories.uncounted(), torch.device("cpu"):
            made = hollow(args[0])
        memory = dry_run.memories.ensure(made)
        memory.place, memory.is_outside = Place.HOST, True
        memory.forget()
        return made

    wrapt.wrap_function_wrapper(host.Host, "new_bytes", host_bytes)
    if dry_run.trial.device != "cpu":
        link.Link.speed = lambda *_: dry_run.trial.link_bytes_per_second  # type: ignore[method-assign]
    # Here a survey can pass the budget at no cost.
    model.Fitted.is_guarded = False
    # There are no values to compare.
    tape.are_alike = lambda *_: True


def apply(dry_run: "DryRun") -> None:
    if budget := dry_run.trial.budget:
        _applied.append(Everything(budget, None))
        _applied[0].start()


def describe(dry_run: "DryRun") -> None:
    if plans := _fit.all_plans():
        costliest = max(plans, key=lambda it: it.extra_percent)
        names = (
            "capacity_bytes",
            "host_bytes",
            "on_host",
            "chunks_loss",
            "recomputed_kernels",
            "extra_percent",
        )
        dry_run.ledger.recipe["make_fit"] = {name: getattr(costliest, name) for name in names}
