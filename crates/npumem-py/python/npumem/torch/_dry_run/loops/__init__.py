"""Runs a script's loops as if to their end, but passes over the iterations that would show nothing new.

Its counters move on as they would have, so it evaluates, saves and ends by its own rules. What the skipped
iterations would have kept counts as one block.
"""

import builtins
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from .. import growth
from . import instrument
from .items import Items, parts
from .stride import Stride, Visits
from .watch import Watch

if TYPE_CHECKING:
    from .. import DryRun

# So short a list may hold experiments, each unlike the others.
FEW_ITEMS = 32
# A loop that has more items, and nothing else to end it, is taken to have no end.
MOST_ITEMS = 1_000_000
SKIPPED = (
    "Of each long loop, the iterations that were like earlier ones were not run, and count as those did."
)
NO_END = "Nothing that was seen would end the loop at {}, so the run went on after it."


class Loops(Watch):
    """What rewritten code calls."""

    def __init__(self, dry_run: "DryRun") -> None:
        super().__init__(dry_run.owners)
        self.dry_run = dry_run
        self.visits: Visits = defaultdict(set)
        # While a loop takes items: how many more of them it will throw away.
        self.unwanted: int | None = None
        # How many batches the loaders have given.
        self.batches = 0

    def start(self) -> None:
        setattr(builtins, instrument.HOOKS, self)
        instrument.start(self)

    def loop(self, place: str, items: Iterable[Any]) -> Iterable[Any]:
        is_few = isinstance(items, list | tuple | dict | set | str) and len(items) <= FEW_ITEMS
        owners = self.dry_run.owners
        if is_few or owners.is_working or owners.is_fetching or self.dry_run.trial.is_long_way:
            return items
        return _Loop(self, place, items).run()

    def count_list(self, place: str, results: Any) -> None:
        """A list of results gets as long as it would have, unless they take the memory that is being counted."""
        if type(results) is not list or not results or not self.dry_run.owners.work:
            return

        def add(amount: int) -> int:
            results.extend(results[-1:] * amount)
            return len(results)

        is_plain = all(map(self._is_plain, parts(results[-1])))
        self.count_variable(place, add if is_plain else lambda _: None)

    def _is_plain(self, part: Any) -> bool:
        if isinstance(part, torch.Tensor):
            return not ((memory := self.dry_run.memories.of(part)) and memory.block)
        return isinstance(part, float) or not hasattr(part, "__dict__")

    def turns(self, place: str) -> Iterable[Any]:
        """For a `while`."""
        return self.loop(place, itertools.repeat(None))


class _Loop:
    def __init__(self, loops: Loops, place: str, items: Iterable[Any]) -> None:
        self._loops = loops
        self._dry_run = loops.dry_run
        self._place = place
        self._range = items if isinstance(items, range) else None
        self._has_items = not isinstance(items, itertools.repeat | itertools.count)
        self._items = iter(items)
        self._index = 0
        self._first_batch = loops.batches
        # Made once an iteration has run a model.
        self._seen: Items | None = None
        self._steps: Stride | None = None
        self._between: Stride | None = None
        self._counted: Counter[Hashable] = Counter()
        # Counters that the code also sets back, such as a place in its data.
        self._directions: dict[Hashable, bool] = {}
        self._fixed: set[Hashable] = set()

    def run(self) -> Iterator[Any]:
        owners = self._dry_run.owners
        # In a list, so that this frame does not keep the item alive.
        box = self._take(0)
        while box:
            work, steps = owners.work, owners.steps
            counts = self._loops.counts() if self._seen else {}
            yield box.pop()
            self._index += 1
            if owners.work == work:
                box = self._take(0) if self._seen else list(itertools.islice(self._items, 1))
            else:
                self._count(counts)
                box = self._go_on(self._end_cycle(has_stepped=owners.steps != steps))

    def _count(self, before: dict[Hashable, int]) -> None:
        self._seen = self._seen or Items()
        for key, value in self._loops.counts().items():
            if change := value - before.get(key, value):
                self._counted[key] += change
                if self._directions.setdefault(key, change > 0) != (change > 0):
                    self._fixed.add(key)

    def _end_cycle(self, has_stepped: bool) -> Stride:
        if has_stepped:
            self._between = None
            stride = self._steps = self._steps or Stride(
                self._dry_run, self._loops, self._place, self._loops.visits
            )
        else:
            # The event that it waits for, the optimiser's step, must come every time.
            stride = self._between = self._between or Stride(
                self._dry_run, self._loops, self._place, defaultdict(set)
            )
        stride.end_cycle(self._index, self._counted)
        return stride

    def _go_on(self, stride: Stride) -> list[Any]:
        """The item of the next iteration that is run, if there is one."""
        assert self._seen
        is_short = (
            len(self._dry_run.ledger.kernels) < growth.MOST_KERNELS
            and self._dry_run.owners.work < growth.MOST_ITERATIONS
        )
        cycles = (
            0
            if is_short
            else stride.cycles_to_skip(self._seen.largest > 0 or self._loops.batches > self._first_batch)
        )
        if not cycles:
            return self._take(0)
        first = self._index
        wanted = cycles * stride.length
        box = self._take(wanted) if self._has_items or wanted < math.inf else []
        if wanted == math.inf and (
            not self._has_items or (self._index - first >= MOST_ITEMS and self._range is None)
        ):
            self._dry_run.ledger.assume(NO_END.format(self._place))
            stride.note_no_end()
            return []
        if self._index > first:
            self._dry_run.ledger.assume(SKIPPED)
            stride.skip(self._index - first, self._counted, self._fixed)
        return box

    def _take(self, skipped: float) -> list[Any]:
        """Passes over so many items, but not over the last, nor over one that is unlike the others."""
        if self._range is not None and skipped:
            self._index = max(self._index, int(min(self._index + skipped, len(self._range) - 1)))
            self._items, skipped = iter(self._range[self._index :]), 0
        elif isinstance(self._items, itertools.repeat) and skipped:
            self._index, skipped = self._index + int(skipped), 0
        loops, outer = self._loops, self._loops.unwanted
        box: list[Any] = []
        try:
            for loops.unwanted in range(MOST_ITEMS if skipped == math.inf else int(skipped), -1, -1):
                if not (following := list(itertools.islice(self._items, 1))):
                    break
                self._index += bool(box)
                box = following
                is_looking = self._range is None and not self._dry_run.owners.is_skipping
                if is_looking and self._seen and not self._seen.is_more_of_the_same(box[0]):
                    break
            return box
        finally:
            loops.unwanted = outer
            self._dry_run.owners.is_skipping = False
