"""Collectives send nothing. As in PyTorch's fake process group, every rank is taken to send what this one does."""

import math
from typing import Any

import torch

from .. import _private
from .._operands import bytes_of, map_tensors, tensors_in
from .dispatch import Dispatcher
from .kernels.operator import Operator
from .kernels.recipes import Layout, on_meta
from .ledger import Ledger
from .memory import CPU, META, Memories, is_meta
from .values import MOST_FLOATS, MOST_INTEGERS, is_float

# On a card these return their argument.
PASS_THROUGH = ("wait_tensor", "_wrap_tensor_autograd")
SAME_VALUES = "Every other rank sends the same values as this one, and a reduction leaves a value as it is."


class Collectives:
    def __init__(self, ledger: Ledger, memories: Memories, dispatcher: Dispatcher) -> None:
        self._ledger = ledger
        self._memories = memories
        self._dispatcher = dispatcher
        self._values = dispatcher.values
        self._groups: set[str] = set()

    def run(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        if operator.name in PASS_THROUGH:
            return args[0]
        named = operator.named(args, kwargs)
        operands = tensors_in(args)
        if operator.op.namespace == "c10d":
            written = tensors_in(args[0]) if "send" not in operator.name else []
            result = _private.finished_collective(operator.op, args)
        elif operator.writes:
            written = operator.written(args, kwargs)
            result = named.get("out", args[0])
        else:
            device = META if any(map(is_meta, operands)) else CPU
            twins, options = on_meta(args, kwargs)
            result = map_tensors(lambda part: Layout.of(part).make(device), operator.op(*twins, **options))
            written = tensors_in(result)
        if any(map(is_meta, operands)):
            self._groups.add(_private.group_name(named))
            self._ledger.recipe["communicators"] = len(self._groups)
        if "reduce_scatter" in operator.name:
            self._ledger.recipe["is_sharded"] = True
        self._dispatcher.note_collective(operator, args, result, written)
        self._deliver(
            operator,
            [tensor for tensor in operands if all(tensor is not other for other in written)],
            written,
        )
        return result

    def _deliver(self, operator: Operator, sent: list[torch.Tensor], written: list[torch.Tensor]) -> None:
        if not sent and "recv" not in operator.name:
            # A reduction or a broadcast, in place.
            if any(map(self._values.knows, written)):
                self._ledger.assume(SAME_VALUES)
            return
        sources = sent * len(written) if len(sent) == 1 else sent
        for index, target in enumerate(written):
            is_small = target.numel() <= (MOST_FLOATS if is_float(target) else MOST_INTEGERS)
            if (
                len(sources) == len(written)
                and is_small
                and sources[index].numel()
                and self._values.knows(sent)
            ):
                self._ledger.assume(SAME_VALUES)
                self._fill(target, self._values.real(sources[index]))
            else:
                self._memories.ensure(target).forget()

    def _fill(self, target: torch.Tensor, source: torch.Tensor) -> None:
        """Repeats or cuts `source` to the size of `target`."""
        values = (
            source.flatten()
            .repeat(math.ceil(target.numel() / source.numel()))[: target.numel()]
            .view(target.shape)
        )
        if self._values.knows(target):
            self._values.real(target).detach().copy_(values)
        elif bytes_of(target) == target.untyped_storage().nbytes():
            self._values.keep(target, values, is_made_up=False)
