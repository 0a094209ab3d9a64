"""A `torch.compile` backend that runs kernels again, so that a training step fits a budget."""

import json
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from ... import _commands
from ..._answer import Answer
from ..._native import Error, rough_size
from .. import _private, _transformers
from . import recurrent
from .budget import share_and_bytes
from .joint import JointGraph
from .parts import Ledger, Need, Part
from .split import split
from .whole import whole_upsampling

# How much a part's budget is raised each time that no schedule is found.
LOOSENING = 1.1
SHORT_BATCH = ". If later batches are larger, give it as a size, or run the largest first."
NOTHING_PLANNED = "  It has planned nothing: no training step has run, or PyTorch compiled none of it, as with an RNN, GRU or LSTM."


class Backend:
    """`plans` holds the answer for each graph that has been compiled: what runs again, and what that costs."""

    def __init__(self, budget: float | str) -> None:
        self._share, self._bytes = share_and_bytes(budget)
        self.plans: list[Answer] = []
        self._is_in_parts = False
        self._ledger = Ledger(self._warn_of_parts)
        self._warned_bytes = 0
        self.__name__ = "npumem"
        _defer_logging()
        recurrent.warn_while_alive(self)

    def __repr__(self) -> str:
        budget = (
            rough_size(self._bytes) if self._share is None else f"{100 * self._share:g}% of the plain peak"
        )
        graphs = [
            f"  plans[{index}] needs {rough_size(plan.needed_bytes)}, and runs {plan.recomputed_kernels} kernels again"
            for index, plan in enumerate(self.plans)
        ]
        return "\n".join([f"npumem's backend, with a budget of {budget}", *(graphs or [NOTHING_PLANNED])])

    def __call__(self, module: GraphModule, inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
        if settings:
            raise Error(
                f"npumem's backend takes no `{'` or `'.join(settings)}`, as it runs eager kernels; "
                "leave that out of torch.compile"
            )
        if reason := _private.graph_break_reason(module):
            self._is_in_parts = True
            warnings.warn(
                f"npumem: the graph breaks ({reason}). "
                "Each part is planned before the next is known, so together they may need more than the budget. "
                "torch.compile(..., fullgraph=True) shows what to change.",
                stacklevel=2,
            )
        if any(isinstance(value, torch.SymInt) for value in inputs):
            return self._for_each_shape(module)
        with whole_upsampling():
            compiled: Callable[..., Any] = _private.aot_autograd(**self._settings())(module, inputs)
        return compiled

    def _settings(self) -> dict[str, Any]:
        part = Part(self._ledger)
        return {
            "fw_compiler": part.compile_forward,
            "bw_compiler": part.compile_backward,
            "inference_compiler": _private.boxed_nop,
            "partition_fn": partial(self._partition, part),
            "keep_inference_input_mutations": True,
        }

    def _for_each_shape(self, module: GraphModule) -> Callable[..., Any]:
        """A schedule holds for one set of sizes, so each new set is traced and planned when it first comes."""
        compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}

        def run(*inputs: Any) -> Any:
            key = tuple(
                (value.shape, value.stride()) if isinstance(value, torch.Tensor) else value
                for value in inputs
            )
            tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
            if key in compiled:
                return compiled[key](*tensors)
            sizes = [None if isinstance(value, torch.Tensor) else value for value in inputs]

            def with_sizes(*tensors: torch.Tensor) -> Any:
                rest = iter(tensors)
                return module(*(next(rest) if size is None else size for size in sizes))

            function = _private.aot_function(with_sizes, **self._settings())
            # The first call traces it.
            with whole_upsampling():
                results = function(*tensors)
            compiled[key] = function
            return results

        return run

    def _partition(
        self, part: Part, module: GraphModule, _inputs: Any, *, num_fwd_outputs: int, **_: Any
    ) -> tuple[GraphModule, GraphModule]:
        if self._share is not None and any("ac_graph_id" in node.meta for node in module.graph.nodes):
            warnings.warn(
                "npumem: the backend replaces the model's own checkpointing, and a share is of the peak without "
                "any, so the step may need more than it did. Give the budget as a size.",
                stacklevel=2,
            )
        joint = JointGraph(module, num_fwd_outputs)
        with tempfile.TemporaryDirectory() as folder:
            graph = Path(folder) / "step"
            output = Path(folder) / "plan"
            graph.write_text(json.dumps(joint.to_json()))
            self.plans.append(self._plan(graph, output))
            plan = json.loads(output.read_text())
        part.peak_bytes = self.plans[-1].needed_bytes
        return split(joint, plan["schedule"])

    def _plan(self, graph: Path, output: Path) -> Answer:
        def within(budget: int) -> Answer:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "No plan was written")
                return _commands.plan(graph, profile="exact", capacity=budget, recompute=True, output=output)

        @cache
        def plain() -> int:
            return int(_commands.plan(graph, profile="exact").peak_bytes)

        if self._share is not None:
            budget = int(self._share * plain())
            # Once training runs, a batch that is mostly gradients must not stop it.
            most = max(budget, plain()) if self._is_in_parts or self.plans else budget
        else:
            budget = max(1, self._bytes - self._ledger.held_bytes())
            most = self._bytes
        answer = within(budget)
        granted = max((plan.capacity_bytes for plan in self.plans), default=0)
        misses_share = not answer and self._share is not None and not self._is_in_parts
        if misses_share and budget < granted:
            budget = granted
            answer = within(budget)
        allowed = budget
        # One part of a step, such as its loss, may have nothing to drop. That must not stop the others.
        while not answer and budget < most:
            budget = min(most, int(max(budget, answer.floor_bytes) * LOOSENING) + 1)
            answer = within(budget)
        if not answer:
            least = rough_size(answer.floor_bytes)
            raise Error(
                f"no schedule was found within a budget of {rough_size(budget)}. Without recomputation the step needs "
                f"{rough_size(plain())}, and no schedule needs less than {least}, or {answer.floor_bytes / plain():.1%} "
                f"of that. Raise the budget{'.' if self._share is None else SHORT_BATCH}"
            )
        if misses_share and answer.needed_bytes > allowed:
            warnings.warn(
                f"npumem: for these shapes, no schedule was found within the share of {self._share:g}. They need "
                f"{rough_size(answer.needed_bytes)}, against {rough_size(plain())} without recomputation. "
                "For a firm limit, give the budget as a size.",
                stacklevel=2,
            )
        return answer

    def _warn_of_parts(self, need: Need) -> None:
        is_alone = need.others_bytes == 0 and not self._is_in_parts
        if is_alone or need.bytes <= max(self._bytes, self._warned_bytes):
            return
        self._warned_bytes = need.bytes
        verdict = (
            f"which is over the budget of {rough_size(self._bytes)}"
            if self._share is None
            else "as a share holds for each part alone"
        )
        warnings.warn(
            f"npumem: the step ran in parts that together need up to {rough_size(need.bytes)}, {verdict}: "
            f"one needs {rough_size(need.own_bytes)} while the others hold {rough_size(need.others_bytes)}. "
            "Code that runs between them comes on top. Compile the step as one graph, or lower the budget.",
            stacklevel=1,
        )


def _defer_logging() -> None:
    """Hugging Face's models log from their forward pass, which breaks the graph unless it may wait for the end."""
    if logging := _transformers.module("utils.logging"):
        _private.dynamo_config.reorderable_logging_functions.update([logging.warning_once, logging.info_once])


def backend(budget: float | str) -> Backend:
    """A backend for `torch.compile` whose forward and backward pass add at most `budget`, gradients included.

    `budget` is a size, such as "8GiB", or a share of the peak without recomputation, such as 0.5.
    """
    return Backend(budget)
