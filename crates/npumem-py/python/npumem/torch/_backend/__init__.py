"""A `torch.compile` backend that runs kernels again, so that a training step fits a budget."""

import json
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule

from ... import _commands
from ..._answer import Answer
from ..._native import Error, rough_size
from .. import _private
from .._estimate import size_of
from .joint import JointGraph
from .split import split

# How much a part's budget is raised each time that no schedule is found.
LOOSENING = 1.1


class Backend:
    """`plans` holds the answer for each graph that has been compiled: what runs again, and what that costs."""

    def __init__(self, budget: float | str) -> None:
        self._share: float | None = None
        self._bytes = 0
        if isinstance(budget, str) and budget.strip().endswith("%"):
            self._share = float(budget.strip()[:-1]) / 100
        elif not isinstance(budget, str) and budget <= 1:
            self._share = float(budget)
        else:
            self._bytes = size_of(budget)
        if self._share is not None and not self._share > 0:
            raise Error(
                f"a budget of {budget!r} holds nothing; give a size such as '8GiB', or a share such as 0.5"
            )
        self.plans: list[Answer] = []
        self._is_in_parts = False
        self.__name__ = "npumem"

    def __call__(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        if reason := _private.graph_break_reason(module):
            self._is_in_parts = True
            warnings.warn(
                f"npumem: the graph breaks ({reason}). "
                "The budget then holds for each part alone, and the parts together may need more. "
                "torch.compile(..., fullgraph=True) shows what to change.",
                stacklevel=2,
            )
        if any(isinstance(value, torch.SymInt) for value in inputs):
            return self._for_each_shape(module)
        compiled: Callable[..., Any] = _private.aot_autograd(**self._settings())(module, inputs)
        return compiled

    def _settings(self) -> dict[str, Any]:
        return {
            "fw_compiler": _private.boxed_nop,
            "bw_compiler": _private.boxed_nop,
            "partition_fn": self._partition,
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
            if key not in compiled:
                sizes = [None if isinstance(value, torch.Tensor) else value for value in inputs]

                def with_sizes(*tensors: torch.Tensor) -> Any:
                    rest = iter(tensors)
                    return module(*(next(rest) if size is None else size for size in sizes))

                compiled[key] = _private.aot_function(with_sizes, **self._settings())
            return compiled[key](*(value for value in inputs if isinstance(value, torch.Tensor)))

        return run

    def _partition(
        self, module: GraphModule, _inputs: Any, *, num_fwd_outputs: int, **_: Any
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
        return split(joint, plan.get("schedule") or plan["order"])

    def _plan(self, graph: Path, output: Path) -> Answer:
        def within(budget: int) -> Answer:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "No plan was written")
                return _commands.plan(graph, profile="exact", capacity=budget, recompute=True, output=output)

        plain = _commands.plan(graph, profile="exact").peak_bytes
        budget = self._bytes if self._share is None else int(self._share * plain)
        answer = within(budget)
        # One part of a step, such as its loss, may have nothing to drop. That must not stop the others.
        while not answer and self._share is not None and self._is_in_parts:
            budget = min(plain, int(max(budget, answer.floor_bytes) * LOOSENING) + 1)
            answer = within(budget)
        if not answer:
            least = rough_size(answer.floor_bytes)
            raise Error(
                f"no schedule was found within a budget of {rough_size(budget)}. Without recomputation the step needs "
                f"{rough_size(plain)}, and no schedule needs less than {least}, or {answer.floor_bytes / plain:.1%} "
                "of that. Raise the budget."
            )
        return answer


def backend(budget: float | str) -> Backend:
    """A backend for `torch.compile` whose forward and backward pass add at most `budget`, gradients included.

    `budget` is a size, such as "8GiB", or a share of the peak without recomputation, such as 0.5.
    """
    return Backend(budget)
