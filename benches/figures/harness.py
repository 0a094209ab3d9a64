"""Runs a process, measures it whole, and prints tables. The first argument is the folder of release binaries."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BENCHES = Path(__file__).resolve().parent.parent
CORPUS = Path(os.environ["NPUMEM_CORPUS"]) if os.environ.get("NPUMEM_CORPUS") else None


@dataclass
class Run:
    """A finished process; `result` is its JSON, or empty if it printed none."""

    result: dict[str, Any]
    cpu_seconds: float
    wall_seconds: float
    megabytes: float

    @property
    def peak(self) -> int:
        return int(self.result["peak_bytes"])

    def cell(self, bound: int) -> str:
        outcome = excess(self.peak, bound) if self.result else "none"
        return f"{outcome} ({self.cpu_seconds:.2f} s, {self.megabytes:.0f} MB)"


def measure(command: Sequence[object], limit_seconds: float = 120) -> Run:
    started = time.monotonic()
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        killer = threading.Timer(limit_seconds, process.kill)
        killer.start()
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
        killer.cancel()
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Run(
        json.loads(output or "{}"), cpu_seconds, time.monotonic() - started, usage.ru_maxrss * 1024 / 1e6
    )


def binary(name: str) -> Path:
    return Path(sys.argv[1]) / name


def plan(*arguments: object) -> Run:
    run = measure([binary("npumem"), "plan", "--json", *arguments])
    if not run.result:
        sys.exit(f"npumem plan failed on {arguments}")
    return run


def excess(peak: int, bound: int) -> str:
    over = peak - bound
    if over == 0:
        return "0"
    return f"{over:,} B" if over < bound / 100_000 else f"{100 * over / bound:.2f}%"


def corpus_files(*patterns: str) -> list[Path]:
    if CORPUS is None:
        print(f"\nLeft out, as NPUMEM_CORPUS is not set: {', '.join(patterns)}")
        return []
    return [path for pattern in patterns for path in sorted(CORPUS.glob(pattern))]


def stem(path: Path) -> str:
    name = path.name
    for suffix in (".gz", ".csv", ".ir", ".onnx", ".1048576"):
        name = name.removesuffix(suffix)
    return name


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints each row as it comes."""
    print(f"\n{title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
