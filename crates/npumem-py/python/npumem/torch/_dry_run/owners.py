"""Which phase and which module are running, and whose parameters, gradients and optimiser state the blocks are."""

import bisect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
import wrapt
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.weak import WeakIdKeyDictionary

from ..._apart import network
from .. import _private
from .._operands import tensors_in
from .ledger import NO_MODULE, Category, Ledger
from .memory import Memories, Place, is_meta

# Beside its history, L-BFGS holds so many vectors as long as all the parameters.
SEARCH_VECTORS = 8
IDLE = "{} never ran on a gradient, so its state is not counted. In a step, run all the batches that it accumulates."
FULL_HISTORY = "L-BFGS counts with its whole history, which it fills only if the loss keeps falling."


class Owners:
    def __init__(self, ledger: Ledger, memories: Memories, moves_weights: bool) -> None:
        self._ledger = ledger
        self._memories = memories
        self._moves_weights = moves_weights
        # By identity, as a metric's hash changes with its state.
        self.names: Any = WeakIdKeyDictionary()
        self._running: list[str] = []
        # Autograd numbers its nodes as the forward pass makes them. This says which module made those from each on.
        self._node_numbers = [0]
        self._node_modules = [NO_MODULE]
        self._backward_depth = 0
        self._optimizer_depth = 0
        self._has_open_graph = False
        self.is_optimizing = False
        self.is_fetching = False
        self.is_working = False
        self.awaits_pass = True
        self.has_weights_on_card = False
        self.has_weights_on_host = False
        # A loop is throwing batches away.
        self.is_skipping = False
        # How many backward passes there have been, how many of either direction, and how many optimiser steps.
        self.passes = 0
        self.work = 0
        self.steps = 0
        self._setup: dict[str, Any] = {}
        self._passes_at_step = 0
        self.idle_optimizers: WeakSet[Optimizer] = WeakSet()
        self.on_call: Callable[[torch.nn.Module], None] = lambda _: None
        self.on_step: Callable[[Optimizer], None] = lambda _: None

    def start(self) -> None:
        register_module_forward_pre_hook(self._enter)
        register_module_forward_hook(self._leave, always_call=True)
        register_optimizer_step_pre_hook(self._before_optimizer)
        register_optimizer_step_post_hook(self._after_optimizer)
        wrapt.wrap_function_wrapper(torch.autograd, _private.RUN_BACKWARD, self._backward)
        wrapt.wrap_function_wrapper(Optimizer, "__init__", self._made)

    @contextmanager
    def fetching(self) -> Iterator[None]:
        before, self.is_fetching = self.is_fetching, True
        try:
            yield
        finally:
            self.is_fetching = before

    def describe(self) -> dict[str, Any]:
        """By the keys of `mem_analysis::Recipe`."""
        return self._setup

    def miss_idle_optimizers(self) -> None:
        for optimizer in self.idle_optimizers if self.passes or not self.work else ():
            self._ledger.miss(IDLE.format(type(optimizer).__name__))

    def is_in_backward(self) -> bool:
        return self._backward_depth > 0

    def module(self) -> str:
        if self._running:
            return self._running[-1]
        if not self._backward_depth or (node := _private.current_autograd_node()) is None:
            return NO_MODULE
        return self._node_modules[bisect.bisect_right(self._node_numbers, _private.node_number(node)) - 1]

    def category(self) -> Category:
        """That of a new block, until it turns out to be a parameter, a gradient or state."""
        return (
            "temporaries"
            if self.is_optimizing or (self._backward_depth and not self._running)
            else "activations"
        )

    def begin_pass(self, is_training: bool) -> None:
        if self._ledger.phase == "loading":
            network.close()
        self.awaits_pass = not is_training
        self._has_open_graph |= is_training
        self._ledger.enter("passes" if is_training or self._has_open_graph else "evaluation")

    def _update(self) -> None:
        self.is_working = bool(self._running or self._backward_depth or self.is_optimizing)

    def _enter(self, module: torch.nn.Module, _inputs: Any) -> None:
        if module not in self.names:
            # A module that is nobody's child is named after its caller.
            root = ".".join([*self._running[-1:], type(module).__name__])
            for name, part in module.named_modules(prefix=root):
                self.names.setdefault(part, name)
                self._mark_weights(part)
        if not self.is_working and not self.is_fetching and next(module.parameters(), None) is not None:
            self.work += 1
            self.on_call(module)
            is_trained = torch.is_grad_enabled() and any(
                weight.requires_grad for weight in module.parameters()
            )
            self.begin_pass(is_trained)
        if self._backward_depth:
            self._setup["has_checkpointing"] = True
        self._running.append(self.names[module])
        self._ledger.anchor(sys._getframe(1))
        self._note_node_number()

    def _leave(self, module: torch.nn.Module, _inputs: Any, _output: Any) -> None:
        # Again, as casting and sharding replace parameters, also while the module runs.
        self._mark_weights(module, has_run=True)
        self._running.pop()
        self._ledger.anchors.pop()
        self._note_node_number()

    def _note_node_number(self) -> None:
        self._update()
        self._node_numbers.append(_private.next_node_number())
        self._node_modules.append(self._running[-1] if self._running else NO_MODULE)

    def mark(self, tensor: torch.Tensor, category: Category, module: str | None) -> None:
        if hasattr(tensor, "__tensor_flatten__"):
            for part in tensors_in([getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]):
                self.mark(part, category, module)
        elif (memory := self._memories.of(tensor)) and memory.block:
            memory.block.category = category
            memory.block.module = module or memory.block.module

    def _mark_weights(self, module: torch.nn.Module, has_run: bool = False) -> None:
        name = self.names[module]
        for weight in module._parameters.values():
            if weight is None or torch.nn.parameter.is_lazy(weight):
                continue
            weight = _private.local_part(weight)
            memory = self._memories.of(weight)
            if self._moves_weights and not is_meta(weight) and not (memory and memory.place is Place.HOST):
                self._move_to_card(weight)
                memory = self._memories.of(weight)
            if weight.is_floating_point():
                memory = memory or self._memories.adopt(weight)
                memory.forget()
            if has_run:
                self.has_weights_on_card |= is_meta(weight)
                self.has_weights_on_host |= not is_meta(weight)
            self.mark(weight, "parameters", name)
        for buffer in module._buffers.values():
            if buffer is not None:
                self.mark(buffer, "parameters", name)

    def _move_to_card(self, weight: torch.Tensor) -> None:
        """It was made before the dry run, and names no device."""
        self._memories.ensure(weight)
        gradient = weight.grad
        weight.data = weight.data.cuda()
        weight.grad = None if gradient is None else torch.empty_like(weight)

    def _mark_gradients(self) -> None:
        for module, name in list(self.names.items()):
            for weight in module._parameters.values():
                if weight is not None and weight.is_leaf and weight.grad is not None:
                    self.mark(weight.grad, "gradients", name)

    def _backward(self, run: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        if not self._backward_depth:
            self.begin_pass(is_training=True)
            self._ledger.mark("backward")
        self._backward_depth += 1
        self._ledger.anchor(sys._getframe())
        self._update()
        try:
            return run(*args, **kwargs)
        finally:
            self._backward_depth -= 1
            self._ledger.anchors.pop()
            self._update()
            if not self._backward_depth:
                self.passes += 1
                self.work += 1
                self._has_open_graph = False
                self._mark_gradients()
                self._ledger.mark("backward_done")

    def _made(self, initialise: Any, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        initialise(*args, **kwargs)
        self.idle_optimizers.add(optimizer)

    def _set_optimizing(self, is_optimizing: bool) -> None:
        self.is_optimizing = is_optimizing
        self.awaits_pass = not is_optimizing
        self._update()
        if is_optimizing:
            self._ledger.enter("optimizer")

    def _before_optimizer(self, optimizer: Optimizer, args: Any, kwargs: Any) -> tuple[Any, Any]:
        self._optimizer_depth += 1
        self._set_optimizing(True)

        def outside(closure: Any) -> Any:
            """The passes that a closure runs are no part of the optimiser."""

            def run() -> Any:
                self._set_optimizing(False)
                try:
                    return closure()
                finally:
                    self._set_optimizing(True)

            return run if callable(closure) else closure

        return (args[0], *map(outside, args[1:])), {key: outside(value) for key, value in kwargs.items()}

    def _after_optimizer(self, optimizer: Optimizer, _args: Any, _kwargs: Any) -> None:
        if isinstance(optimizer, torch.optim.LBFGS):
            self._fill_history(optimizer)
        for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
            self.mark(weight, "parameters", None)
            memory = self._memories.of(_private.local_part(weight))
            module = memory.block.module if memory and memory.block else None
            if weight.is_leaf and weight.grad is not None:
                self.idle_optimizers.discard(optimizer)
                self.mark(weight.grad, "gradients", module)
            for tensor in tensors_in(optimizer.state.get(weight)):
                self.mark(tensor, "optimizer_state", module)
                if tensor.numel() > 1 and tensor.element_size() < self._setup.get("state_entry_bytes", 9):
                    self._setup["state_entry_bytes"] = tensor.element_size()
        self._optimizer_depth -= 1
        if not self._optimizer_depth:
            self._set_optimizing(False)
            self._has_open_graph = False
            self.steps += 1
            self._setup["accumulates"] = (
                self._setup.get("accumulates") or self.passes > self._passes_at_step + 1
            )
            self._passes_at_step = self.passes
            self.on_step(optimizer)

    def _fill_history(self, optimizer: Any) -> None:
        """How much of it is used depends on values."""
        group = optimizer.param_groups[0]
        state = optimizer.state[group["params"][0]]
        length = sum(weight.numel() for weight in group["params"])
        vectors = self._ledger.up_to(2 * group["history_size"] + SEARCH_VECTORS, FULL_HISTORY)
        unused = max(0, vectors - 2 * len(state.get("old_dirs") or ()))
        state["unused"] = state.get("unused") or [group["params"][0].new_empty(length) for _ in range(unused)]
        del state["unused"][unused:]
