"""Runs PyTorch code on tensors that have layouts and no values, and notes each block and each kernel.

It changes PyTorch for good, so it runs only in a process of its own.
"""

import gc
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import torch
import wrapt

from ..._apart import Stopped
from ..._apart.failure import Failure
from ..._estimate.trial import Report, Trial
from .. import _private
from . import data_parallel, layers, libraries
from .collectives import Collectives
from .dispatch import CARD_RULES, Dispatcher
from .driver import Driver
from .guesses import Guesses, is_users
from .kernels import cpu
from .kernels.autocast import Autocast
from .ledger import Ledger
from .memory import Memories, Place
from .owners import Owners
from .saving import Saving
from .sizes import Unsized
from .tensors import Tensors

COMPILED = "Code under torch.compile counts as if it were not compiled, so without a backend's fusion or recomputation."
STOPPED = "The run was stopped{}, as it waited or had reached its time limit, and the rest was not seen."


class DryRun:
    def __init__(self, trial: Trial) -> None:
        is_on_card = trial.device != "cpu"
        self.trial = trial
        self.ledger = Ledger(trial.has_least_sizes)
        self.memories = Memories(self.ledger, Place.CARD if is_on_card else Place.HOST)
        self.owners = Owners(self.ledger, self.memories, moves_weights=is_on_card and trial.is_step)
        self.guesses = Guesses(trial, self.ledger, self.owners)
        self.driver = Driver(trial, self.ledger)
        self.dispatcher = Dispatcher(trial, self.ledger, self.memories, self.owners, self.guesses)
        self.dispatcher.run_collective = Collectives(self.ledger, self.memories, self.dispatcher).run
        self.saving = Saving(self.ledger, self.dispatcher.values)
        self.has_skipped = False
        self._library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]

    def start(self) -> None:
        """Gives this process its card."""
        # After a fork, the parent's worker threads are gone, and a kernel would wait for them.
        cpu.THREADS = torch.get_num_threads()
        torch.set_num_threads(1)
        _private.load_compiler()
        self.driver.start()
        Tensors(self.trial, self.ledger, self.memories, self.dispatcher, self.driver, self.guesses).start()
        self.owners.start()
        self.guesses.start()
        self.saving.start()
        self._set_kernels()
        self._run_eagerly()
        if torch.distributed.is_available():
            data_parallel.stand_in(self.ledger, self.owners)
        libraries.start(self)

    def _set_kernels(self) -> None:
        rules = CARD_RULES.get(self.trial.device)
        for sentence in (rules or cpu).ASSUMPTIONS:
            self.ledger.assume(sentence)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="(?s).*[Oo]verriding a previously registered kernel")
            for name, rule in self.dispatcher.composites.items():
                self._library.impl(name, rule, "AutogradMeta" if rules else "AutogradCPU")  # type: ignore[no-untyped-call]
            if rules:
                # A step's tensors are on the card, whatever its autocast calls them.
                names = ("npu", "cpu") if self.trial.is_step else ("npu",)
                Autocast(self._library, self.trial.device, names)
        if rules:
            layers.open_up()
        else:
            layers.measure_padded_encoders(self.ledger, self.dispatcher)
        torch.distributions.Distribution.set_default_validate_args(False)

    def _run_eagerly(self) -> None:
        def noted(compile: Any, _instance: Any, args: Any, _kwargs: Any) -> Any:
            self.ledger.assume(COMPILED)
            return compile(*args, backend="eager") if args else compile(_kwargs.get("model"), backend="eager")

        torch.compiler.set_stance("force_eager")
        wrapt.wrap_function_wrapper(torch, "compile", noted)
        _private.stop_scripting()

    def _watch_this_thread(self) -> None:
        _private.prepare_thread(has_card=self.trial.device != "cpu")
        _private.push_mode(self.dispatcher)

    def _watch_new_threads(self) -> None:
        def start(real: Any, thread: Any, args: Any, kwargs: Any) -> Any:
            if _private.mode_count():
                work = thread.run
                thread.run = lambda: (self._watch_this_thread(), work())
            return real(*args, **kwargs)

        wrapt.wrap_function_wrapper(threading.Thread, "start", start)

    def run(self, work: Callable[[], None]) -> Report:
        # The parent's objects are no garbage of ours, and looking at them would copy their pages.
        gc.freeze()
        self.ledger.root = sys._getframe()
        self._watch_this_thread()
        self._watch_new_threads()
        failure = None
        try:
            work()
        except Unsized:
            pass
        except Stopped as stop:
            frames = [frame for frame in traceback.extract_tb(stop.__traceback__) if is_users(frame.filename)]
            self.ledger.miss(STOPPED.format("".join(f" at {it.filename}:{it.lineno}" for it in frames[-1:])))
        except BaseException as error:  # noqa: BLE001
            # After an operator that had no size, the code is not to blame.
            failure = None if any("cannot size" in gap for gap in self.ledger.gaps) else Failure.of(error)
        self.ledger.recipe["torch"] = torch.__version__
        self.ledger.recipe["expandable_segments"] = self.driver.has_expandable_segments()
        self.ledger.recipe["is_recurrent"] = any(
            isinstance(module, torch.nn.RNNBase) for module in self.owners.names
        )
        libraries.describe(self)
        branches = self.guesses.one_sided_branches()
        return Report(
            {**self.ledger.observed(), "is_step": self.trial.is_step},
            self.ledger.peak_bytes,
            self.ledger.peak_bytes // self.driver.named_card_count(),
            [self.guesses.last_branch] if failure and self.guesses.last_branch else branches,
            list(self.guesses.numbers),
            has_weights_on_card=self.owners.has_weights_on_card or not self.owners.has_weights_on_host,
            has_skipped=self.has_skipped,
            failure=failure,
        )
