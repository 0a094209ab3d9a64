"""A `torch.compile` backend that runs each graph eagerly, on the engine of `make_fit`."""

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils.checkpoint import checkpoint, noop_context_fn

from ..._native import Error, parse_size, rough_size
from .. import _private, _transformers
from . import budgets, checkpoints
from .belongings import storages_of
from .keeper import Job, Keeper, Plan, Surveyed
from .link import Link
from .operators import is_plain
from .shapes import Shapes, tensors_among
from .step import Step
from .survey import Survey

REMEDY = "give a size such as '8GiB', or a share of at most 1, such as 0.5 or '50%'"
USE_MAKE_FIT = "Use npumem.torch.make_fit(model, budget), which needs no compiler."
NOTHING_PLANNED = "  It has planned nothing, as no training step has run."


def _share_and_bytes(budget: float | str) -> tuple[float | None, int]:
    """A share and 0, or None and a size."""
    is_percent = isinstance(budget, str) and budget.strip().endswith("%")
    try:
        number = float(str(budget).strip()[:-1]) / 100 if is_percent else float(budget)
    except (TypeError, ValueError):
        if isinstance(budget, str) and not is_percent:
            return None, parse_size(budget)
        raise Error(f"{budget!r} is no budget; {REMEDY}") from None
    if not number > 0:
        raise Error(f"a budget of {budget!r} holds nothing; {REMEDY}")
    if number <= 1:
        return number, 0
    if is_percent or not budgets.FEWEST_BYTES <= number < math.inf:
        raise Error(f"a budget of {budget!r} is too large for a share, and too small for bytes; {REMEDY}")
    return None, int(number)


class _Graphs:
    """The owner of what compiled graphs add: activations and gradients."""

    watches_between = False

    def __init__(self, budget: float | str) -> None:
        self.share, self.bytes = _share_and_bytes(budget)
        self.keeper = Keeper(self)
        self.has_break = False
        self._links: dict[torch.device, Link] = {}
        self._inputs: Sequence[Any] = ()
        self._device = torch.device("cpu")
        self._hooks: dict[int, Any] = {}
        self._gradient_bytes = 0

    def run(self, graph: GraphModule, inputs: Sequence[Any]) -> Any:
        tensors = tensors_among(inputs)
        if (
            not checkpoints.is_training()
            or _private.current_autograd_node()
            or not any(it.requires_grad for it in tensors)
        ):
            return graph(*inputs)
        self._inputs, self._device = inputs, next(it.device for it in tensors if it.requires_grad)
        try:
            if (step := self.keeper.step) and (tape := step.open_tape()):
                self._watch(tape.survey)
            return self.keeper.run(lambda: graph(*inputs), inputs, Shapes.of(inputs, id(graph)))
        finally:
            self._inputs = ()

    def link(self) -> Link:
        return self._links.get(self._device) or self._links.setdefault(self._device, Link(self._device, None))

    def module_ids(self) -> set[int]:
        return set()

    def weights(self) -> list[torch.Tensor]:
        return [it for it in self._inputs if isinstance(it, torch.nn.Parameter) and is_plain(it)]

    def _watch(self, survey: Survey | None) -> None:
        def note(parameter: torch.Tensor) -> None:
            if (step := self.keeper.step) and step.survey and parameter.grad is not None:
                step.has_gradients = True
                step.survey.note_gradient(parameter.grad)

        if survey:
            survey.add_weights(
                self.weights(), set(storages_of([it.grad for it in self.weights()], self._device))
            )
            survey.counts_strangers = self.has_break
            for weight in (it for it in self.weights() if it.requires_grad and id(it) not in self._hooks):
                self._hooks[id(weight)] = weight.register_post_accumulate_grad_hook(note)
                self._gradient_bytes += weight.nbytes

    def begin_survey(self, arguments: Any, scratch: dict[Any, int]) -> tuple[Survey, Job]:
        survey = Survey(self._device, set(storages_of(tensors_among(arguments), self._device)), [], scratch)
        self._unhook()
        self._watch(survey)
        speed = self.link().speed(self.bytes or sys.maxsize)
        return survey, {
            "device": self._device.type,
            "link_bytes_per_second": speed,
            "accumulates": False,
            "moves_only_saved": True,
        }

    def _unhook(self) -> None:
        self._gradient_bytes = 0
        while self._hooks:
            self._hooks.popitem()[1].remove()

    def end_survey(self, _step: Step, _job: Job) -> Job:
        job = {"gradients": self._gradient_bytes, "is_only_passes": True}
        self._unhook()
        return job

    def use_room(self, survey: Survey, least_bytes: Callable[[], int]) -> None:
        pass

    def job_now(self) -> Job:
        return {"accumulates": False, "results": (0,)}

    def budget_for(self, decide: Callable[[int], Plan]) -> Plan:
        if self.share is None:
            return decide(self.bytes)
        plan = decide(int(self.share * decide(sys.maxsize).plain_bytes))
        # A short batch is mostly gradients, and may use the bytes of a longer one.
        granted = max((it.capacity_bytes for it in self.keeper.plans), default=0)
        return decide(granted) if not plan.fits and plan.needed_bytes <= granted else plan

    def refuse(self, plan: Plan, _surveyed: Surveyed) -> Exception:
        split = (
            "PyTorch split the model, and the code between its graphs keeps its own activations. "
            * self.has_break
        )
        return Error(
            f"the passes cannot keep to a budget of {rough_size(plan.capacity_bytes)}. {split}"
            f"A budget of {budgets.to_type(plan.needed_bytes)} works, or {math.ceil(101 * plan.needed_bytes / plan.plain_bytes)}% "
            f"of their plain peak. Gradients can wait on the host too. {USE_MAKE_FIT}"
        )

    def arrange(self, _plan: Plan) -> None:
        pass

    def around(self, _chunks_loss: bool, _untaped: Callable[[], Any]) -> Any:
        return nullcontext()


class Backend:
    """`plans` says what was decided for each kind of step."""

    def __init__(self, budget: float | str) -> None:
        self._graphs = _Graphs(budget)
        self.plans = self._graphs.keeper.plans
        self.__name__ = "npumem"
        _private.watch_saving_hooks()
        _private.on_uncompiled_model(_refuse_uncompiled)
        # Hugging Face's models log from their forward pass, which breaks the graph unless it may wait for the end.
        if logging := _transformers.module("utils.logging"):
            _private.dynamo_config.reorderable_logging_functions.update(
                [logging.warning_once, logging.info_once]
            )

    def __repr__(self) -> str:
        share = self._graphs.share
        budget = rough_size(self._graphs.bytes) if share is None else f"{100 * share:g}% of the plain peak"
        lines = [
            f"  plans[{index}] needs {rough_size(plan.needed_bytes)}, and runs {plan.recomputed_kernels} kernels again"
            for index, plan in enumerate(self.plans)
        ]
        return "\n".join([f"npumem's backend, with a budget of {budget}", *(lines or [NOTHING_PLANNED])])

    def __call__(self, graph: GraphModule, _inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
        if settings:
            raise Error(
                f"npumem's backend takes no `{'` or `'.join(settings)}`, as it runs eager kernels; "
                "leave that out of torch.compile"
            )
        _restore_checkpoints(graph)
        self._graphs.has_break |= _private.ends_in_break(graph)
        return lambda *inputs: self._graphs.run(graph, inputs)


def _checkpoint(part: GraphModule, *args: Any, preserve_rng_state: bool = True, **_: Any) -> Any:
    # A checkpoint saves its arguments, and the part may write a buffer among them.
    places = [at for at, it in enumerate(args) if isinstance(it, torch.Tensor) and it.requires_grad]
    others = [None if at in places else it for at, it in enumerate(args)]

    def run(*saved: torch.Tensor) -> Any:
        given = dict(zip(places, saved))
        return part(*(given.get(at, it) for at, it in enumerate(others)))

    return checkpoint(
        run,
        *(args[at] for at in places),
        use_reentrant=False,
        preserve_rng_state=preserve_rng_state,
        context_fn=_private.checkpoint_contexts(part) or noop_context_fn,
    )


def _restore_checkpoints(whole: GraphModule) -> None:
    """Dynamo's stand-in draws new random numbers when it runs again, as it counts on a compiler to replace it."""
    for graph in (it for it in whole.modules() if isinstance(it, GraphModule)):
        for node in filter(_private.is_checkpoint, graph.graph.nodes):
            node.target = _checkpoint
        graph.recompile()


def _refuse_uncompiled(backend: object, place: str) -> None:
    if isinstance(backend, Backend):
        raise Error(f"PyTorch will not compile {place}, so the backend's budget cannot hold. {USE_MAKE_FIT}")


def backend(budget: float | str) -> Backend:
    """A backend for `torch.compile` whose forward and backward pass add at most `budget`, gradients included.

    `budget` is a size, such as "8GiB", or a share of the plain peak, such as 0.5.
    """
    return Backend(budget)
