"""Real training steps on the pool, beside glibc, tcmalloc and jemalloc. The allocators take turns, step by step."""

import ctypes.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness import table

WORKLOADS = ["GPT-2", "ResNet-18", "Varying length"]
RECORDED_STEPS = 3
WARM_UP_STEPS = 2
STEPS = int(os.environ.get("NPUMEM_STEPS", "12"))
# It keeps its memory, and gives large blocks no arena of their own.
TUNED_JEMALLOC = "dirty_decay_ms:-1,muzzy_decay_ms:-1,oversize_threshold:1"

Step = dict[str, Any]


def preload(name: str) -> dict[str, str]:
    library = ctypes.util.find_library(name)
    if library is None:
        sys.exit(f"lib{name} is missing; on Debian, install libtcmalloc-minimal4 and libjemalloc2")
    return {"LD_PRELOAD": library}


def start(mode: str, folder: str, steps: int, variables: dict[str, str]) -> subprocess.Popen[str]:
    worker = Path(__file__).with_name("torch_cpu_worker.py")
    return subprocess.Popen(
        [sys.executable, str(worker), mode, folder, str(steps), *WORKLOADS],
        env={**os.environ, "OMP_NUM_THREADS": "1", "TRANSFORMERS_VERBOSITY": "error", **variables},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def step(worker: subprocess.Popen[str]) -> Step:
    assert worker.stdin is not None and worker.stdout is not None
    print(file=worker.stdin, flush=True)
    figures: Step = json.loads(worker.stdout.readline())
    return figures


def take_turns(workers: dict[str, subprocess.Popen[str]]) -> dict[str, list[Step]]:
    names = list(workers)
    steps: dict[str, list[Step]] = {name: [] for name in names}
    for turn in range(STEPS):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            steps[name].append(step(workers[name]))
    losses = {tuple(each["loss"] for each in run) for run in steps.values()}
    assert len(losses) == 1, "the allocators' losses differ"
    return steps


def time_cell(run: list[Step], glibc: list[Step]) -> str:
    ratios = [ours["seconds"] / theirs["seconds"] for ours, theirs in zip(run, glibc, strict=True)]
    low, median, high = statistics.quantiles(ratios[WARM_UP_STEPS:])
    return "1" if run is glibc else f"{median:.2f} ({low:.2f} to {high:.2f})"


def memory_cell(last: Step, live: int) -> str:
    reserved = f", reserved {last['reserved'] / live:.3f}" if "reserved" in last else ""
    return f"{last['resident'] / live:.2f}{reserved}"


def main() -> None:
    allocators = {
        "glibc": ("default", {}),
        "tcmalloc": ("default", preload("tcmalloc_minimal")),
        "jemalloc": ("default", {**preload("jemalloc"), "MALLOC_CONF": TUNED_JEMALLOC}),
        "jemalloc, huge": ("default", {**preload("jemalloc"), "MALLOC_CONF": f"{TUNED_JEMALLOC},thp:always"}),
        "Pool": ("pool", {}),
        "Guided": ("guide", {}),
    }
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        with start("record", folder, RECORDED_STEPS, {}) as recorder:
            for _ in range(RECORDED_STEPS * len(WORKLOADS)):
                step(recorder)
        workers = {
            name: running.enter_context(start(mode, folder, STEPS, variables))
            for name, (mode, variables) in allocators.items()
        }
        results = {workload: take_turns(workers) for workload in WORKLOADS}
    table(
        "CPU time of a step over glibc's: median and quartiles",
        ["Workload", *allocators],
        [[name, *(time_cell(run, runs["glibc"]) for run in runs.values())] for name, runs in results.items()],
    )
    table(
        "Peak resident over peak live bytes",
        ["Workload", *allocators],
        [
            [name, *(memory_cell(run[-1], runs["Pool"][-1]["live"]) for run in runs.values())]
            for name, runs in results.items()
        ],
    )


if __name__ == "__main__":
    main()
