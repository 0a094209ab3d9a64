"""One step under a tape: the calls of the model whose graphs are alive together, and their backward pass."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch
import wrapt
from torch.nn.modules import module as modules

from .. import _private
from . import checkpoints
from .hosted import Hosted
from .survey import Survey
from .tape import Tape
from .watcher import Watcher, call

# The surveys that wait for their backward pass.
_waiting: weakref.WeakValueDictionary[int, "Step"] = weakref.WeakValueDictionary()


def _is_left_behind(mode: Any) -> bool:
    """Its step was dropped, or ended within a kernel, where no mode can be taken out."""
    return isinstance(mode, _StepsWatcher) and ((step := mode.step()) is None or step.is_over())


class _StepsWatcher(Watcher):
    def __init__(self, step: "Step") -> None:
        super().__init__(call, Hosted)
        self.step = weakref.ref(step)


class _Call:
    """All that a call saves refers to it."""


class Step:
    def __init__(self, tape: Tape, on_surveyed: Callable[["Step"], None], watches_between: bool) -> None:
        """With `watches_between`, a survey also sees what runs outside the model, such as a loss."""
        self.survey: Survey | None = tape.survey
        self.calls = 0
        self.called_modules: set[int] = set()
        self.has_gradients = False
        # Whether the script has run any of its calls under a checkpoint, or under hooks of its own.
        self.is_checkpointed = False
        # The graph keeps it alive.
        self._tape = weakref.ref(tape)
        self._on_surveyed, self._watches_between = on_surveyed, watches_between
        self._first_call: weakref.ref[_Call] | None = None
        self._watcher = _StepsWatcher(self)
        self._is_in_model = False
        if self.survey:
            _watch_backward()
            _waiting[id(self)] = self

    def open_tape(self) -> Tape | None:
        """Its tape, if another call of the model belongs to this step."""
        tape = self._tape()
        is_alive = self._first_call and self._first_call() and not self._is_cut_short()
        return tape if tape and is_alive and not tape.has_begun_backward else None

    def is_over(self) -> bool:
        return self._is_cut_short() and not self._is_in_model

    def _is_cut_short(self) -> bool:
        return self.survey is not None and not self.survey.is_open

    def run(self, tape: Tape, forward: Callable[[], Any], lasting: set[int]) -> Any:
        """Kernels are known by the `lasting` modules alone, as a loss may be a new one in each call."""
        self._leave()
        self.calls += 1
        tape.call = _Call()
        self._first_call = self._first_call or weakref.ref(tape.call)

        def enter(module: torch.nn.Module, _: Any) -> None:
            if id(module) in lasting:
                tape.modules.append(id(module))
                self.called_modules.add(id(module))

        def leave(module: torch.nn.Module, *_: Any) -> None:
            if tape.modules[-1] == id(module):
                tape.modules.pop()

        # Hooks of ours would hide the call from a checkpoint, which would then mistake one saved tensor for another.
        saves_here = checkpoints.can_save_on_tape()
        self.is_checkpointed |= not saves_here
        with self._explaining(), ExitStack() as stack:
            stack.enter_context(modules.register_module_forward_pre_hook(enter))
            stack.enter_context(modules.register_module_forward_hook(leave, always_call=True))
            if saves_here:
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(tape.pack, tape.unpack))
            stack.callback(tape.end_call)
            stack.enter_context(self._running(tape.run))
            stack.enter_context(self._watcher)
            self._is_in_model = True
            try:
                result = forward()
                if not saves_here:
                    tape.wait_for(checkpoints.nodes_of(result))
            except BaseException:
                self._end_survey()
                raise
            finally:
                self._is_in_model = False
        self._stay()
        return result

    def _explaining(self) -> AbstractContextManager[None]:
        return self.survey.explaining() if self.survey else nullcontext()

    @contextmanager
    def _running(self, run: Any) -> Iterator[None]:
        outer, self._watcher.run = self._watcher.run, run
        try:
            yield
        finally:
            self._watcher.run = outer

    @contextmanager
    def untaped(self) -> Iterator[None]:
        with self._running(self.survey.run if self.survey else call), self._as_in_model():
            yield

    def _as_in_model(self) -> AbstractContextManager[None]:
        guard = self.survey and self.survey.guard
        return guard.as_in_model() if guard else nullcontext()

    def _stay(self) -> None:
        if self.survey and self.survey.is_open and self._watches_between:
            # If no backward pass comes, the stack of modes must not keep the model alive.
            between = weakref.WeakMethod(self._between)
            self._watcher.run = lambda *kernel: (between() or call)(*kernel)
            _private.put_mode_under(self._watcher)

    def _between(self, op: Any, args: Any, kwargs: Any) -> Any:
        if not (self.survey and (self._tape() or self.survey.is_dry)):
            return op(*args, **kwargs)
        return self.survey.run(op, args, kwargs, is_scripts=True)

    def _leave(self) -> None:
        _private.take_modes_out(lambda it: it is self._watcher or _is_left_behind(it))
        self._watcher.run = call

    def abandon(self) -> None:
        self._leave()
        self._end_survey()

    def _end_survey(self) -> None:
        _waiting.pop(id(self), None)
        if self.survey:
            self.survey.close()

    def backward(self, run: Callable[[], Any], is_retained: bool) -> Any:
        tape = self._tape()
        if self._is_in_model or not self.survey or self._is_cut_short():
            return run()
        survey = self.survey

        def run_kernel(op: Any, args: Any, kwargs: Any) -> Any:
            # It may be another model's backward pass.
            return survey.run(op, args, kwargs, is_scripts=not (tape and tape.has_begun_backward))

        self._leave()
        self._is_in_model = True
        try:
            with self._explaining(), self._as_in_model(), self._running(run_kernel), self._watcher:
                result = run()
        except BaseException:
            self.abandon()
            raise
        finally:
            self._is_in_model = False
        if self._is_cut_short():
            self.abandon()
        elif self.has_gradients or (tape and tape.has_begun_backward and not is_retained):
            self.abandon()
            self._on_surveyed(self)
        else:
            self._stay()
        return result


@cache
def _watch_backward() -> None:
    def run_backward(real: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        run = partial(real, *args, **kwargs)
        for step in list(_waiting.values()):
            run = partial(step.backward, run, args[2])
        return run()

    wrapt.wrap_function_wrapper(torch.autograd, _private.RUN_BACKWARD, run_backward)
