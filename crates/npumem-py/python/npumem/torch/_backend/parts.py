"""A step whose graph breaks runs as several parts. This follows what they hold at the same time."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule

from .. import _private


def _storages(values: Sequence[Any]) -> dict[int, torch.UntypedStorage]:
    """The compiler may try a part on fake tensors, which take no memory."""
    tensors = (value for value in values if type(value) in (torch.Tensor, torch.nn.Parameter))
    storages = (tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided)
    return {_private.storage_key(storage): storage for storage in storages}


@dataclass
class _Held:
    bytes: int
    call: object
    watcher: weakref.ref[torch.UntypedStorage]


@dataclass(frozen=True)
class Need:
    """A part's planned peak, and what the other parts hold while it runs."""

    own_bytes: int = 0
    others_bytes: int = 0

    @property
    def bytes(self) -> int:
        return self.own_bytes + self.others_bytes


class Ledger:
    """What the parts of the running step have returned, for as long as it lives."""

    def __init__(self, on_step_end: Callable[[Need], None]) -> None:
        self._on_step_end = on_step_end
        self._held: dict[int, _Held] = {}
        self._need = Need()

    def held_bytes(self) -> int:
        return sum(held.bytes for held in list(self._held.values()))

    def run(
        self,
        graph: Callable[[list[Any]], Any],
        inputs: list[Any],
        call: object,
        peak_bytes: int,
        own: set[int],
    ) -> Any:
        """`peak_bytes` already counts what `call` has returned, and the storages in `own`."""
        others = [held for key, held in list(self._held.items()) if held.call is not call and key not in own]
        need = Need(peak_bytes, sum(held.bytes for held in others))
        self._need = max(self._need, need, key=lambda need: need.bytes)
        given = [weakref.ref(storage) for storage in _storages(inputs).values()]
        results = graph(inputs)
        # A freed input's key may have gone to a result, so only those that still live are left out.
        kept = {_private.storage_key(storage) for watcher in given if (storage := watcher()) is not None}
        for key, storage in _storages(results).items():
            if key not in kept:
                self._hold(key, storage, call)
        return results

    def _hold(self, key: int, storage: torch.UntypedStorage, call: object) -> None:
        watcher = weakref.ref(storage, lambda _: self._held.pop(key, None))
        self._held[key] = _Held(storage.nbytes(), call, watcher)

    def end_step(self) -> None:
        need = self._need
        self._need = Need()
        self._held.clear()
        self._on_step_end(need)


@dataclass
class Part:
    """One compiled graph. A step may call it many times, as it does a layer's."""

    ledger: Ledger
    peak_bytes: int = 0
    _calls: list[object] = field(default_factory=list)

    def compile_forward(self, module: GraphModule, examples: Any) -> Callable[[list[Any]], Any]:
        graph = _private.boxed_nop(module, examples)

        def run(inputs: list[Any]) -> Any:
            self._calls.append(object())
            return self.ledger.run(graph, inputs, self._calls[-1], self.peak_bytes, own=set())

        return _private.taking_a_list(run)

    def compile_backward(self, module: GraphModule, examples: Any) -> Callable[[list[Any]], Any]:
        graph = _private.boxed_nop(module, examples)
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]
        tangents = [index for index, name in enumerate(names) if "tangents" in name]

        def run(inputs: list[Any]) -> Any:
            _private.after_backward(self.ledger.end_step)
            call = self._calls.pop() if self._calls else object()
            own = set(_storages([inputs[index] for index in tangents]))
            return self.ledger.run(graph, inputs, call, self.peak_bytes, own)

        return _private.taking_a_list(run)
