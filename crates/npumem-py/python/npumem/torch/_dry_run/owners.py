"""Which module is running, and whose parameters, gradients and optimiser state the blocks are."""

import bisect
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .. import _private
from .._costs import tensors_in
from .step import NO_MODULE, Category

# It returns the bytes that the tensor has on this rank.
Mark = Callable[[torch.Tensor, Category, str], int]


class Owners:
    def __init__(self, mark: Mark) -> None:
        self._mark = mark
        self._names: dict[torch.nn.Module, str] = {}
        self._module_of: dict[torch.Tensor, str] = {}
        self._gradient_bytes: dict[torch.Tensor, int] = {}
        self._running: list[str] = []
        # Autograd numbers its nodes as the forward pass makes them. This says which module made those from each on.
        self._node_numbers = [0]
        self._node_modules = [NO_MODULE]
        self._hooks = ExitStack()
        self.is_optimizing = False

    def start(self, stack: ExitStack) -> None:
        stack.enter_context(self._hooks)
        stack.enter_context(register_module_forward_pre_hook(self._enter))
        stack.enter_context(register_module_forward_hook(self._leave, always_call=True))
        stack.enter_context(register_optimizer_step_pre_hook(self._before_optimizer))
        stack.enter_context(register_optimizer_step_post_hook(self._after_optimizer))

    def module(self) -> str:
        node = _private.current_autograd_node()
        if self._running or node is None:
            return self._running[-1] if self._running else NO_MODULE
        return self._node_modules[bisect.bisect_right(self._node_numbers, _private.node_number(node)) - 1]

    def category(self) -> Category:
        """That of a new block, until it turns out to be a parameter, a gradient or state."""
        is_backward = _private.current_autograd_node() is not None and not self._running
        return "temporaries" if is_backward or self.is_optimizing else "activations"

    def gradient_bytes(self) -> int:
        return sum(self._gradient_bytes.values())

    def has_recurrent_layers(self) -> bool:
        return any(isinstance(module, torch.nn.RNNBase) for module in self._names)

    def _enter(self, module: torch.nn.Module, _inputs: Any) -> None:
        if module not in self._names:
            # A module that is nobody's child is named after its caller.
            root = ".".join([*self._running[-1:], type(module).__name__])
            for name, part in module.named_modules(prefix=root):
                self._names.setdefault(part, name)
                self._mark_parameters(part)
        self._running.append(self._names[module])
        self._note_node_number()

    def _leave(self, module: torch.nn.Module, _inputs: Any, _output: Any) -> None:
        # Again, as casting and sharding replace parameters, also while the module runs.
        self._mark_parameters(module)
        self._running.pop()
        self._note_node_number()

    def _note_node_number(self) -> None:
        self._node_numbers.append(_private.next_node_number())
        self._node_modules.append(self._running[-1] if self._running else NO_MODULE)

    def _mark_parameters(self, module: torch.nn.Module) -> None:
        for tensor in [*module.parameters(recurse=False), *module.buffers(recurse=False)]:
            if tensor not in self._module_of and tensor.requires_grad and tensor.is_leaf:
                on_gradient: Any = tensor.register_post_accumulate_grad_hook
                self._hooks.enter_context(on_gradient(self._mark_gradient))
            self._mark(tensor, "parameters", self._module_of.setdefault(tensor, self._names[module]))

    def _mark_gradient(self, parameter: torch.Tensor) -> None:
        if parameter.grad is not None:
            self._gradient_bytes[parameter] = self._mark(
                parameter.grad, "gradients", self._module_of.get(parameter, NO_MODULE)
            )

    def _before_optimizer(self, optimizer: torch.optim.Optimizer, _args: Any, _kwargs: Any) -> None:
        self.is_optimizing = True
        for module in self._names:
            self._mark_parameters(module)
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                self._mark(parameter, "parameters", self._module_of.get(parameter, NO_MODULE))
                self._mark_gradient(parameter)

    def _after_optimizer(self, optimizer: torch.optim.Optimizer, _args: Any, _kwargs: Any) -> None:
        self.is_optimizing = False
        for parameter, state in optimizer.state.items():
            for tensor in tensors_in(state):
                self._mark(tensor, "optimizer_state", self._module_of.get(parameter, NO_MODULE))
