"""Keeps all of one model's tensors within a budget."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from ..._native import Error
from .. import _private
from .._operands import span_bytes
from . import budgets, calls, checkpoints, decoding, optimizers
from .belongings import Belongings, storages_of
from .evaluator import Evaluator
from .guard import Guard, Guarded
from .heads import Heads
from .hosted import Hosted
from .keeper import Job, Keeper, Plan, Surveyed
from .link import Link
from .operators import is_plain
from .shapes import Shapes, tensors_among
from .step import Step
from .survey import Survey
from .undoing import undoing

# Before any survey, a step is taken to need so many of its widest layer's results at once, in float32.
WIDEST_RESULTS = 4
# Frozen weights make room for so many times that, and come back if the survey shows less.
CAUTION = 4
# If some must stay on the host, this part of the budget is left for saved tensors, and on a card two weights' room for copies.
WORKING_PART = 10
WITH_CHECKPOINT = (
    ", and less may without the checkpoint or the saved-tensor hooks that the script puts around the model"
)


class Fitted:
    watches_between = True
    is_guarded = True

    def __init__(self, model: nn.Module, budget: int | None, host: int | None) -> None:
        self.keeper = Keeper(self)
        self.model, self._budget, self._host = model, budget, host
        self._own: Belongings | None = None
        self._fingerprint = 0, 0
        self._heads = Heads(nn.Module(), self._before_whole_logits)
        self.plan: Plan | None = None
        self._evaluator = Evaluator(self)
        # Those that autograd functions ran as evaluations, and whose backward passes may run them again.
        self._parts_to_rerun: set[int] = set()
        self._guess = 0
        # Whether a survey has counted them.
        self._has_whole_logits = False
        self._parts: dict[int, nn.Module] = {}
        # The model or its part, while it is being called.
        self._running: nn.Module | None = None
        self._put_back: weakref.WeakKeyDictionary[Optimizer, Callable[[], None]] = weakref.WeakKeyDictionary()

    @property
    def own(self) -> Belongings:
        assert self._own
        return self._own

    def forward(self, forward: Callable[..., Any], args: Any, kwargs: Any, part: int = 0) -> Any:
        """`part` tells the modules apart that a script calls by themselves."""
        is_in_a_step = _private.current_autograd_node() and part not in self._parts_to_rerun
        if self._running is not None or is_in_a_step or not self._look_at_model():
            return forward(*args, **kwargs)
        if _private.is_in_transform():
            raise Error(
                "make_fit cannot follow the transforms of torch.func; use torch.autograd, or leave make_fit out"
            )
        shapes = Shapes.of((args, kwargs), self._fingerprint, self._precision(), part)
        if self.keeper.remainder() and not self.keeper.is_within_step():
            self.keeper.abandon_survey()
        self._undo_refused_survey()
        self._running = self._parts.get(part, self.model)
        is_training = checkpoints.is_training()
        if not is_training and _private.may_be_in_function():
            self._parts_to_rerun.add(part)
        elif not _private.current_autograd_node():
            self._parts_to_rerun.discard(part)
        try:
            with self._evaluator.around_call():
                if is_training:
                    shapes = shapes.with_form(self.model.training)
                    result = self.keeper.run(lambda: forward(*args, **kwargs), (args, kwargs), shapes)
                else:
                    result = self._evaluator.run(lambda: forward(*args, **kwargs), (args, kwargs), shapes)
        finally:
            self._running = None
        if remainder := self.keeper.remainder():
            remainder.hand_over(result)
        return result

    def _undo_refused_survey(self) -> None:
        """The weights that left for it come back, as the steps before it had room for them."""
        latest = self.own.frozen.latest_bytes
        if latest and self.plan and not self.keeper.is_within_step():
            self._heads.keep_logits(self.own.link)
            self.own.frozen.bring_back(latest)

    def _precision(self) -> torch.dtype | None:
        kind = self.own.link.device.type
        return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None

    def _look_at_model(self) -> bool:
        """Its layers may have been moved, frozen or replaced. Says whether it has weights."""
        parameters = list(self.model.parameters())
        device = parameters[0].device if parameters else None
        if device is None or any(isinstance(it, nn.UninitializedParameter) for it in parameters):
            return False
        # FSDP swaps its parameters in and out, so they are known by their shapes.
        layout = hash((device, parameters[0].dtype, *(it.shape for it in parameters)))
        fingerprint = layout, hash(tuple(it.requires_grad for it in parameters))
        if fingerprint == self._fingerprint:
            return True
        if layout != self._fingerprint[0] or self.own.has_thawed():
            self._take_stock(parameters)
        elif self.own.on_host == "gradients":
            self.own.hook()
        self._fingerprint = fingerprint
        return True

    def _take_stock(self, parameters: list[nn.Parameter]) -> None:
        if len({it.device for it in parameters if it.device.type not in ("cpu", "meta")}) > 1:
            raise Error(
                "make_fit keeps one device within a budget, and this model is on several; use FSDP2, or one card"
            )
        old, device = self._own, parameters[0].device
        if old:
            old.unhook()
        link = old.link if old and old.link.device == device else Link(device, self._host)
        self._own = Belongings(self.model, link, self._note_gradient, old)
        if old and old.on_host and self.keeper.is_within_step():
            self._own.place(old.on_host)
        self.note_parts()
        self._heads = Heads(self.model, self._before_whole_logits)

    def runner_of(self, module: nn.Module) -> calls.Run | None:
        """For a call of one of the model's parts from outside it."""
        if self._running is not None or not self.has_part(module):
            return None
        return partial(self.forward, part=id(module))

    def has_part(self, module: nn.Module) -> bool:
        return self._parts.get(id(module)) is module

    def note_parts(self) -> None:
        for module in self.model.modules():
            decoding.watch(module)
        has_weights = (it for it in self.model.modules() if next(it.parameters(), None) is not None)
        self._parts = {id(it): it for it in has_weights if it is not self.model}

    def budget(self) -> int:
        if self._budget is None:
            self._budget = budgets.all_of(self.own.link.device)
        return self._budget

    def link(self) -> Link:
        return self.own.link

    def module_ids(self) -> set[int]:
        return set(map(id, self.model.modules()))

    def weights(self) -> list[torch.Tensor]:
        return [it for it in self.own.parameters if is_plain(it)]

    def new_survey(self, arguments: Any, scratch: dict[Any, int]) -> tuple[Survey, int]:
        """With all that can wait on the host there. Also gives what stays."""
        own, inputs = self.own, tensors_among(arguments)
        device, is_step = own.link.device, checkpoints.is_training()
        for optimizer in optimizers.all_alive():
            own.adopt(optimizer)
        own.place("gradients", is_surveyed=True)
        self._guess = self._guessed_need(inputs)
        own.frozen.park(own.resident_bytes() + self._guess - self.budget())
        known = {*own.known_storages(), *storages_of(inputs, device)}
        survey, resident = Survey(device, known, self.weights(), scratch), own.resident_bytes()
        survey.counted_unseen_bytes = own.unseen_bucket_bytes()
        here = [it for it in inputs if is_plain(it) and it.device == device]
        # A card has counted the batch already, and the CPU only what an evaluation made of it.
        uncounted = [
            it for it in here if device.type == "cpu" and not own.results.bytes_of(it.untyped_storage())
        ]
        batch = sum(map(span_bytes, uncounted))
        if not is_step:
            # It may free parts of the batch, as of a cache that grows.
            survey.follow(uncounted)
            batch = -survey.follow(here)
        # Those that FSDP has gathered.
        survey.meet([it for it in self.model.parameters() if id(it) not in own.ids])
        if self.is_guarded:
            work = Guarded(
                "step" if is_step else "evaluation",
                device,
                self.budget(),
                own.device_bytes(),
                batch,
                lambda: self._running is not None,
                partial(undoing, self.model),
            )
            survey.guard = Guard(work, survey)
        return survey, resident + batch

    def _guessed_need(self, inputs: list[torch.Tensor]) -> int:
        """It decides only how many frozen weights leave the device, which must be before the step shows what it needs."""
        widest = max(
            (
                it.out_features
                for it in self.model.modules()
                if isinstance(it, nn.Linear) and it not in self._heads.layers
            ),
            default=0,
        )
        rows = max(
            (it.shape[:-1].numel() if it.is_floating_point() else it.numel() for it in inputs), default=0
        )
        working = max(WIDEST_RESULTS * 4 * rows * widest, self._heads.working_bytes())
        figures = self.own.figures()
        stepping = figures["largest_gradient"] + figures["largest_state"] + figures["optimizer_scratch"]
        return int(CAUTION * (max(working, stepping) + self.own.frozen.largest_bytes))

    def begin_survey(self, arguments: Any, scratch: dict[Any, int]) -> tuple[Survey, Job]:
        survey, resident = self.new_survey(arguments, scratch)
        link = self.own.link
        self._heads.take_logits_bytes()
        return survey, {
            "device": link.device.type,
            "link_bytes_per_second": link.speed(self.budget() - resident),
            "resident": resident + self.own.frozen.parked_bytes - self.own.results.held_bytes,
            "accumulates": self.own.has_gradients(),
        }

    def _note_gradient(self, parameter: torch.Tensor) -> None:
        if (step := self.keeper.step) and step.survey and step.survey.is_open:
            step.has_gradients = True
            if parameter.grad is not None and is_plain(parameter):
                step.survey.note_gradient(parameter.grad)

    def end_survey(self, step: Step, job: Job) -> Job:
        layers = [
            id(it) for it in self.model.modules() if next(it.parameters(recurse=False), None) is not None
        ]
        called = step.called_modules.union([id(self.model)]).intersection(layers)
        # A library's workspace comes with its first kernel, and stays.
        passing = self.own.results.held_bytes + (step.survey.left_bytes() if step.survey else 0)
        lasting = self.own.resident_bytes() + self.own.frozen.parked_bytes - passing
        return {
            "resident": max(job["resident"], lasting),
            "plain_growth": len(layers) / max(len(called), 1),
            "logits": self._heads.take_logits_bytes(),
        }

    def use_room(self, survey: Survey, least_bytes: Callable[[], int]) -> None:
        if (latest := self.own.frozen.latest_bytes) and (room := self.budget() - least_bytes()) >= 0:
            self._heads.keep_logits(self.own.link)
            travelling = 0 if self.own.link.current_stream() is None else 2
            working = self.budget() // WORKING_PART + travelling * self.own.figures()["usual_weight"]
            survey.forget_loads(self.own.frozen.bring_back(room if latest <= room else room - working))

    def send_weights_away(self, size: int) -> None:
        """Frozen ones, for good."""
        self._heads.keep_logits(self.own.link)
        self.own.frozen.park(size + self.budget() // WORKING_PART)
        self.own.frozen.bring_back(0)

    def job_now(self) -> Job:
        frozen = self.own.frozen
        return {
            "parked": frozen.parked_bytes,
            "results": self.own.results.amounts_to_plan_for(self.budget()),
            "host": None if self._host is None else max(0, self._host - frozen.host_bytes),
            **self.own.figures(),
            "accumulates": self.own.has_gradients(),
            "least_on_host": self.own.least_on_host,
        }

    def budget_for(self, decide: Callable[[int], Plan]) -> Plan:
        return decide(self.budget())

    def refuse(self, plan: Plan, surveyed: Surveyed) -> Exception:
        needed = max(plan.needed_bytes, self.keeper.least_plan(surveyed).needed_bytes)
        if self._host is None:
            return self._refuse_device(needed, surveyed)
        works = budgets.least_that(
            lambda it: self.keeper.try_budget(surveyed, it, accumulates=True).fits,
            needed,
            max(needed, plan.plain_bytes + self.own.figures()["gradients"]),
        )
        host = budgets.to_type(plan.host_bytes + self.own.frozen.host_bytes)
        other_way = f"; or give host={host!r}" * (plan.needed_bytes <= self.budget())
        return budgets.refusal("step", self.budget(), works, f" with this share of the host{other_way}")

    def _refuse_device(self, needed: int, surveyed: Surveyed) -> Exception:
        frozen = self.own.frozen
        works = needed + frozen.parked_bytes
        if works - surveyed.job["resident"] <= self._guess and self._host is None:
            works -= frozen.total_bytes - frozen.largest_bytes * (frozen.parked_bytes < frozen.total_bytes)
        return budgets.refusal("step", self.budget(), works, WITH_CHECKPOINT * surveyed.is_checkpointed)

    def arrange(self, plan: Plan) -> None:
        self.plan, self.own.least_on_host = plan, plan.on_host
        self.own.place(plan.on_host)

    @contextmanager
    def around(self, chunks_loss: bool, untaped: Callable[[], Any]) -> Iterator[None]:
        with self._heads.lazy(untaped) if chunks_loss else nullcontext():
            yield
        # With no optimiser, nothing tells when the weights will change.
        is_unannounced = torch.is_grad_enabled() and not self.own.optimizers
        if chunks_loss and (is_unannounced or _private.is_sharded(self.model)):
            self._heads.keep_logits(self.own.link)

    def _before_whole_logits(self, size: int) -> None:
        step, plan, surveyed = self.keeper.step, self.plan, self.keeper.latest
        if step and step.survey and step.survey.is_open:
            self._has_whole_logits = True
        elif plan and surveyed and not self._has_whole_logits:
            self.keeper.forget(step.open_tape() if step else None)
            # What the script will do with them is not known yet.
            size *= 2
            if plan.least_bytes + size > self.budget():
                lasting = self.own.figures()["state"] + self.own.figures()["gradients"]
                raise self._refuse_device(max(plan.least_bytes, plan.needed_bytes) + size + lasting, surveyed)

    def decoding(self, module: nn.Module) -> AbstractContextManager[None]:
        """Around a module's `generate`. Within a call or a step, a survey has counted it."""
        is_ours = (module is self.model or self.has_part(module)) and self.is_guarded
        is_counted = self._running is not None or self.keeper.is_within_step()
        return (
            self._evaluator.decoding()
            if is_ours and not is_counted and self._look_at_model()
            else nullcontext()
        )

    def before_step(self, optimizer: Optimizer) -> None:
        """Steps the parameters a few at a time, if the optimiser's own way would not fit."""
        own = self.own
        self.keeper.abandon_survey()
        self._heads.keep_logits(own.link)
        own.link.drain()
        if own.adopt(optimizer) and self.keeper.latest:
            self.arrange(self.keeper.checked_plan(self.keeper.latest))
        own.place(own.least_on_host)
        figures = own.figures()
        at_once = optimizers.scratch_at_once(optimizer, own.optimizers[optimizer], own.trainable)
        whole = (self.plan.needed_bytes if self.plan else 0) + at_once
        if not figures["moves_only_saved"] and (own.on_host != "nothing" or whole > self.budget()):
            host = own.link if own.on_host != "nothing" else None
            own.link.allow(self.plan.step_room_bytes if self.plan else 0)
            self._put_back[optimizer] = optimizers.step_each(optimizer, own.ids, host)
            own.link.allow(self.plan.in_flight_bytes if self.plan else 0)

    def after_step(self, optimizer: Optimizer) -> None:
        self._put_back.pop(optimizer, lambda: None)()
        if self._own and optimizer in self._own.optimizers:
            self._own.note_step(optimizer)

    def steps(self, optimizer: Optimizer) -> bool:
        if self._own is None and not self._look_at_model():
            return False
        return optimizer in self.own.optimizers or bool(self.own.stepped_by(optimizer))

    def loaded_state(self, parameter: torch.Tensor, value: Any) -> Any:
        """A part of a checkpoint, which waits on the host until there is known to be room."""
        is_known = (
            self._own is not None
            and id(parameter) in self.own.ids
            and parameter.device == self.own.link.device
        )
        is_ours = is_known or (self._look_at_model() and id(parameter) in self.own.ids)
        if not (is_ours and optimizers.is_movable(parameter, value)):
            return value
        self.own.on_host = None
        return Hosted.of(value, self.own.link).on_host()
