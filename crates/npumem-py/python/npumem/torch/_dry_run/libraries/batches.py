"""Looks through a loader's data for the largest batch that it can make."""

import copy
import heapq
import itertools
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import IterableDataset, SequentialSampler

from ..ledger import Ledger
from ..loops import items

# So few batches are given as they are, if their order is fixed.
FEW_BATCHES = 16
# How long rows are read while all have one size, and once they differ.
UNIFORM_SECONDS = 3.0
MOST_SECONDS = 60.0
FEWEST_ROWS = 64
# A size that so many rows have, and none exceeds, is where the data was cut.
ROWS_AT_A_LIMIT = 3
CANDIDATES = 64
# How many batches a stream is taken to have, if its end was not seen.
LONG_STREAM = 100_000
LARGEST = "Each batch counts as the largest that its data can make."
UNREAD = (
    "Only {:,} rows or batches of a loader's data were read, and a later one may be larger. Cut the rows to a greatest "
    "length, or estimate on the longest of them."
)
UNENDED = f"A stream of data whose end was not reached counts as {LONG_STREAM:,} batches."


@dataclass
class Plan:
    count: int
    # Makes the batch with this number.
    batch: Callable[[int], Any]
    # Whether each is as good as any other.
    is_uniform: bool
    # A batch that may be copied in place of making another.
    spare: list[Any] = field(default_factory=list)


def plan(loader: Any, iterate: Callable[[], Iterator[Any]], ledger: Ledger) -> Plan:
    if isinstance(loader.dataset, IterableDataset):
        return _of_stream(loader, iterate(), ledger)
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    drawn = list(itertools.islice(sampler, LONG_STREAM))
    count = len(sampler) if len(drawn) == LONG_STREAM and hasattr(sampler, "__len__") else len(drawn)
    if loader.batch_sampler is None:
        drawn = [[index] for index in drawn]

    def make(indices: Any) -> Any:
        rows = _rows(loader.dataset, list(indices))
        return loader.collate_fn(rows[0] if loader.batch_sampler is None else rows)

    is_fixed = _is_in_order(sampler)
    if count <= FEW_BATCHES and is_fixed or not count:
        return Plan(count, lambda number: make(drawn[number]), is_uniform=False)
    sizes = _row_sizes(loader.dataset, [index for indices in drawn for index in indices], is_fixed, ledger)
    if len(set(sizes.values())) == 1:
        return Plan(count, lambda number: make(drawn[number if number < len(drawn) else 0]), is_uniform=True)
    ledger.assume(LARGEST)
    if is_fixed or len(set(map(len, drawn))) > 2:
        # The sampler decides which rows meet.
        weigh = lambda indices: len(indices) * max(sizes.get(index, (0,))[0] for index in indices)
        largest = max(
            heapq.nlargest(FEW_BATCHES, drawn, key=weigh), key=lambda indices: items.size(make(indices))
        )
    else:
        largest = _worst_rows(sizes, len(drawn[0]), make)
    return Plan(count, lambda _: make(largest), is_uniform=True)


def _rows(dataset: Any, indices: list[Any]) -> list[Any]:
    several = getattr(dataset, "__getitems__", None)
    return list(several(indices) if several else map(dataset.__getitem__, indices))


def _is_in_order(sampler: Any) -> bool:
    inner = getattr(sampler, "batch_sampler", None) or getattr(sampler, "sampler", None)
    if inner is not None:
        return _is_in_order(inner)
    return isinstance(sampler, SequentialSampler | list | range) or getattr(sampler, "shuffle", True) is False


def _sizes_of(item: Any) -> tuple[int, ...]:
    """In all, and of each field, as each may be padded apart."""
    fields = (
        item.values()
        if hasattr(item, "values") and hasattr(item, "keys")
        else item
        if type(item) is tuple
        else []
    )
    return items.size(item), *map(items.size, fields)


def _row_sizes(
    dataset: Any, indices: list[Any], is_fixed: bool, ledger: Ledger
) -> dict[Any, tuple[int, ...]]:
    if not is_fixed and hasattr(dataset, "__len__") and type(indices[0]) is int:
        # Another epoch, or another rank, draws other rows.
        indices = list(range(len(dataset)))
    # In no order, so that a part speaks for the whole.
    random.Random(0).shuffle(indices)
    sizes: dict[Any, tuple[int, ...]] = {}
    clock = _Clock()
    for start in range(0, len(indices), FEWEST_ROWS):
        chunk = indices[start : start + FEWEST_ROWS]
        sizes.update(zip(chunk, found := list(map(_sizes_of, _rows(dataset, chunk)))))
        if start + FEWEST_ROWS < len(indices) and clock.is_up([size[0] for size in found], ledger):
            break
    return sizes


class _Clock:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._read = self._largest = self._at_largest = 0

    def is_up(self, sizes: list[int], ledger: Ledger) -> bool:
        for size in sizes:
            self._at_largest = 1 if size > self._largest else self._at_largest + (size == self._largest)
            self._largest = max(size, self._largest)
        self._read += len(sizes)
        seconds = time.monotonic() - self._began
        is_cut = self._at_largest >= max(ROWS_AT_A_LIMIT, self._read // 1000)
        if seconds > MOST_SECONDS and not is_cut:
            ledger.miss(UNREAD.format(self._read))
        return seconds > (
            UNIFORM_SECONDS
            if self._at_largest == self._read >= ROWS_AT_A_LIMIT
            else MOST_SECONDS / (1 + 3 * is_cut)
        )


def _worst_rows(sizes: dict[Any, tuple[int, ...]], count: int, make: Callable[[Any], Any]) -> list[Any]:
    """The longest in each field, then the longest in all, and one that is shorter, as padding needs a mask."""
    fields = range(min(map(len, sizes.values())))
    tops = (
        heapq.nlargest(max(count, CANDIDATES) if not part else 2, sizes, key=lambda it: sizes[it][part])
        for part in fields
    )
    # Rows may still be text, whose tokens only the collator counts.
    collated = {index: _sizes_of(make([index])) for top in tops for index in top}
    fields = range(min(map(len, collated.values())))
    champions = [max(collated, key=lambda it: collated[it][part]) for part in fields]
    rows = list(dict.fromkeys([*champions, *sorted(collated, key=collated.__getitem__, reverse=True)]))[
        :count
    ]
    if count > 1 and len({collated[index] for index in rows}) == 1:
        shorter = [index for index in sizes if sizes[index] < sizes[rows[0]]]
        rows[-1] = max(shorter, key=sizes.__getitem__, default=rows[-1])
    return rows


def _of_stream(loader: Any, stream: Iterator[Any], ledger: Ledger) -> Plan:
    clock = _Clock()
    count, largest = 0, (-1, None)
    for count, batch in enumerate(stream, 1):
        if (size := items.size(batch)) > largest[0]:
            if largest[0] >= 0:
                ledger.assume(LARGEST)
            largest = (size, batch)
        if count == LONG_STREAM or clock.is_up([size], ledger):
            if hasattr(loader.dataset, "__len__"):
                count = len(loader)
            else:
                count = LONG_STREAM
                ledger.assume(UNENDED)
            break
    return Plan(count, lambda _: copy.deepcopy(largest[1]), is_uniform=True)
