"""What torch.compile's Inductor would make of code that ran eagerly.

It never stores what only passes between fused kernels. Of what the backward pass needs, it keeps the fewest bytes
from which fused kernels can make the rest again, which is a minimum cut.
"""

import bisect
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from math import inf
from typing import Any

import networkx
import torch
import wrapt

from .. import _private
from .kernels.operator import Operator
from .ledger import Block, Kernel, Ledger

FUSED = """
    _to_copy clone cat copy_ sum mean amax max var_mean var linalg_vector_norm index gather embedding constant_pad_nd
    _softmax _log_softmax _softmax_backward_data _log_softmax_backward_data nll_loss_forward nll_loss_backward
    native_layer_norm native_layer_norm_backward _fused_rms_norm _fused_rms_norm_backward native_group_norm
    native_batch_norm native_batch_norm_backward native_dropout native_dropout_backward slice_backward select_backward
    zeros ones full arange zeros_like ones_like new_zeros tril triu silu_backward gelu_backward threshold_backward
"""
# The result of a reduction to less than this share is kept.
REDUCED_SHARE = 1 / 4
MODELLED = "Code under torch.compile counts by a model of Inductor's fusion, as if its graph never broke."
NOT_COMPILED = (
    "Code under torch.compile with a backend other than Inductor counts as if it were not compiled."
)


@dataclass
class Region:
    """One call of compiled code. Its kernels are known by their numbers."""

    first_node: int
    last_node: float = inf
    end: int = 0
    forward: list[int] = field(default_factory=list)
    backward: list[int] = field(default_factory=list)


class Fusion:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._regions: list[Region] = []
        self._depth = 0
        self._fused: set[int] = set()
        self._readers: dict[int, list[int]] = defaultdict(list)

    def start(self) -> None:
        torch.compiler.set_stance("force_eager")
        # The hooks are ours.
        warnings.filterwarnings("ignore", message="(?s).*when there are global hooks on modules")
        wrapt.wrap_function_wrapper(torch, "compile", self._compile)
        _private.stop_scripting()

    def _compile(self, compile: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        model = args[0] if args else kwargs.get("model")
        if model is None:
            return lambda model: self._compile(compile, None, (model,), kwargs)
        compiled = compile(model, backend="eager")
        if kwargs.get("disable"):
            return compiled
        if kwargs.get("backend", "inductor") not in ("inductor", None):
            self._ledger.assume(NOT_COMPILED)
        elif isinstance(compiled, torch.nn.Module):
            compiled.forward = wrapt.FunctionWrapper(compiled.forward, self._call)
        else:
            compiled = wrapt.FunctionWrapper(compiled, self._call)
        return compiled

    def _call(self, run: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        self._ledger.assume(MODELLED)
        if not self._depth:
            self._regions.append(Region(_private.next_node_number()))
        self._depth += 1
        try:
            return run(*args, **kwargs)
        finally:
            self._depth -= 1
            self._regions[-1].last_node, self._regions[-1].end = (
                _private.next_node_number(),
                self._ledger.clock,
            )

    def note(self, operator: Operator) -> None:
        """Of the newest kernel."""
        if not self._regions:
            return
        number = len(self._ledger.kernels) - 1
        if self._depth:
            self._regions[-1].forward.append(number)
        elif node := _private.current_autograd_node():
            made_at = _private.node_number(node)
            region = self._regions[
                bisect.bisect_right(self._regions, made_at, key=lambda it: it.first_node) - 1
            ]
            if region.first_node <= made_at < region.last_node:
                region.backward.append(number)
        if operator.is_pointwise or operator.name in FUSED.split():
            self._fused.add(number)

    def apply(self) -> None:
        """Rewrites the ledger, once the run is over."""
        for number, kernel in enumerate(self._ledger.kernels if self._regions else ()):
            for block in kernel.reads:
                self._readers[block].append(number)
        for region in self._regions:
            self._fuse(region)

    def _fuse(self, region: Region) -> None:
        blocks, kernels = self._ledger.blocks, self._ledger.kernels
        numbers = region.forward + region.backward
        own, backward = set(numbers), set(region.backward)
        written = {block for number in numbers for block in kernels[number].modifies}

        def can_vanish(block: Block) -> bool:
            readers = self._readers[block.number]
            is_only_passed_on = bool(readers) and own.issuperset(readers) and block.number not in written
            is_result = block.born <= region.end < (block.freed or inf) and backward.isdisjoint(readers)
            return (
                is_only_passed_on
                and not is_result
                and block.freed is not None
                and block.category != "gradients"
            )

        makers = {
            block: kernels[number]
            for number in numbers
            for block in kernels[number].makes
            if number in self._fused
            and can_vanish(blocks[block])
            and not self._is_dear(kernels[number], block)
        }
        stored = {block for block in makers if not self._fused.issuperset(self._readers[block])}
        needed = {
            block
            for number in backward
            for block in kernels[number].reads
            if blocks[block].born <= region.end
        }
        # What a kernel that is not fused reads in the backward pass is kept as it is.
        repeatable = {
            block: kernel
            for block, kernel in makers.items()
            if blocks[block].born <= region.end
            and self._fused.issuperset(backward.intersection(self._readers[block]))
        }
        kept = self._cheapest(needed, repeatable, stored) | (needed - repeatable.keys())
        for block in sorted(makers.keys() - kept, reverse=True):
            if block not in stored or block in needed:
                self._make_again(blocks[block], makers[block], region, block in stored)
        for number in self._fused & own:
            kernels[number] = kernels[number]._replace(scratch_bytes=0)

    def _is_dear(self, kernel: Kernel, block: int) -> bool:
        """Whether it is a reduction's result, or a dropout's mask."""
        sizes = [self._ledger.blocks[read].bytes for read in kernel.reads]
        is_mask = kernel.cost.random_numbers > 0 and block == kernel.makes[-1]
        return (
            is_mask
            or self._ledger.blocks[block].bytes < REDUCED_SHARE * max(sizes, default=0)
            and (len(kernel.makes) > 1 or len(sizes) == 1)
        )

    def _make_again(self, block: Block, maker: Kernel, region: Region, is_stored: bool) -> None:
        """Its operands live as long as it would have."""
        for operand in (self._ledger.blocks[read] for read in maker.reads):
            if operand.freed is not None:
                operand.freed = max(operand.freed, block.freed or 0)
        if is_stored:
            times = (self._ledger.kernels[reader].time for reader in self._readers[block.number])
            block.freed = 1 + max((time for time in times if time <= region.end), default=block.born)
        else:
            block.bytes = 0

    def _cheapest(self, needed: set[int], repeatable: dict[int, Kernel], stored: set[int]) -> set[int]:
        flows = networkx.DiGraph()
        waiting = [block for block in needed if block in repeatable]
        while waiting:
            number = waiting.pop()
            if flows.has_edge((number, "in"), (number, "out")):
                continue
            block = self._ledger.blocks[number]
            is_there = block.category == "parameters" or (number in needed and number not in repeatable)
            # What would not be stored otherwise must be written as well as read.
            cost = (
                0 if is_there else block.bytes * (2 if number in repeatable and number not in stored else 1)
            )
            flows.add_edge((number, "in"), (number, "out"), capacity=cost)
            sources = repeatable[number].reads if number in repeatable else None
            flows.add_edges_from(((read, "out"), (number, "in")) for read in sources or ())
            waiting += sources or ()
        kept = set()
        for nodes in networkx.weakly_connected_components(flows):
            part = networkx.DiGraph(flows.subgraph(nodes))
            part.add_node("made")
            part.add_edges_from(
                ("made", node) for node in nodes if node[1] == "in" and node[0] not in repeatable
            )
            part.add_edges_from((node, "needed") for node in nodes if node[1] == "out" and node[0] in needed)
            before, after = networkx.minimum_cut(part, "made", "needed")[1]
            kept |= {
                number
                for number, side in nodes
                if side == "in" and (number, "in") in before and (number, "out") in after
            }
        return kept
