"""What a dry run saw: each block from its making to its end, each kernel, and what it had to assume."""

import sys
from collections import Counter
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from ..._apart.failure import OUR_FOLDER

Category = Literal["parameters", "gradients", "optimizer_state", "activations", "temporaries"]
Phase = Literal["loading", "passes", "optimizer", "evaluation", "saving"]

NO_MODULE = "(outside any module)"
# A stack has so many of these that they only hide the owner.
PLUMBING = ("_call_impl", "_wrapped_call_impl", "inner", "wrapper", "decorate_context")


@dataclass(eq=False, slots=True)
class Block:
    """One allocation. Times count allocations, frees and marks."""

    number: int
    bytes: int
    born: int
    stream: int
    category: Category
    module: str
    operator: str
    stack: int
    freed: int | None = None
    # When the code put it on the card by name.
    named: int | None = None


class Cost(NamedTuple):
    flops: int = 0
    moved_bytes: int = 0
    random_numbers: int = 0


class Kernel(NamedTuple):
    time: int
    operator: str
    module: str
    cost: Cost
    # Blocks, by their numbers.
    reads: list[int]
    makes: list[int]
    modifies: list[int]
    scratch_bytes: int = 0
    is_once: bool = False


class Growth(NamedTuple):
    """What the iterations of a loop that were not run would have kept."""

    time: int
    bytes_each: int
    # The block that was kept last, whose owner is that of all.
    block: int
    done: int
    # None if the loop has no end.
    skipped: int | None


class Ledger:
    def __init__(self, has_least_sizes: bool) -> None:
        self._has_least_sizes = has_least_sizes
        self.clock = 0
        self.live_bytes = 0
        self.peak_bytes = 0
        self.stream = 0
        self.phase: Phase = "loading"
        self.blocks: list[Block] = []
        self.kernels: list[Kernel] = []
        self.growth: list[Growth] = []
        # Sentences: what was taken as given, what could overturn a yes, and what could overturn a no.
        self.assumptions: dict[str, None] = {}
        self.gaps: dict[str, None] = {}
        self.overcounts: dict[str, None] = {}
        # Whatever else the answer may use, by the keys of `mem_analysis::Recipe`.
        self.recipe: dict[str, Any] = {}
        self._marks: list[tuple[int, Any]] = []
        self._stacks: dict[tuple[int, ...], int] = {}
        self._frames: dict[int, tuple[str, int, str] | None] = {}
        self._codes: list[CodeType] = []
        self.root: FrameType | None = None

    def allocate(self, size: int, category: Category, module: str, operator: str, stack: int) -> Block:
        self.clock += 1
        block = Block(len(self.blocks), size, self.clock, self.stream, category, module, operator, stack)
        self.blocks.append(block)
        self.live_bytes += size
        if self.live_bytes > self.peak_bytes:
            self.peak_bytes = self.live_bytes
        return block

    def free(self, block: Block) -> None:
        self.clock += 1
        block.freed = self.clock
        self.live_bytes -= block.bytes

    def mark(self, event: Any) -> None:
        """`event` is one of `mem_analysis::Mark`."""
        self.clock += 1
        self._marks.append((self.clock, event))

    def enter(self, phase: Phase) -> None:
        if phase != self.phase:
            self.phase = phase
            self.mark({"phase": phase})

    def assume(self, sentence: str) -> None:
        self.assumptions[sentence] = None

    def miss(self, sentence: str) -> None:
        self.gaps[sentence] = None

    def overcount(self, sentence: str) -> None:
        self.overcounts[sentence] = None

    def up_to(self, most: int, sentence: str) -> int:
        """A count that only real data would give."""
        self.overcount(sentence)
        return min(most, 1) if self._has_least_sizes else most

    def stack(self) -> int:
        """The number of the caller's stack. A frame is known by its code and instruction, as lines are slow to find."""
        keys = []
        frames = self._frames
        frame: Any = sys._getframe(2)
        while frame is not None and frame is not self.root:
            key = (id(frame.f_code) << 20) + frame.f_lasti
            if key not in frames:
                self._meet(key, frame)
            keys.append(key)
            frame = frame.f_back
        return self._stacks.setdefault(tuple(keys), len(self._stacks))

    def _meet(self, key: int, frame: FrameType) -> None:
        code = frame.f_code
        self._codes.append(code)
        is_hidden = code.co_filename.startswith(OUR_FOLDER) or (
            code.co_name in PLUMBING and "site-packages" in code.co_filename
        )
        self._frames[key] = None if is_hidden else (code.co_filename, frame.f_lineno or 0, code.co_name)

    def kept_since(self, first_block: int, freed_since: int) -> tuple[int, Block | None]:
        """How much more is live than when that block was next, and the last block of the owner that gained most."""
        gains: Counter[int] = Counter()
        last = {}
        for block in self.blocks:
            if block.number >= first_block and block.freed is None:
                gains[block.stack] += block.bytes
                last[block.stack] = block
            elif block.number < first_block and (block.freed or 0) > freed_since:
                gains[block.stack] -= block.bytes
        total = sum(gains.values())
        return (total, last[gains.most_common(1)[0][0]]) if total > 0 else (0, None)

    def observed(self) -> dict[str, Any]:
        numbers: dict[tuple[str, int, str], int] = {}
        shown = {key: numbers.setdefault(frame, len(numbers)) for key, frame in self._frames.items() if frame}
        return {
            "frames": list(numbers),
            "stacks": [[shown[key] for key in stack if key in shown] for stack in self._stacks],
            "blocks": [
                (
                    it.bytes,
                    it.born,
                    it.freed,
                    it.named,
                    it.stream,
                    it.category,
                    it.module,
                    it.operator,
                    it.stack,
                )
                for it in self.blocks
            ],
            "kernels": [(*kernel[:3], tuple(kernel.cost), *kernel[4:]) for kernel in self.kernels],
            "marks": self._marks,
            "growth": list(map(tuple, self.growth)),
            "assumptions": list(self.assumptions),
            "gaps": list(self.gaps),
            "overcounts": list(self.overcounts),
            "recipe": self.recipe,
        }
