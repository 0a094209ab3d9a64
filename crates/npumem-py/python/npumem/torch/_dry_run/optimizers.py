"""A step that skips its optimiser has no optimiser state, and would seem to need a fraction of its memory."""

from contextlib import ExitStack
from typing import Any
from unittest import mock
from weakref import WeakSet

from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from ..._native import Error


class Optimizers:
    def __init__(self, stack: ExitStack) -> None:
        self._made: WeakSet[Optimizer] = WeakSet()
        self._stepped: WeakSet[Optimizer] = WeakSet()
        initialise = Optimizer.__init__

        def noted(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            initialise(optimizer, *args, **kwargs)
            self._made.add(optimizer)

        stack.enter_context(mock.patch.object(Optimizer, "__init__", noted))
        stack.enter_context(register_optimizer_step_pre_hook(lambda which, *_: self._stepped.add(which)))

    def check_that_each_stepped(self) -> None:
        for optimizer in self._made - self._stepped:
            raise Error(
                f"the step did not run its {type(optimizer).__name__}, whose state would go uncounted; call "
                "`optimizer.step()` in every step, under no condition, and put all the batches that it accumulates "
                "into that one step"
            )
        self._stepped.clear()
