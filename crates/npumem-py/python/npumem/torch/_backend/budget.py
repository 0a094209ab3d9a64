"""Reads a budget, which is a size or a share."""

import math

from ..._native import Error, parse_size

# A smaller number was surely not meant as bytes.
FEWEST_BYTES = 1000
REMEDY = "give a size such as '8GiB', or a share of at most 1, such as 0.5 or '50%'"


def share_and_bytes(budget: float | str) -> tuple[float | None, int]:
    """A share and 0, or None and a size."""
    is_percent = isinstance(budget, str) and budget.strip().endswith("%")
    try:
        number = float(str(budget).strip()[:-1]) / 100 if is_percent else float(budget)
    except (TypeError, ValueError):
        if isinstance(budget, str) and not is_percent:
            return None, parse_size(budget)
        raise Error(f"{budget!r} is no budget; {REMEDY}") from None
    if not number > 0:
        raise Error(f"a budget of {budget!r} holds nothing; {REMEDY}")
    if number <= 1:
        return number, 0
    if is_percent or not FEWEST_BYTES <= number < math.inf:
        raise Error(f"a budget of {budget!r} is too large for a share, and too small for bytes; {REMEDY}")
    return None, int(number)
