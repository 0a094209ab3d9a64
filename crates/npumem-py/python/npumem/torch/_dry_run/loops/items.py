"""How large a loop's item or a data set's row is, and whether a loop may pass over one."""

from collections.abc import Iterator, Mapping
from typing import Any

# A shorter text is a setting, such as a model's name, and no data.
SHORTEST_TEXT = 32


def parts(item: Any) -> Iterator[Any]:
    """A list of numbers, such as of tokens, is one part."""
    if isinstance(item, Mapping):
        item = tuple(item.values())
    if isinstance(item, tuple) or (isinstance(item, list) and item and not isinstance(item[0], int | float)):
        for inner in item:
            yield from parts(inner)
    else:
        yield item


def size(item: Any) -> int:
    return sum(map(_size, parts(item)))


def _size(part: Any) -> int:
    if isinstance(part, list | str | bytes):
        return len(part)
    if hasattr(part, "numel"):
        return int(part.numel())
    # An array has a count, and an image its sides.
    sides = getattr(part, "size", 0)
    return sides if isinstance(sides, int) else sides[0] * sides[1] if isinstance(sides, tuple) else 0


class Items:
    """An item may be passed over if it is data that is no larger than any so far, or if it only counts on."""

    def __init__(self) -> None:
        self.largest = 0
        self._numbers: list[int] = []
        self._steps: list[int] = []

    def is_more_of_the_same(self, item: Any) -> bool:
        found = list(parts(item))
        data = sum(_size(part) for part in found if not isinstance(part, str) or len(part) >= SHORTEST_TEXT)
        if data:
            is_record, self.largest = data > self.largest, max(data, self.largest)
            return not is_record
        numbers = [part for part in found if isinstance(part, int)]
        steps = [now - before for now, before in zip(numbers, self._numbers)]
        is_counting = steps == self._steps or not self._steps
        self._numbers, self._steps = numbers, steps
        return is_counting and all(part is None or isinstance(part, int | float) for part in found)
