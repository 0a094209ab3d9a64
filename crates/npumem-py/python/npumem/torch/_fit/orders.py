"""A decision's orders, by the keys that a later step can recognise."""

import math
from dataclasses import dataclass, field
from typing import Any

from .values import KernelKey, ValueKey

# A verb, and a kernel's or a value's key.
Action = tuple[str, Any]
LAST_REPEAT = "last_repeat"


@dataclass
class Keys:
    """Those of a survey's steps and values, by their numbers."""

    kernels: dict[int, KernelKey] = field(default_factory=dict)
    values: dict[int, ValueKey] = field(default_factory=dict)
    # The key under which autograd had saved what a step borrows.
    saves: dict[int, KernelKey] = field(default_factory=dict)


@dataclass
class Orders:
    """By default, all that autograd saves goes to the host."""

    # With the most bytes that each may have.
    kept: dict[ValueKey, float] = field(default_factory=dict)
    # The most that all of the forward pass's results may add up to.
    made_bytes: float = math.inf
    stored: set[ValueKey] = field(default_factory=set)
    repeated: set[KernelKey] = field(default_factory=set)
    # The segments that ask for each saved tensor. A gradient penalty has two passes in a step.
    segments_of: dict[KernelKey, list[int]] = field(default_factory=dict)
    segments: list[list[Action]] = field(default_factory=list)

    @classmethod
    def of(cls, decided: Any, keys: Keys, sizes: list[float]) -> "Orders":
        orders = cls(
            {keys.values[it]: sizes[it] for it in decided["kept"] if it in keys.values},
            sum(sizes[it] for it in keys.values),
            {keys.values[it] for it in decided["stored"]},
        )
        for _, actions in reversed(decided["segments"]):
            known: list[Action] = []
            for action in reversed(actions):
                verb, number = action["verb"], action["of"]
                if verb == "repeat":
                    key = keys.kernels[number]
                    known.append((verb if key in orders.repeated else LAST_REPEAT, key))
                    orders.repeated.add(key)
                elif number in keys.values:
                    known.append((verb, keys.values[number]))
            orders.segments.append(known[::-1])
        orders.segments.reverse()
        segment = -1
        starts = {start for start, _ in decided["segments"]}
        for step, key in keys.saves.items():
            segment += step in starts
            orders.segments_of.setdefault(key, []).append(segment)
        return orders
