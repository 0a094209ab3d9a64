"""What a dry run saw: each block from its making to its end, each kernel, and what it had to assume."""

import sys
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from ..._apart.failure import OUR_FOLDER

Category = Literal["parameters", "gradients", "optimizer_state", "activations", "temporaries"]
Phase = Literal["loading", "passes", "optimizer", "evaluation", "saving"]

NO_MODULE = "(outside any module)"
NO_STACK = -1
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
    # It stands for what skipped iterations would have kept.
    is_extra: bool = False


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


class Repeat(NamedTuple):
    """Iterations that were not run, whose blocks are those of one that was, each grown in a line."""

    # When the iteration before that one began, when that one began, and when it ended.
    times: tuple[int, ...]
    count: int  # type: ignore[assignment]
    # The last of them was run apart. When it began and ended, and the same for all that was run in order to get there.
    last: tuple[int, ...]
    apart: tuple[int, int]


class Ledger:
    def __init__(self) -> None:
        self.has_least_sizes = False
        self.clock = 0
        self.live_bytes = 0
        self.peak_bytes = 0
        self.stream = 0
        self.phase: Phase = "loading"
        self._guessed: int | None = None
        self.blocks: list[Block] = []
        self.kernels: list[Kernel] = []
        self.growth: list[Growth] = []
        self.repeats: list[Repeat] = []
        # Sentences: what was taken as given, what could overturn a yes, and what could overturn a no.
        self.assumptions: dict[str, None] = {}
        self.gaps: dict[str, None] = {}
        self.overcounts: dict[str, None] = {}
        # Whatever else the answer may use, by the keys of `mem_analysis::Recipe`.
        self.recipe: dict[str, Any] = {}
        self.marks: list[tuple[int, Any]] = []
        self._stacks: dict[tuple[int, ...], int] = {}
        self._frames: dict[int, tuple[str, int, str] | None] = {}
        self._codes: list[CodeType] = []
        self.anchors: list[tuple[FrameType | None, int]] = [(None, NO_STACK)]

    def allocate(self, size: int, category: Category, module: str, operator: str, stack: int) -> Block:
        self.clock += 1
        block = Block(len(self.blocks), size, self.clock, self.stream, category, module, operator, stack)
        self.blocks.append(block)
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return block

    def free(self, block: Block) -> None:
        self.clock += 1
        block.freed = self.clock
        self.live_bytes -= block.bytes

    def resize(self, block: Block, size: int) -> None:
        """For all its life."""
        if block.freed is None:
            self.live_bytes += size - block.bytes
        block.bytes = size

    def mark(self, event: Any) -> None:
        """`event` is one of `mem_analysis::Mark`."""
        self.clock += 1
        self.marks.append((self.clock, event))

    def enter(self, phase: Phase, is_guess: bool = False) -> None:
        """The next phase takes the place of a guess."""
        if self._guessed is not None:
            self.marks[self._guessed] = (self.marks[self._guessed][0], {"phase": phase})
        elif phase != self.phase:
            self.mark({"phase": phase})
        self.phase, self._guessed = phase, len(self.marks) - 1 if is_guess else None

    def assume(self, sentence: str) -> None:
        self.assumptions[sentence] = None

    def miss(self, sentence: str) -> None:
        self.gaps[sentence] = None

    def overcount(self, sentence: str) -> None:
        self.overcounts[sentence] = None

    def up_to(self, most: int, sentence: str) -> int:
        """A count that only real data would give."""
        self.overcount(sentence)
        return min(most, 1) if self.has_least_sizes else most

    def stack(self, start: Any = None) -> int:
        """The number of the stack from that frame up. A frame is known by its code and instruction, as lines are slow to find."""
        anchor, outer = self.anchors[-1]
        keys = []
        frames = self._frames
        frame = start or sys._getframe(2)
        while frame is not None and frame is not anchor:
            key = (id(frame.f_code) << 20) + frame.f_lasti
            if key not in frames:
                self._meet(key, frame)
            if frames[key]:
                keys.append(key)
            frame = frame.f_back
        return self._stacks.setdefault((outer if frame else NO_STACK, *keys), len(self._stacks))

    def anchor(self, frame: FrameType) -> None:
        """What is above this frame stays as it is, until its entry is taken off `anchors`."""
        self.anchors.append((frame, self.stack(frame)))

    def _meet(self, key: int, frame: FrameType) -> None:
        code = frame.f_code
        self._codes.append(code)
        is_hidden = code.co_filename.startswith(OUR_FOLDER) or (
            code.co_name in PLUMBING and "site-packages" in code.co_filename
        )
        self._frames[key] = None if is_hidden else (code.co_filename, frame.f_lineno or 0, code.co_name)

    def observed(self) -> dict[str, Any]:
        numbers: dict[tuple[str, int, str], int] = {}
        shown = {key: numbers.setdefault(frame, len(numbers)) for key, frame in self._frames.items() if frame}
        stacks: list[list[int]] = []
        for outer, *keys in self._stacks:
            stacks.append([shown[key] for key in keys] + ([] if outer == NO_STACK else stacks[outer]))
        return {
            "frames": list(numbers),
            "stacks": stacks,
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
            "marks": self.marks,
            "growth": list(map(tuple, self.growth)),
            "repeats": [repeat._asdict() for repeat in self.repeats],
            "assumptions": list(self.assumptions),
            "gaps": list(self.gaps),
            "overcounts": list(self.overcounts),
            "recipe": self.recipe,
        }
