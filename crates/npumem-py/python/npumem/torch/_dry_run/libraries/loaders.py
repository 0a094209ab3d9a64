"""PyTorch's `DataLoader`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import wrapt
from torch.utils.data import DataLoader

if TYPE_CHECKING:
    from .. import DryRun


def start(dry_run: "DryRun") -> None:
    def iterate(real: Any, loader: Any, _args: Any, _kwargs: Any) -> Iterator[Any]:
        # A worker would not be watched.
        vars(loader).update(num_workers=0, persistent_workers=False, pin_memory=False, timeout=0)
        return _fetching(real(), dry_run)

    wrapt.wrap_function_wrapper(DataLoader, "__iter__", iterate)


def _fetching(batches: Iterator[Any], dry_run: "DryRun") -> Iterator[Any]:
    while True:
        dry_run.owners.is_fetching = True
        try:
            batch = [next(batches)]
        except StopIteration:
            return
        finally:
            dry_run.owners.is_fetching = False
        yield batch.pop()
