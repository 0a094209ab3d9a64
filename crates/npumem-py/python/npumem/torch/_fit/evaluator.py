"""Keeps a model's evaluations, and its `generate`, within the budget."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from . import budgets
from .decoding import Decoding
from .evaluations import Evaluation, Evaluations
from .hosted import Hosted
from .shapes import Shapes
from .watcher import Watcher

if TYPE_CHECKING:
    from .model import Fitted


class Evaluator:
    def __init__(self, fitted: "Fitted") -> None:
        self._fitted = fitted
        self._surveyed = Evaluations()
        self._decoding: Decoding | None = None

    def run(self, forward: Callable[[], Any], arguments: Any, shapes: Shapes) -> Any:
        fitted = self._fitted
        # A step that had room for all the logits leaves room for these.
        plan = fitted.plan if fitted.keeper.has_surveyed(shapes.with_form(True)) else None
        is_lazy = not plan or plan.chunks_loss

        def run() -> Any:
            with fitted.around(is_lazy, nullcontext):
                return forward()

        if fitted.keeper.is_within_step():
            return run()
        fitted.own.link.allow(0)
        call = Evaluation(arguments, shapes.with_form((fitted.model.training, is_lazy)), fitted.own.results)
        fits = self._surveyed.surely_fits(call, self._room_beside_training())
        outputs = run() if fits else self._survey(run, arguments, call)
        fitted.own.results.add(call.made_in(outputs))
        return outputs

    def _room_beside_training(self) -> int:
        """The budget, less the state and the gradients that stay on the device."""
        own = self._fitted.own
        state = own.figures()["state"] * (own.least_on_host == "nothing")
        gradients = own.figures()["gradients"] * (own.least_on_host != "gradients")
        return int(self._fitted.budget() - state - gradients)

    def _survey(self, run: Callable[[], Any], arguments: Any, call: Evaluation) -> Any:
        fitted, own, budget = self._fitted, self._fitted.own, self._fitted.budget()
        survey, resident = fitted.new_survey(arguments, fitted.keeper.scratch)
        with survey.explaining(), Watcher(survey.run, Hosted):
            outputs = run()
        own.results.lasting.update(filter(survey.is_from_before, call.made_in(outputs)))
        needed, more = resident + survey.peak_bytes(), call.more_for_the_next(outputs)

        def refusal(size: int) -> Exception:
            return budgets.refusal("evaluation", budget, size + more, " for it")

        if survey.guard and survey.is_dry:
            raise survey.guard.refuse(needed, refusal)
        if needed > budget:
            raise refusal(needed)
        parked = own.frozen.parked_bytes
        fitted.use_room(survey, lambda: needed + more)
        needed += parked - own.frozen.parked_bytes
        figures, room = own.figures(), budget - needed - more
        if figures["state"] + figures["gradients"] > room:
            is_tight = figures["gradients"] > room or own.least_on_host == "gradients"
            own.least_on_host = "gradients" if is_tight else "state"
        self._surveyed.note(call, survey, needed)
        own.place(own.least_on_host)
        if self._decoding:
            self._decoding.room_bytes = -1
        return outputs

    @contextmanager
    def decoding(self) -> Iterator[None]:
        if self._decoding:
            yield
            return
        self._decoding = Decoding(self._fitted.own.results, self._fitted.keeper.scratch, self._make_room)
        # Frozen weights may not have left yet. The first call will be surveyed.
        if not (self._fitted.plan or self._surveyed.has_any()):
            self._decoding.room_bytes = sys.maxsize
        try:
            with self._decoding.watching():
                yield
        finally:
            self._decoding = None

    def around_call(self) -> AbstractContextManager[None]:
        return self._decoding.watching(False) if self._decoding else nullcontext()

    def _make_room(self, size: int) -> int:
        own, budget = self._fitted.own, self._fitted.budget()
        used = own.device_bytes()
        for on_host in ("state", "gradients"):
            if used + size > budget and own.least_on_host != "gradients":
                own.least_on_host = on_host
                own.place(on_host)
                used = own.device_bytes()
        if used + size > budget:
            self._fitted.send_weights_away(used + size - budget)
            used = own.device_bytes()
        if used + size > budget:
            raise budgets.decoding_refusal(budget, used + size)
        return budget - used + own.results.held_bytes
