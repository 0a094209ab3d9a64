"""Keeps a survey within the budget: from the first kernel that would pass it, the rest runs dry."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from . import budgets, hollow
from .hosted import Hosted
from .kernel import Kernel
from .operators import is_plain, kind_of
from .remainder import Remainder

# What a dry run says of a kernel is a model's.
DRY_RUNS_SPARE = 1.05
# At most one, as a remainder changes PyTorch for the whole process.
_dry: weakref.WeakSet["Guard"] = weakref.WeakSet()


@dataclass
class Guarded:
    """A step or an evaluation."""

    name: str
    device: torch.device
    budget: int
    # What is on the device as it begins, and what must be added for the batch.
    resident_bytes: int
    batch_bytes: int
    is_in_model: Callable[[], bool]
    # At its end, the model is as it was at its start.
    undoing: Callable[[], AbstractContextManager[None]]


class Watched(Protocol):
    def is_from_before(self, storage: torch.UntypedStorage) -> bool: ...
    def close(self) -> object: ...


class Guard:
    def __init__(self, work: Guarded, survey: Watched) -> None:
        self._survey = survey
        self.remainder: Remainder | None = None
        self._work = work
        self._own_depth = 0
        self._base_bytes = work.resident_bytes + work.batch_bytes
        # Once the weights alone have passed the budget, there is nothing to save.
        self._is_lost = work.resident_bytes >= work.budget
        self._result_bytes: dict[Any, int] = {}
        # The most that it was seen to need.
        self._least_bytes = 0
        # The device's own, if it ran out before the budget did.
        self._device_error: Exception | None = None
        # Why it gave up, if it did.
        self._cause = ""

    def is_in_model(self) -> bool:
        return self._own_depth > 0 or self._work.is_in_model()

    @contextmanager
    def as_in_model(self) -> Iterator[None]:
        """For the chunked loss and the backward pass."""
        self._own_depth += 1
        try:
            yield
        finally:
            self._own_depth -= 1

    def allows(self, size: int) -> bool:
        """Whether the work may hold so much."""
        if self._is_lost or self._base_bytes + size <= self._work.budget:
            return True
        self._least_bytes = max(self._least_bytes, self._base_bytes + size)
        self._run_dry()
        return False

    def allows_kernel(self, held: int, kernel: Kernel) -> bool:
        if any(map(hollow.blank_of, kernel.operands)):
            if not self.remainder:
                # They are of another model's step, which sees to them. Nothing can be learned from this one.
                self._survey.close()
            return not self.remainder
        if self.remainder and self._must_stay_dry(kernel):
            return False
        if self._is_lost or not kernel.is_for(self._work.device):
            return True
        return self.allows(held + kernel.result_bytes(self._result_bytes))

    def _must_stay_dry(self, kernel: Kernel) -> bool:
        """Once one collective is left out, another would meet the wrong one of the other ranks."""
        kind = kind_of(kernel.op)
        changes_model = self.is_in_model() and any(
            is_plain(it) and self._survey.is_from_before(it.untyped_storage())
            for it in kind.written(kernel.args, kernel.kwargs)
        )
        return kind.is_collective or changes_model or any(isinstance(it, Hosted) for it in kernel.operands)

    def _run_dry(self) -> None:
        if not self.remainder:
            for other in list(_dry):
                other.give_up("another model's step passed its budget too")
            _dry.add(self)
            self.remainder = Remainder(self._work.device, self)
            self.remainder.enter_context(self._work.undoing())

    @contextmanager
    def trying(self) -> Iterator[None]:
        """If the device runs out within it, the rest runs dry."""
        try:
            yield
        except RuntimeError as error:
            # Some versions of torch_npu raise no `OutOfMemoryError`.
            if "out of memory" not in str(error) or isinstance(error, budgets.BudgetError):
                raise
            self._device_error = self._device_error or error.with_traceback(None)
            self._run_dry()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Code that fails on hollow tensors is not to blame, and code that swallows the refusal does not undo it."""
        try:
            yield
        except budgets.BudgetError:
            self._end()
            raise
        except Exception as error:
            if self.remainder:
                raise self.give_up(f"{type(error).__name__}: {error}") from error
            raise
        except BaseException:
            self._end()
            raise
        if self._cause:
            raise self.give_up(self._cause)

    def _end(self) -> None:
        _dry.discard(self)
        remainder, self.remainder = self.remainder, None
        if remainder:
            remainder.close()
        self._survey.close()

    def give_up(self, cause: str) -> Exception:
        self._cause = cause
        self._end()
        if self._device_error and not self._least_bytes:
            return self._device_error
        return budgets.unsized_refusal(self._work.name, self._work.budget, self._least_bytes, cause)

    def refuse(self, needed_bytes: int, refusal: Callable[[int], Exception]) -> Exception:
        """`needed_bytes` is what the survey shows, now that it has ended."""
        self._end()
        if self._device_error and max(needed_bytes, self._least_bytes) <= self._work.budget:
            return self._device_error
        return refusal(int(DRY_RUNS_SPARE * max(needed_bytes, self._least_bytes)))
