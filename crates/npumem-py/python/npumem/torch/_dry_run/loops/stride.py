"""Compares the cycles of one loop, and says how many of the next would show nothing new."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .. import growth
from ..ledger import Growth
from .watch import Event, Operands, Watch

if TYPE_CHECKING:
    from .. import DryRun

# The first time makes what later ones reuse, so what recurs is run twice.
VISITS = 2
# A comparison may hold the loop up for so many cycles. To be skipped up to it counts as three.
PATIENCE = 6
SKIP_COST = 3
RISES = 3
VARIES = (
    "The sizes in the loop at {} vary, and only some of its iterations were run. Estimate it with its largest input, "
    "or take the batches from a DataLoader."
)

# For each remainder, the numbers at which its event has come.
Visits = defaultdict[int, set[int]]


@dataclass
class Moment:
    """The end of a cycle."""

    index: int
    blocks: int
    passes: int
    operands: Operands
    # What the loop's body has added to each counter so far.
    counted: Counter[Hashable]
    holdings: growth.Holdings


class Stride:
    """A cycle is one iteration, or all those that lead to one step of the optimiser."""

    def __init__(self, dry_run: "DryRun", watch: Watch, place: str, visits: Visits) -> None:
        self._dry_run = dry_run
        self._watch = watch
        self._place = place
        self._visits = visits
        self._first_kernel = len(dry_run.ledger.kernels)
        self._cycles = 0
        self._delays: Counter[int] = Counter()
        self._sizes: dict[int, int] = {}
        self._changes = self._rises = self._growths = 0
        self._is_event = False
        self._gains: growth.Gains = {}
        # What the event of a remainder keeps.
        self._event_gains: dict[int, growth.Gains] = {}
        self._last_event: int | None = None
        self._before: Moment | None = None
        self._now: Moment | None = None

    def end_cycle(self, index: int, counted: Counter[Hashable]) -> None:
        dry_run, self._before = self._dry_run, self._now
        holdings, self._gains = (
            growth.lasting_gains(dry_run.memories, self._now.holdings)
            if self._now
            else (growth.holdings(dry_run.memories), {})
        )
        self._now = self._moment(index, counted, holdings)
        self._cycles += 1
        self._growths = self._growths + 1 if self._gains else 0
        self._note_events()
        if self._before:
            self._compare_sizes(self._before, self._now)

    def _moment(self, index: int, counted: Counter[Hashable], holdings: growth.Holdings) -> Moment:
        blocks, passes = len(self._dry_run.ledger.blocks), self._dry_run.owners.work
        return Moment(index, blocks, passes, dict(self._watch.operands), counted.copy(), holdings)

    def _note_events(self) -> None:
        watch, before = self._watch, self._before.operands if self._before else {}
        sites = (site for site in watch.remainders & watch.operands.keys() if watch.modulus(site) > 1)
        come = [
            site
            for site in sites
            if watch.phase(site) < watch.operands[site] - before.get(site, max(0, watch.operands[site] - 1))
        ]
        for site in come:
            self._visits[site].add(watch.operands[site] - watch.phase(site))
        # What an event keeps shows only once the loop's own variable has let go of it.
        if self._last_event is not None:
            self._event_gains[self._last_event] |= self._gains
        self._last_event = None
        if come and len(self._visits[rarest := max(come, key=watch.modulus)]) == VISITS:
            self._event_gains[rarest], self._last_event = dict(self._gains), rarest

    def _compare_sizes(self, before: Moment, now: Moment) -> None:
        """An inner loop is not always run as far, so then only the largest block of each stack tells."""
        join = max if now.passes - before.passes > RISES else int.__add__
        sizes: dict[int, int] = {}
        for block in self._dry_run.ledger.blocks[before.blocks :]:
            if block.operator not in growth.JOINS and not block.is_extra:
                sizes[block.stack] = join(sizes.get(block.stack, 0), block.bytes)
        changes = [size - self._sizes[stack] for stack, size in sizes.items() if stack in self._sizes]
        self._changes += any(changes)
        self._rises = self._rises + 1 if any(change > 0 for change in changes) else 0
        self._sizes = sizes

    def cycles_to_skip(self, knows_its_largest: bool) -> float:
        """Infinite if nothing that was seen would end the loop."""
        was_event, self._is_event = self._is_event, False
        if not self._before or was_event:
            return 0
        kernels = len(self._dry_run.ledger.kernels) - self._first_kernel
        is_patient = self._cycles < growth.MOST_ITERATIONS and kernels < growth.MOST_KERNELS
        is_varying = self._changes >= VISITS and not knows_its_largest
        if self._rises >= RISES or (self._rises and not knows_its_largest) or (is_varying and is_patient):
            return 0
        crossings = list(self._watch.crossings(self._before.operands))
        if self._gains:
            is_bounded = any(
                {site, site + 1} & self._watch.lengths and self._is_longer(site) for _, site in crossings
            )
            if self._growths < VISITS or is_patient or is_bounded or growth.is_filling_a_queue(self._growths):
                return 0
        events = [event for event in crossings if self._delays[event.site] < PATIENCE]
        events += [
            event
            for event in self._watch.periods(self._before.operands)
            if len(self._visits[event.site]) < VISITS
        ]
        cycles = self._until(min(events)) if events else math.inf
        if cycles and is_varying:
            self._dry_run.ledger.miss(VARIES.format(self._place))
        return cycles

    def _is_longer(self, site: int) -> bool:
        assert self._before
        return any(
            self._watch.operands[it] > self._before.operands[it]
            for it in {site, site + 1} & self._watch.lengths
        )

    def _until(self, event: Event) -> int:
        # The peak on top of all that has grown needs a whole cycle.
        cycles = max(0, event.cycles - 1 - bool(self._gains))
        self._delays[event.site] += SKIP_COST if cycles else 1
        self._is_event = cycles == event.cycles - 1 and (bool(cycles) or event.site in self._watch.remainders)
        return cycles

    @property
    def length(self) -> int:
        """Of a cycle, in iterations."""
        assert self._before and self._now
        return self._now.index - self._before.index

    def note_no_end(self) -> None:
        if not self._delays:
            self._grow(0, None)

    def skip(self, iterations: int, counted: Counter[Hashable], fixed: set[Hashable]) -> None:
        """Leaves counters and memory as those iterations would have."""
        before, now, watch = self._before, self._now, self._watch
        assert before and now
        for key in now.counted.keys() - fixed:
            if amount := (now.counted[key] - before.counted[key]) * iterations // self.length:
                watch.advance(key, amount)
                counted[key] += amount
        self._grow(iterations // self.length, iterations)
        for site, earlier in before.operands.items():
            moved = (now.operands[site] - earlier) * iterations // self.length
            if moved > 0 and (gains := self._event_gains.get(site)):
                events = (watch.phase(site) + moved) // watch.modulus(site)
                self._add(
                    {stack: size for stack, size in gains.items() if stack not in self._gains},
                    events,
                    iterations,
                    is_event=True,
                )
            watch.operands[site] = now.operands[site] + moved
        self._dry_run.skipped_kernels += (
            iterations * (len(self._dry_run.ledger.kernels) - self._first_kernel) // now.index
        )
        self._now = self._moment(now.index + iterations, counted, growth.holdings(self._dry_run.memories))

    def _grow(self, cycles: int, iterations: int | None) -> None:
        self._add(self._gains, cycles, iterations)

    def _add(self, gains: growth.Gains, times: int, iterations: int | None, is_event: bool = False) -> None:
        assert self._now
        ledger, holdings = self._dry_run.ledger, self._now.holdings
        gains = {stack: size for stack, size in gains.items() if stack in holdings}
        if not gains or not (times or iterations is None):
            return
        each = sum(gains.values()) * (times or 1) // (iterations or self.length)
        largest = holdings[max(gains, key=gains.__getitem__)].newest
        ledger.growth.append(Growth(ledger.clock, each, largest.number, self._now.index, iterations))
        for stack, size in gains.items():
            # Between events, the newest is only this iteration's.
            kept = holdings[stack].oldest if is_event else holdings[stack].newest
            growth.add(self._dry_run.memories, ledger, kept, size * times)
