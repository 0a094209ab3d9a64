"""What a dry run saw."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, get_args

from .passes import Passes

Category = Literal["parameters", "gradients", "optimizer_state", "activations", "temporaries"]
CATEGORIES: tuple[Category, ...] = get_args(Category)
# A file, a line and a function.
Frame = tuple[str, int, str]
NO_MODULE = "(outside any module)"


@dataclass(eq=False)
class Block:
    """One allocation. Times count allocations and frees."""

    bytes: int
    born: int
    category: Category
    module: str
    stack: tuple[Frame, ...]
    freed: int | None = None

    def is_live(self, time: int) -> bool:
        return self.born <= time and (self.freed is None or time < self.freed)


@dataclass
class Kernel:
    op: str
    module: str
    seconds: float
    reads: list[Block]
    makes: list[Block]
    modifies: list[Block]
    runs_once: bool
    scratch_bytes: int = 0


@dataclass
class Step:
    """The steady step, with every block that is live at some time in it."""

    blocks: list[Block]
    kernels: list[Kernel]
    start: int
    build_peak_bytes: int
    first_step_peak_bytes: int
    # Of both steps, with the scratch that was measured.
    needed_bytes: int
    passes: Passes
    assumptions: list[str] = field(default_factory=list)
    # What the code copied to the host, in all. It still counts as on the card.
    offloaded_bytes: int = 0

    def live_at_peak(self) -> list[Block]:
        time = peak(self.blocks, self.start)[0]
        return [block for block in self.blocks if block.is_live(time)]

    def growth_bytes(self) -> int:
        """How much more is live after the step than before it."""
        before = sum(block.bytes for block in self.blocks if block.born <= self.start)
        return sum(block.bytes for block in self.blocks if block.freed is None) - before


def peak(blocks: list[Block], start: int, end: int | None = None) -> tuple[int, int]:
    """The first time from `start` to `end` with the most live bytes, and those bytes."""
    changes: Counter[int] = Counter({start: 0})
    for block in blocks:
        changes[max(block.born, start)] += block.bytes
        if block.freed is not None:
            changes[max(block.freed, start)] -= block.bytes
    live = 0
    best = (start, 0)
    for time in sorted(time for time in changes if end is None or time <= end):
        live += changes[time]
        if live > best[1]:
            best = (time, live)
    return best
