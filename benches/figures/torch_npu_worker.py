"""Replays each trace on a fresh card of the stand-in, with `torch.empty` and `del`, and prints its figures."""

import csv
import ctypes
import gzip
import itertools
import json
import sys
import time
from pathlib import Path

import npumem.torch
import standin
import torch
from torch_forks import run_in_fork

# Room for the largest trace, so that no allocator is under pressure.
CARD_BYTES = 96 << 30


def events_of(trace: Path) -> list[tuple[int, int]]:
    """Each block's index and its change to the live bytes. At one moment, frees come first."""
    events = []
    with gzip.open(trace, "rt") as file:
        for index, row in enumerate(csv.DictReader(file)):
            lower = int(row["lower"])
            upper = int(row["upper"])
            size = int(row["size"])
            if size > 0 and lower < upper:
                events += [(lower, True, index, size), (upper, False, index, -size)]
    return [(index, change) for _, _, index, change in sorted(events)]


def run(events: list[tuple[int, int]]) -> None:
    tensors = {}
    device = torch.device("npu:0")
    for index, change in events:
        if change > 0:
            tensors[index] = torch.empty(change, dtype=torch.uint8, device=device)
        else:
            del tensors[index]


def measure(cann: ctypes.CDLL, mode: str, recording: Path, trace: Path) -> None:
    events = events_of(trace)
    if mode != "default":
        npumem.torch.install(
            "npu",
            record=recording if mode == "record" else None,
            guide=recording if mode == "guide" else None,
        )
    torch.get_device_module("npu").synchronize()
    started = time.process_time()
    run(events)
    figures = {
        "microseconds": (time.process_time() - started) * 1e6 / (len(events) / 2),
        "live": max(itertools.accumulate(change for _, change in events)),
        "reserved": torch.accelerator.max_memory_reserved(),
        "calls": cann.standinMemoryCalls(),
    }
    assert cann.standinViolations() == 0
    print(json.dumps(figures), flush=True)


def main() -> None:
    mode, folder, *traces = sys.argv[1:]
    cann = standin.import_torch_npu()
    cann.standinSetCapacity(CARD_BYTES)
    for trace in map(Path, traces):
        run_in_fork(measure, cann, mode, Path(folder, f"{trace.name}.rec"), trace)


if __name__ == "__main__":
    main()
