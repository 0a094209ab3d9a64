"""What an iteration keeps that the one before it did not."""

import gc
from collections import deque
from dataclasses import dataclass

from .._operands import tensors_in
from .ledger import Block, Ledger
from .memory import Memories

# What keeps more each time may only be filling a queue. So it is run so often, or for so many kernels.
MOST_ITERATIONS = 64
MOST_KERNELS = 20_000
JOINS = ("cat", "stack")


@dataclass
class Holding:
    """The live blocks that one stack made."""

    count: int
    bytes: int
    newest: Block
    oldest: Block


# Both by the number of a stack.
Holdings = dict[int, Holding]
Gains = dict[int, int]


def holdings(memories: Memories) -> Holdings:
    found: Holdings = {}
    for memory in list(memories.by_key.values()):
        if block := memory.block:
            holding = found.setdefault(block.stack, Holding(0, 0, block, block))
            holding.count += 1
            holding.bytes += block.bytes + (memory.extra.bytes if memory.extra else 0)
            holding.newest = block
    return found


def gains(before: Holdings, after: Holdings) -> Gains:
    """A variable that only holds a larger batch than before has gained nothing."""
    if sum(it.bytes for it in after.values()) <= sum(it.bytes for it in before.values()):
        return {}
    found = {}
    for stack, now in after.items():
        earlier = before.get(stack, Holding(0, 0, now.newest, now.oldest))
        if now.bytes > earlier.bytes and (now.count > earlier.count or now.newest.operator in JOINS):
            found[stack] = now.bytes - earlier.bytes
    return found


def lasting_gains(memories: Memories, before: Holdings) -> tuple[Holdings, Gains]:
    """Garbage in cycles does not grow without end, as Python collects it."""
    if gains(before, holdings(memories)):
        gc.collect()
    now = holdings(memories)
    return now, gains(before, now)


def is_filling_a_queue(iterations: int) -> bool:
    """The iteration that fills one has still gained, so it takes one more to see."""
    # The queue may be older than the dry run.
    gc.unfreeze()
    queues = (it for it in gc.get_objects() if type(it) is deque and it and it.maxlen)
    return any((len(it) < (it.maxlen or 0) or len(it) >= iterations) and tensors_in(it[-1]) for it in queues)


def add(memories: Memories, ledger: Ledger, block: Block, size: int) -> None:
    """Counts so many bytes more for as long as this block lives."""
    memory = next((it for it in memories.by_key.values() if it.block is block), None)
    if memory and size:
        if memory.extra:
            size += memory.extra.bytes
            ledger.free(memory.extra)
        memory.extra = ledger.allocate(size, block.category, block.module, block.operator, block.stack)
        memory.extra.is_extra = True
