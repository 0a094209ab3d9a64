"""Runs each call of a model in the way that was decided for calls like it, and surveys one that is like no other."""

import math
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch

from ... import _native
from . import checkpoints
from .link import Link
from .orders import Keys, Orders
from .remainder import Remainder
from .shapes import Shapes
from .step import Step
from .survey import Survey
from .tape import Tape, Trust

# A larger batch is planned for as if it were larger by one of these, so that few lengths need a search.
GROWTHS = (1, 1.25, 1.6, 2.25, 4, 16, 64, 256)
# Beyond this, a new survey gives a better plan.
MOST_PLANNED_GROWTH = 2.25
# So does one of a batch that is less than this share of the surveyed one.
LEAST_SHARE = 1 / 3

Job = dict[str, Any]


@dataclass
class Plan:
    """How steps of one kind keep to the budget. `extra_percent` is by a model of the kernels' and copies' times."""

    needed_bytes: int
    capacity_bytes: int
    # What they need if nothing is done.
    plain_bytes: int
    # And if nothing that autograd saves stays on the device.
    least_bytes: int
    host_bytes: int
    # "nothing", "state" or "gradients". The last includes the optimiser's state.
    on_host: str
    chunks_loss: bool
    recomputed_kernels: int
    extra_percent: float
    fits: bool = field(repr=False)
    in_flight_bytes: int = field(repr=False)
    # What is free while the optimiser steps.
    step_room_bytes: int = field(repr=False)
    orders: Orders | None = field(repr=False)


@dataclass
class Surveyed:
    shapes: Shapes
    survey: dict[str, Any]
    keys: Keys
    calls: int
    is_checkpointed: bool
    # What the job was as it began.
    job: Job
    plans: dict[Any, Plan] = field(default_factory=dict)


class Owner(Protocol):
    """Whose tensors they are: a model's, or a compiled graph's."""

    watches_between: bool

    def link(self) -> Link: ...
    def module_ids(self) -> set[int]: ...
    def weights(self) -> list[torch.Tensor]: ...
    def begin_survey(self, arguments: Any, scratch: dict[Any, int]) -> tuple[Survey, Job]: ...
    def end_survey(self, step: Step, job: Job) -> Job: ...
    def use_room(self, survey: Survey, least_bytes: Callable[[], int]) -> None: ...
    def job_now(self) -> Job: ...
    def budget_for(self, decide: Callable[[int], Plan]) -> Plan: ...
    def refuse(self, plan: Plan, surveyed: Surveyed) -> Exception: ...
    def arrange(self, plan: Plan) -> None: ...
    def around(self, chunks_loss: bool, untaped: Callable[[], Any]) -> Any: ...


class Keeper:
    def __init__(self, owner: Owner) -> None:
        self.plans: list[Plan] = []
        self.step: Step | None = None
        self.latest: Surveyed | None = None
        self.scratch: dict[Any, int] = {}
        self._owner = owner
        self._surveyed: list[Surveyed] = []
        self._trust = Trust()
        self._chunks_loss = True
        # A hook for each call that ran as it is. It goes when its backward pass begins, or with its graph.
        self._plain_calls: weakref.WeakSet[Callable[..., None]] = weakref.WeakSet()

    def has_surveyed(self, shapes: Shapes) -> bool:
        return any(shapes.growth_over(it.shapes) == 1 for it in self._surveyed)

    def is_within_step(self) -> bool:
        return self.step is not None and self.step.open_tape() is not None

    def remainder(self) -> Remainder | None:
        """If the step has reached the budget."""
        guard = self.step and self.step.survey and self.step.survey.guard
        return guard.remainder if guard else None

    def run(self, forward: Callable[[], Any], arguments: Any, shapes: Shapes) -> Any:
        if self.step and (tape := self.step.open_tape()):
            return self._taped(self.step, tape, forward)
        self.abandon_survey()
        if not checkpoints.can_save_on_tape():
            shapes = shapes.with_form(("checkpointed", torch.is_grad_enabled()))
        found = self._find(shapes)
        if not found:
            return self._taped(*self._begin_survey(arguments, shapes), forward)
        self.latest, plan = found
        self._owner.arrange(plan)
        self._owner.link().allow(plan.in_flight_bytes)
        self._chunks_loss = plan.chunks_loss
        if plan.orders is None and len(self._plain_calls) < self.latest.calls:
            with self._owner.around(plan.chunks_loss, nullcontext):
                return self._counted(forward())
        return self._taped(*self._begin(plan.orders or Orders(), None, lambda _: None), forward)

    def _counted(self, outputs: Any) -> Any:
        calls = self._plain_calls

        def begun(*_: Any) -> None:
            calls.clear()

        for node in checkpoints.nodes_of(outputs):
            node.register_prehook(begun)
            calls.add(begun)
        return outputs

    def abandon_survey(self) -> None:
        step, self.step = self.step, None
        if step:
            step.abandon()
        if step and step.survey and step.survey.guard and step.survey.is_dry:
            raise step.survey.guard.give_up("no backward pass followed")

    def _begin(
        self, orders: Orders, survey: Survey | None, on_surveyed: Callable[[Step], None]
    ) -> tuple[Step, Tape]:
        tape = Tape(self._owner.link(), orders, self._trust, survey)
        self.step = Step(tape, on_surveyed, self._owner.watches_between)
        return self.step, tape

    def _taped(self, step: Step, tape: Tape, forward: Callable[[], Any]) -> Any:
        tape.add_weights(self._owner.weights())

        def within_owner() -> Any:
            with self._owner.around(self._chunks_loss, step.untaped):
                return forward()

        result = step.run(tape, within_owner, self._owner.module_ids())
        if tape.is_outgrown:
            self.forget(tape)
        return result

    def forget(self, tape: Tape | None) -> None:
        """This step is unlike its survey. So it keeps nothing, and the next one is surveyed."""
        if tape:
            tape.keep_nothing()
        self._surveyed = [it for it in self._surveyed if it is not self.latest]

    def _begin_survey(self, arguments: Any, shapes: Shapes) -> tuple[Step, Tape]:
        self._owner.link().allow(0)
        survey, job = self._owner.begin_survey(arguments, self.scratch)
        job["results"] = self._owner.job_now()["results"][-1]

        def finish(step: Step) -> None:
            surveyed = Surveyed(
                shapes.with_numbers_among(survey.dimensions),
                survey.close(),
                survey.keys,
                step.calls,
                step.is_checkpointed,
                self._surveyed_job(job, step, survey),
            )
            if survey.guard and survey.is_dry:
                least = self.least_plan(surveyed)
                raise survey.guard.refuse(
                    least.needed_bytes,
                    lambda it: self._owner.refuse(replace(least, needed_bytes=it), surveyed),
                )
            self.latest = surveyed
            self._surveyed.append(surveyed)
            # The least that it needs is what the refusal of no budget names.
            self._owner.use_room(survey, lambda: self.try_budget(surveyed, 0).needed_bytes)
            self._owner.arrange(self.checked_plan(surveyed, accumulates=job["accumulates"]))

        self._chunks_loss = True
        return self._begin(Orders(), survey, finish)

    def try_budget(self, surveyed: Surveyed, budget: int, **changes: Any) -> Plan:
        now = {**self._owner.job_now(), **changes}
        results = max(now["results"][-1], surveyed.job["results"])
        return self._decide(surveyed, {**now, "results": results, "growth": 1, "budget": budget})

    def least_plan(self, surveyed: Surveyed) -> Plan:
        """A later step may begin with gradients, as when they accumulate or are cleared after the forward pass."""
        return self.try_budget(surveyed, 0, accumulates=True)

    def _surveyed_job(self, job: Job, step: Step, survey: Survey) -> Job:
        job = {**job, **self._owner.end_survey(step, job)}
        return {**job, "plain_growth": job.get("plain_growth", 1) * survey.data_growth}

    def _find(self, shapes: Shapes) -> tuple[Surveyed, Plan] | None:
        ranked = (
            (shapes.growth_over(it.shapes), it.shapes.entries, at) for at, it in enumerate(self._surveyed)
        )
        growth, entries, place = min(ranked, default=(math.inf, 0, 0))
        if not (growth := next((it for it in GROWTHS if it >= growth), 0)):
            return None
        surveyed = self._surveyed[place]
        plan = self._plan(surveyed, growth=growth, must_be_plain=growth > MOST_PLANNED_GROWTH)
        is_wasteful = plan.orders is not None and shapes.entries < LEAST_SHARE * entries
        if growth == 1 and not plan.fits and self._owner.job_now()["results"][-1] > surveyed.job["results"]:
            # A new survey may make room for them.
            del self._surveyed[place]
        elif growth == 1 and shapes.entries == entries:
            return surveyed, self.checked_plan(surveyed)
        is_as_placed = growth == 1 or plan.on_host == self._owner.job_now().get("least_on_host", "nothing")
        return (surveyed, plan) if plan.fits and is_as_placed and not is_wasteful else None

    def checked_plan(self, surveyed: Surveyed, **changes: Any) -> Plan:
        plan = self._plan(surveyed, growth=1, must_be_plain=False, **changes)
        if not plan.fits:
            raise self._owner.refuse(plan, surveyed)
        return plan

    def _plan(self, surveyed: Surveyed, **changes: Any) -> Plan:
        now = {**self._owner.job_now(), **changes}
        for results in now["results"]:
            plan = self._remembered(surveyed, {**now, "results": results})
            if plan.fits and plan.on_host == now.get("least_on_host", "nothing"):
                break
        if plan.fits and not any(plan is it for it in self.plans):
            self.plans.append(plan)
        return plan

    def _remembered(self, surveyed: Surveyed, now: Job) -> Plan:
        key = frozenset(now.items()), len(self._trust.refuted)
        if key not in surveyed.plans:
            plan = surveyed.plans[key] = self._owner.budget_for(
                lambda budget: self._decide(surveyed, {**now, "budget": budget})
            )
            # It is also the plan for when things are where it wants them.
            surveyed.plans[frozenset({**now, **_placed(now, plan)}.items()), key[1]] = plan
        return surveyed.plans[key]

    def _decide(self, surveyed: Surveyed, now: Job) -> Plan:
        refuted = [
            number for number, kernel in surveyed.keys.kernels.items() if kernel in self._trust.refuted
        ]
        job = {**surveyed.job, **now, "unrepeatable": refuted}
        job["resident"] = job.get("resident", 0) + job.pop("results")
        decided = _native.make_fit(surveyed.survey, job)
        sizes = [it["bytes"] * job["growth"] for it in surveyed.survey["values"]]
        orders = decided["orders"] and Orders.of(decided["orders"], surveyed.keys, sizes)
        repeats = (
            sum(verb.endswith("repeat") for segment in orders.segments for verb, _ in segment)
            if orders
            else 0
        )
        return Plan(**{**decided, "orders": orders}, capacity_bytes=job["budget"], recomputed_kernels=repeats)


def _placed(job: Job, plan: Plan) -> Job:
    return {"least_on_host": plan.on_host} if "least_on_host" in job else {}
