"""Turns a schedule with repeats into a forward and a backward graph."""

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from .. import _private
from .joint import BOUNDARY, JointGraph, is_random, is_view


class _Pass:
    """One of the two graphs. A value of the forward pass becomes an input of the backward one when that reads it."""

    def __init__(self, earlier: "_Pass | None") -> None:
        self.graph = Graph()
        self._earlier = earlier
        # The newest run of each of the joint graph's nodes.
        self.newest: dict[Node, Node] = {}
        self.random_states: dict[Node, Node] = {}
        # The earlier pass's nodes that this one reads, with its inputs for them.
        self.saved: dict[Node, Node] = {}

    def add_input(self, source: Node) -> Node:
        with self.graph.inserting_before(None):
            node = self.graph.placeholder(source.name)
        node.meta = dict(source.meta)
        return node

    def _from_earlier(self, node: Node) -> Node:
        if node not in self.saved:
            self.saved[node] = self.add_input(node)
        return self.saved[node]

    def value(self, node: Node) -> Node:
        """Views are made anew for each reader, so that none keeps an older run alive."""
        if node in self.newest:
            return self.newest[node]
        if self._earlier and node in self._earlier.newest:
            return self._from_earlier(self._earlier.newest[node])
        assert is_view(node) or node.op == "get_attr", f"{node} is read before it has run"
        return self.graph.node_copy(node, self.value)

    def run(self, node: Node, runs: int) -> None:
        copy = (
            self._run_random(node) if runs > 1 and is_random(node) else self.graph.node_copy(node, self.value)
        )
        if not isinstance(node.meta.get("val"), (list, tuple)):
            self.newest[node] = copy
            return
        # Each part is taken out at once, as the tuple would keep them all alive.
        for user in node.users:
            if user.target is operator.getitem:
                self.newest[user] = self.graph.node_copy(user, lambda _: copy)
            else:
                self.newest[node] = copy

    def _run_random(self, node: Node) -> Node:
        args: Any = (node.target, *map_arg(node.args, self.value))
        kwargs: Any = map_arg(node.kwargs, self.value)
        state = self.random_states.get(node)
        if state is None and self._earlier and node in self._earlier.random_states:
            state = self._from_earlier(self._earlier.random_states[node])
        if state is not None:
            copy = self.graph.call_function(_private.run_with_rng_state, (state, *args), kwargs)
        else:
            both = self.graph.call_function(_private.run_and_save_rng_state, args, kwargs)
            state = self.graph.call_function(operator.getitem, (both, 0))
            state.meta["val"] = torch.empty(torch.get_rng_state().shape, dtype=torch.uint8)
            self.random_states[node] = state
            copy = self.graph.call_function(operator.getitem, (both, 1))
        copy.meta = dict(node.meta)
        return copy


def split(joint: JointGraph, schedule: Sequence[str]) -> tuple[GraphModule, GraphModule]:
    """AOTAutograd passes the forward graph's extra results to the backward graph, ahead of the gradients."""
    runs = Counter(schedule)
    boundary = schedule.index(BOUNDARY)
    forward = _Pass(None)
    backward = _Pass(forward)
    for current, inputs, names in [
        (forward, joint.primals, schedule[:boundary]),
        (backward, joint.tangents, schedule[boundary + 1 :]),
    ]:
        for node in reversed(inputs):
            current.newest[node] = current.add_input(node)
        for name in names:
            current.run(joint.kernels[name], runs[name])
    backward.graph.output(map_arg(tuple(joint.gradients), backward.value))
    results: Any = map_arg(tuple(joint.forward_outputs), forward.value)
    # Each new input went to the front.
    forward.graph.output((*results, *reversed(backward.saved)))
    return GraphModule(joint.module, forward.graph), GraphModule(joint.module, backward.graph)
