"""Values that only real data would give. Each is made up, and whatever the code decides by one is noted."""

import dis
import operator
import random
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..._apart.failure import OUR_FOLDER
from ..._estimate.trial import Site, Trial
from .ledger import Ledger
from .owners import Owners

LIBRARY_FOLDERS = (OUR_FOLDER, sysconfig.get_path("stdlib"), "<frozen")
# A branch that is met so often before the next backward pass is a loop that waits for a value.
MOST_VISITS = 200
LARGE_NUMBER = 64
COMPARISON = dis.opmap["COMPARE_OP"]

NOTE = "The code read values that only real data would give. Floats read as 1, and as finite."


def is_users(file: str) -> bool:
    return (
        not file.startswith(LIBRARY_FOLDERS) and "site-packages" not in file and "dist-packages" not in file
    )


class Guesses:
    def __init__(self, trial: Trial, ledger: Ledger, owners: Owners) -> None:
        self.trial = trial
        self._ledger = ledger
        self._owners = owners
        self._outcomes: dict[Site, set[bool]] = {}
        self._visits: Counter[tuple[Site, str, int]] = Counter()
        self._live_halfway: dict[Site, int] = {}
        self.numbers: dict[Site, None] = {}
        self.last_branch: Site | None = None
        MadeUp.guesses = self

    def start(self) -> None:
        """A long job meets every draw, such as the one that skips no layer."""
        self._draw_in(random, ("random", "uniform"))
        if numpy := sys.modules.get("numpy"):
            self._draw_in(numpy.random, ("rand", "random", "uniform"))

    def _draw_in(self, module: Any, names: tuple[str, ...]) -> None:
        def wrap(draw: Callable[..., Any]) -> Callable[..., Any]:
            def drawn(*args: Any, **kwargs: Any) -> Any:
                number = draw(*args, **kwargs)
                return Draw(number) if type(number) is float and self.is_drawing_for_a_step() else number

            return drawn

        for name in names:
            setattr(module, name, wrap(getattr(module, name)))

    def is_drawing_for_a_step(self) -> bool:
        """Draws that only make or alter data stay as they are."""
        return self._owners.is_working or (self._ledger.phase != "loading" and not self._owners.is_fetching)

    def one_sided_branches(self) -> list[Site]:
        return [site for site, outcomes in self._outcomes.items() if len(outcomes) == 1]

    def _site(self) -> tuple[Site, bool]:
        """Where the value is used, and whether that may decide what is allocated. A library's logging does not."""
        frame: Any = sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(
            ("npumem.", "torch._", "torch.utils._")
        ):
            frame = frame.f_back
        file = frame.f_code.co_filename
        return (file, frame.f_lineno), is_users(file) or self._owners.is_working

    def note(self) -> None:
        self._ledger.assume(NOTE)

    def branch(self, natural: bool, is_safe: bool = False) -> bool:
        self.note()
        site, matters = self._site()
        self.last_branch = site
        outcome = natural != (site in self.trial.flipped)
        if is_safe:
            return outcome
        if matters:
            self._outcomes.setdefault(site, set()).add(outcome)
        visit = (site, self._owners.module(), self._owners.passes if matters else self._owners.work)
        self._visits[visit] += 1
        if self._visits[visit] == MOST_VISITS // 2:
            self._live_halfway[site] = self._ledger.live_bytes
        if self._visits[visit] < MOST_VISITS or self._owners.is_optimizing:
            return outcome
        self._visits[visit] = 0
        if self._ledger.live_bytes > self._live_halfway[site]:
            self._ledger.miss(
                f"The loop at {site[0]}:{site[1]} keeps more each time, and ends on a value that only real data "
                "would give. Give it a fixed length."
            )
        return not outcome

    def number(self, guess: int, is_safe: bool = False) -> int:
        self.note()
        site, matters = self._site()
        if is_safe or not matters:
            return guess
        self.numbers[site] = None
        return guess + LARGE_NUMBER if self.trial.has_large_numbers else guess


class MadeUp(float):
    """Such as a loss. What is computed from it is made up too."""

    guesses: Guesses

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float.__float__(self),)

    def __int__(self) -> int:
        return self.guesses.number(float.__int__(self))

    def __round__(self, digits: Any = None) -> Any:
        return int(self + 0.5) if digits is None else MadeUp(float.__round__(self, digits))

    __hash__ = float.__hash__

    def compared_as(self) -> float:
        return float.__float__(self)


class Draw(MadeUp):
    """A random number. In a comparison it is always the same, so that one run takes one side."""

    def __int__(self) -> int:
        return float.__int__(self)

    def compared_as(self) -> float:
        return 1 - sys.float_info.epsilon


def _arithmetic(name: str) -> Callable[..., Any]:
    def method(self: MadeUp, *others: Any) -> Any:
        result = getattr(float, name)(self, *others)
        return MadeUp(result) if type(result) is float and type(self) is MadeUp else result

    return method


def _comparison(name: str) -> Callable[..., Any]:
    def method(self: MadeUp, other: Any) -> Any:
        caller = sys._getframe(1)
        # `max` and `sorted` only pick a number.
        if not isinstance(other, int | float) or caller.f_code.co_code[caller.f_lasti] != COMPARISON:
            return getattr(float, name)(self, other)
        is_about_finiteness = other is self or abs(other) == float("inf")
        natural = getattr(operator, name)(self.compared_as(), float.__float__(float(other)))
        return self.guesses.branch(natural, is_about_finiteness)

    return method


for _name in ("add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "rtruediv", "pow", "neg", "abs"):
    setattr(MadeUp, f"__{_name}__", _arithmetic(f"__{_name}__"))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(MadeUp, f"__{_name}__", _comparison(f"__{_name}__"))
