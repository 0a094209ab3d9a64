"""The counters of a script, and the whole numbers that it compares. They say how far a loop may be skipped."""

import math
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..owners import Owners

# Adds to a counter, and gives its value.
Adder = Callable[[int], Any]
Operands = dict[int, int]

TABLES = (dict, list, tuple, set, frozenset)
# A larger table is data, and no schedule.
MOST_MILESTONES, MOST_ENTRIES = 16, 1000


class Event(NamedTuple):
    """A comparison that will come out otherwise, in so many cycles."""

    cycles: int
    site: int


class Watch:
    """A site is an operand in the source. Those of one comparison have consecutive numbers."""

    def __init__(self, owners: Owners) -> None:
        self._owners = owners
        self._sites = 0
        self.operands: Operands = {}
        # The left operands of `<` and the like, and of `%`. After a modulus comes what the remainder is compared with.
        self.comparisons: set[int] = set()
        self.remainders: set[int] = set()
        # Those that are the length of a list, which skipping does not lengthen.
        self.lengths: set[int] = set()
        self._counters: dict[Hashable, Adder] = {}

    def new_sites(self, count: int) -> int:
        self._sites += count
        return self._sites - count

    def operand(self, site: int, value: Any) -> Any:
        if (
            type(value) is int or (type(value) is float and value.is_integer())
        ) and not self._owners.is_working:
            self.operands[site] = int(value)
        return value

    def look_up(self, site: int, key: Any, table: Any, is_index: bool) -> Any:
        """A counter may be looked up in a schedule. That is like comparing it with each number at which that changes."""
        if (
            type(key) is not int
            or self._owners.is_working
            or type(table) not in TABLES
            or len(table) > MOST_ENTRIES
        ):
            return key
        if is_index and type(table) is not dict:
            is_numbers = all(type(it) is int for it in table)
            numbers = [at for at in range(1, len(table)) if table[at] != table[at - 1]] if is_numbers else []
        else:
            numbers = [it for it in table if type(it) is int]
        for place, number in enumerate(sorted(numbers) if len(numbers) <= MOST_MILESTONES else ()):
            self.comparisons.add(first := site + 2 * place)
            self.operands[first], self.operands[first + 1] = key, number
        return key

    def count_variable(self, key: Hashable, adder: Adder) -> None:
        if self._owners.is_working:
            return
        self._counters.pop(key, None)
        if type(adder(0)) is int:
            self._counters[key] = adder

    def count_attribute(self, owner: Any, name: str) -> None:
        if self._owners.is_working or type(getattr(owner, name, None)) is not int:
            return
        # It must not keep a trainer alive, and so its model.
        try:
            find: Callable[[], Any] = weakref.ref(owner)
        except TypeError:
            find = lambda: owner

        def add(amount: int) -> Any:
            if amount:
                setattr(find(), name, getattr(find(), name) + amount)
            return getattr(find(), name, None)

        self._counters[id(owner), name] = add

    def count_item(self, owner: Any, name: str) -> None:
        def add(amount: int) -> Any:
            if amount:
                owner[name] += amount
            return owner.get(name)

        if isinstance(owner, dict):
            self.count_variable((id(owner), name), add)

    def counts(self) -> dict[Hashable, int]:
        values = {}
        for key, adder in list(self._counters.items()):
            with suppress(NameError):
                values[key] = adder(0)
            if type(values.get(key)) is not int:
                values.pop(key, None)
                del self._counters[key]
        return values

    def advance(self, key: Hashable, amount: int) -> None:
        if adder := self._counters.get(key):
            adder(amount)

    def crossings(self, before: Operands) -> Iterator[Event]:
        """Of the comparisons whose sides draw together, as they did since `before`."""
        now = self.operands
        for site in self.comparisons & before.keys():
            if site + 1 in before:
                gap = now[site] - now[site + 1]
                rate = gap - (before[site] - before[site + 1])
                if rate and gap * rate <= 0:
                    yield Event(max(1, math.ceil(-gap / rate)), site)

    def periods(self, before: Operands) -> Iterator[Event]:
        """Of the remainders whose numbers rise."""
        for site in self.remainders & before.keys():
            if (rate := self.operands[site] - before[site]) > 0 and self.modulus(site) > 1:
                yield Event(math.ceil((self.modulus(site) - self.phase(site)) / rate), site)

    def modulus(self, site: int) -> int:
        return self.operands.get(site + 1, 0)

    def phase(self, site: int) -> int:
        """0 when the remainder is the one that the code looks for."""
        return (self.operands[site] - self.operands.get(site + 2, 0)) % self.modulus(site)
