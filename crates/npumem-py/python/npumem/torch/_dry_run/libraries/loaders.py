"""PyTorch's `DataLoader`, which here gives the largest batch that its data can make, and has no workers."""

import copy
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import wrapt
from torch.utils.data import DataLoader

from . import batches

if TYPE_CHECKING:
    from .. import DryRun

# A wrapper may read this far ahead, so these last batches before a loop goes on are real.
READ_AHEAD = 3
SLOW_SECONDS = 0.1


def start(dry_run: "DryRun") -> None:
    plans: WeakKeyDictionary[Any, batches.Plan] = WeakKeyDictionary()

    def iterate(real: Any, loader: Any, _args: Any, _kwargs: Any) -> Iterator[Any]:
        # A worker would not be watched.
        vars(loader).update(num_workers=0, persistent_workers=False, pin_memory=False, timeout=0)
        if loader not in plans:
            with dry_run.owners.fetching(), dry_run.memories.uncounted():
                plans[loader] = batches.plan(loader, real, dry_run.ledger)
        return _Batches(dry_run, loader, plans[loader])

    def initialise(real: Any, loader: Any, args: Any, kwargs: Any) -> None:
        size = args[1] if len(args) > 1 else kwargs.get("batch_size")
        if size and (changed := dry_run.knobs.loader_size(size)) != size:
            args, kwargs = (
                ((args[0], changed, *args[2:]), kwargs)
                if len(args) > 1
                else (args, {**kwargs, "batch_size": changed})
            )
        real(*args, **kwargs)

    wrapt.wrap_function_wrapper(DataLoader, "__iter__", iterate)
    wrapt.wrap_function_wrapper(DataLoader, "__init__", initialise)


class _Batches:
    def __init__(self, dry_run: "DryRun", loader: Any, plan: batches.Plan) -> None:
        self._dry_run = dry_run
        self._loader = loader
        self._plan = plan
        self._site = dry_run.loops.new_sites(2)
        self._unwanted: list[Any] = []
        self.position = 0

    def __iter__(self) -> "_Batches":
        return self

    def __len__(self) -> int:
        return self._plan.count

    def __next__(self) -> Any:
        loops, owners = self._dry_run.loops, self._dry_run.owners
        left = self._plan.count - self.position
        if left <= 0:
            raise StopIteration
        self.position += 1
        loops.batches += 1
        owners.is_skipping = min(loops.unwanted or 0, left) > READ_AHEAD and self._plan.is_uniform
        if loops.unwanted is None:
            # The loop's body takes the batches itself, so their place is one of its counters.
            loops.count_attribute(self, "position")
            loops.comparisons.add(self._site)
            loops.operands.update({self._site: self.position, self._site + 1: self._plan.count})
        if owners.is_skipping and self._unwanted:
            return self._unwanted[0]
        self._dry_run.knobs.note_loader(self._loader)
        with owners.fetching():
            batch = self._fetch()
        self._unwanted = [batch] if owners.is_skipping else []
        return batch

    def _fetch(self) -> Any:
        """Where the host does not count, one slow batch stands for all that are like it."""
        plan = self._plan
        if plan.spare and self.position < plan.count:
            return copy.deepcopy(plan.spare[0])
        began = time.monotonic()
        batch = plan.batch(self.position - 1)
        is_slow = time.monotonic() - began > SLOW_SECONDS
        if is_slow and plan.is_uniform and not plan.spare and self._dry_run.trial.device != "cpu":
            plan.spare.append(copy.deepcopy(batch))
        return batch
