"""Runs PyTorch code on tensors that have layouts and no values, and notes each block and each kernel.

It changes PyTorch for good, so it runs only in a process of its own.
"""

import gc
import itertools
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import torch
import wrapt

from ..._apart import Stopped
from ..._apart.failure import Failure
from ..._estimate.trial import Report, Trial
from ..._native import rough_size
from .. import _private
from . import data_parallel, layers, libraries
from .collectives import Collectives
from .dispatch import CARD_RULES, Dispatcher
from .driver import Driver
from .guesses import Guesses, is_users
from .kernels import cpu
from .kernels.autocast import Autocast
from .knobs import Knobs
from .ledger import NO_STACK, Ledger
from .loops import Loops
from .memory import Memories, Place
from .owners import Owners
from .saving import Saving
from .sizes import Unsized
from .tensors import Tensors

PROGRESS_SECONDS = 15
STOPPED = "The run was stopped{}, as it waited or had reached its time limit, and the rest was not seen."


class DryRun:
    def __init__(self, trial: Trial) -> None:
        is_on_card = trial.device != "cpu"
        self.trial = trial
        self.ledger = Ledger()
        self.memories = Memories(self.ledger, Place.CARD if is_on_card else Place.HOST)
        self.owners = Owners(self.ledger, self.memories, moves_weights=is_on_card and trial.is_step)
        self.guesses = Guesses(trial, self.ledger, self.owners)
        self.driver = Driver(trial, self.ledger)
        self.dispatcher = Dispatcher(trial, self.ledger, self.memories, self.owners, self.guesses)
        self.dispatcher.run_collective = Collectives(self.ledger, self.memories, self.dispatcher).run
        self.saving = Saving(self.ledger, self.dispatcher.values)
        self.loops = Loops(self)
        self.knobs = Knobs(self)
        self.skipped_kernels = 0
        # What must outlive the run, so that its blocks last.
        self.kept: object = None
        self._library = torch.library.Library("aten", "IMPL")

    def start(self) -> None:
        """Gives this process its card."""
        # After a fork, the parent's worker threads are gone, and a kernel would wait for them.
        cpu.THREADS = torch.get_num_threads()
        torch.set_num_threads(1)
        _private.load_compiler()
        self.driver.start()
        Tensors(self).start()
        self.owners.start()
        self.guesses.start()
        self.saving.start()
        self.knobs.start()
        self._set_kernels()
        self.dispatcher.fusion.start()
        if torch.distributed.is_available():
            data_parallel.stand_in(self.ledger, self.owners)
        libraries.start(self)

    def _set_kernels(self) -> None:
        rules = CARD_RULES.get(self.trial.device)
        for sentence in (rules or cpu).ASSUMPTIONS:
            self.ledger.assume(sentence)
        _private.add_missing_meta_rules(self._library)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="(?s).*[Oo]verriding a previously registered kernel")
            for name, rule in self.dispatcher.composites.items():
                self._library.impl(name, rule, "AutogradMeta" if rules else "AutogradCPU")
            if rules:
                # A step's tensors are on the card, whatever its autocast calls them.
                names = ("npu", "cpu") if self.trial.is_step else ("npu",)
                Autocast(self._library, self.trial.device, names)
        if rules:
            layers.open_up()
        else:
            layers.measure_padded_encoders(self.ledger, self.dispatcher)
        layers.draw_once()
        torch.distributions.Distribution.set_default_validate_args(False)

    def watch_this_thread(self) -> None:
        _private.prepare_thread(has_card=self.trial.device != "cpu")
        _private.push_mode(self.dispatcher)

    def _watch_new_threads(self) -> None:
        def start(real: Any, thread: Any, args: Any, kwargs: Any) -> Any:
            work = thread.run

            def watched() -> None:
                self.watch_this_thread()
                work()

            if _private.mode_count():
                thread.run = watched
            return real(*args, **kwargs)

        wrapt.wrap_function_wrapper(threading.Thread, "start", start)

    def _show_progress(self) -> None:
        for seconds in itertools.count(PROGRESS_SECONDS, PROGRESS_SECONDS):
            time.sleep(PROGRESS_SECONDS)
            peak = rough_size(self.ledger.peak_bytes)
            print(
                f"npumem: {seconds} s into a dry run, in {self.ledger.phase}; the peak so far is {peak}",
                file=sys.stderr,
            )

    def run(self, work: Callable[[], None], trial: Trial) -> Report:
        """`trial` is for the same device as the one that it was made with."""
        self.trial = self.guesses.trial = trial
        self.ledger.has_least_sizes = trial.has_least_sizes
        # The parent's objects are no garbage of ours, and looking at them would copy their pages.
        gc.freeze()
        self.ledger.anchors.append((sys._getframe(), NO_STACK))
        threading.Thread(target=self._show_progress, daemon=True).start()
        self.watch_this_thread()
        self._watch_new_threads()
        libraries.make_fit.apply(self)
        failure, is_stopped = None, False
        try:
            work()
        except Unsized:
            pass
        except Stopped as stop:
            frames = [frame for frame in traceback.extract_tb(stop.__traceback__) if is_users(frame.filename)]
            is_stopped = True
            self.ledger.miss(STOPPED.format("".join(f" at {it.filename}:{it.lineno}" for it in frames[-1:])))
        except BaseException as error:  # noqa: BLE001
            # After an operator that had no size, the code is not to blame.
            failure = None if any("cannot size" in gap for gap in self.ledger.gaps) else Failure.of(error)
        self.ledger.recipe.update(
            torch=torch.__version__,
            expandable_segments=self.driver.has_expandable_segments(),
            knobs=self.knobs.describe(),
            **self.owners.describe(),
        )
        libraries.describe(self)
        self.dispatcher.fusion.apply()
        branches = self.guesses.one_sided_branches()
        return Report(
            {**self.ledger.observed(), "is_step": self.trial.is_step},
            self.ledger.peak_bytes,
            self.ledger.peak_bytes // self.driver.named_card_count(),
            [self.guesses.last_branch] if failure and self.guesses.last_branch else branches,
            list(self.guesses.numbers),
            has_weights_on_card=self.owners.has_weights_on_card or not self.owners.has_weights_on_host,
            skipped_kernels=self.skipped_kernels,
            is_stopped=is_stopped,
            failure=failure,
        )
