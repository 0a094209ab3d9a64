"""Reads budgets, and says which one would work."""

import math
import os
from collections.abc import Callable
from typing import Any

import torch

from ..._native import Error, parse_size, rough_size

# A smaller number was surely not meant as bytes.
FEWEST_BYTES = 1000
# Of what a card can give, the allocator's waste and the libraries' own buffers may take this.
ALLOCATORS_SHARE = 1 / 16
# A budget that is named has this much to spare, for what differs from run to run.
SPARE = 1.01


class BudgetError(Error, torch.OutOfMemoryError):
    """An estimate takes it for the job's own limit. A script that halves its batch when memory runs out still does."""

    is_in_code = True

    def only(self, condition: str) -> "BudgetError":
        """The same, where the budget that it names may not be enough for all of the step."""
        return BudgetError(str(self).replace("iB works", f"iB works{condition}"))


def _refusal(work: str, budget: int, remedy: str) -> BudgetError:
    unchanged = " No weight has been changed." * (work == "step")
    # accelerate knows the error by " out of memory."
    return BudgetError(
        f"this {work} cannot keep to its budget of {rough_size(budget)}, and so is out of memory.{unchanged} "
        f"{remedy} A smaller batch needs less."
    )


def refusal(work: str, budget: int, needed: int, condition: str = "") -> BudgetError:
    return _refusal(work, budget, f"A budget of {to_type(needed)} works{condition}.")


def unsized_refusal(work: str, budget: int, least: int, cause: str) -> BudgetError:
    return _refusal(
        work,
        budget,
        f"It needs at least {rough_size(least)}, and the rest could not be sized without running it ({cause}). "
        "With a budget of 0, it runs to its end if the device has room, and the error names a budget that works.",
    )


def decoding_refusal(budget: int, least: int) -> BudgetError:
    remedy = f"It needs at least {to_type(least)} to choose this token, and later ones may need more."
    return _refusal("generation", budget, remedy)


def size(value: float | str, what: str) -> int:
    found = parse_size(value) if isinstance(value, str) else value
    if (
        isinstance(found, bool)
        or not isinstance(found, int | float)
        or not (found == 0 or FEWEST_BYTES <= found < math.inf)
    ):
        raise Error(f"{value!r} is no size for the {what}; give one such as '8GiB'")
    return int(found)


def all_of(device: torch.device) -> int:
    """What this process can have of it."""
    if device.type == "cpu":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    driver: Any = getattr(torch, device.type)
    free, total = driver.mem_get_info(device)
    fraction = getattr(driver, "get_per_process_memory_fraction", lambda _: 1)(device)
    return int(min(free + driver.memory_reserved(device), fraction * total) * (1 - ALLOCATORS_SHARE))


def least_that(fits: Callable[[int], bool], too_few: int, enough: int) -> int:
    """Each try is a search, so it stops within a tenth. It tries the budgets as they will be typed."""
    while enough > 1.1 * too_few:
        middle = math.isqrt(too_few * enough)
        too_few, enough = (too_few, middle) if fits(parse_size(to_type(middle))) else (middle, enough)
    return enough


def to_type(least: float) -> str:
    """Rounded up."""
    unit, shift = ("MiB", 20) if least >= 100 << 20 else ("KiB", 10)
    return f"{math.ceil(least * SPARE / (1 << shift))}{unit}"
