"""Our own pool, which a dry run's tensors do not need."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any

from ... import _pool

if TYPE_CHECKING:
    from .. import DryRun


def start(dry_run: "DryRun") -> None:
    def stats(*_: Any, **__: Any) -> _pool.Stats:
        ledger = dry_run.ledger
        sizes = {"live_bytes": ledger.live_bytes, "reserved_bytes": ledger.live_bytes}
        sizes |= {f"peak_{name}": ledger.peak_bytes for name in sizes}
        return _pool.Stats(**{it.name: sizes.get(it.name, 0) for it in dataclasses.fields(_pool.Stats)})

    stand_ins = {
        "stats": stats,
        **dict.fromkeys(("install", "reset_peaks", "empty_cache"), lambda *_, **__: None),
    }
    for name, stand_in in stand_ins.items():
        setattr(sys.modules["npumem.torch"], name, stand_in)
