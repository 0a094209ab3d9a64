"""Stops a survey before the kernel that would pass the budget, and says which budget would work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from .. import _private
from .._operands import bytes_of, map_tensors, meta_like
from . import budgets
from .operators import kind_of


class Guard:
    def __init__(
        self, work: str, budget: int, resident: int, find_need: Callable[[bool], int | None]
    ) -> None:
        """`find_need` tells what the work needs without running it here, if it can. It is told whether to guess."""
        self._work, self._budget, self._find_need = work, budget, cache(find_need)
        self._free_bytes = budget - resident
        self._result_bytes: dict[Any, int] = {}

    def _refuse(self, may_guess: bool, condition: str, cause: str = "") -> None:
        if (need := self._find_need(may_guess)) and need > self._budget:
            raise budgets.refusal(self._work, self._budget, need, condition, cause) from None

    def expect(self, size: int) -> None:
        """The work is about to hold so much. If its need is not known, only going on can find a budget that works."""
        # Once the weights alone have passed the budget, there is nothing to save.
        if 0 < self._free_bytes < size:
            self._refuse(False, ", by a dry run")

    def expect_kernel(self, held: int, signature: tuple[Any, str], args: Any, kwargs: Any) -> None:
        if self._free_bytes > 0:
            if signature not in self._result_bytes:
                self._result_bytes[signature] = _result_bytes(signature[0], args, kwargs)
            self.expect(held + self._result_bytes[signature])

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """For a device that runs out before the budget does."""
        try:
            yield
        except RuntimeError as error:
            # Some versions of torch_npu raise no `OutOfMemoryError`.
            if "out of memory" in str(error) and not isinstance(error, budgets.BudgetError):
                self._refuse(True, ", by a dry run of this call with a usual loss", f"\n{error}")
            raise


def _result_bytes(op: Any, args: Any, kwargs: Any) -> int:
    """0 if only running it would tell."""
    if op.namespace != "aten" or kind_of(op).writes:
        return 0
    with _private.disable_modes():
        args, kwargs = map_tensors(meta_like, (args, kwargs))
        try:
            return bytes_of(op(*args, **{**kwargs, **({"device": "meta"} if "device" in kwargs else {})}))
        except Exception:  # noqa: BLE001
            return 0
