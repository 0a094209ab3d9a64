"""Each command at one and ten times the usual size, and on inputs that are made to exhaust it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BENCHES, Run, binary, excess, measure, table

# The command, the kind of input, its usual size and the unit of that.
JOBS = [
    ("plan", "lifetimes", 100_000, "buffers"),
    ("plan", "graph", 10_000, "kernels"),
    ("plan", "model", 10_000, "ONNX nodes"),
    ("import --output {folder}/graph.json", "model", 10_000, "ONNX nodes"),
    ("replay", "lifetimes", 100_000, "buffers"),
    ("replay --no-virtual-memory", "lifetimes", 100_000, "buffers"),
    ("run --device mock --coverage sampled", "graph", 2_000, "kernels"),
    ("dump scan", "dump_folder", 5_000, "files"),
]

EXHAUSTING = [
    ("gzip that expands to 50 GB", "expanding_gzip", 50),
    ("Graph JSON nested 100,000 deep", "nested_json", 100_000),
    ("ONNX constant that folds to 1,000 GB", "huge_constant", 1000),
]


def run(command: str, kind: str, size: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "input"
        # In a process of its own, because a child's peak memory starts from its parent's.
        writer = [sys.executable, str(BENCHES / "figures/scaling_inputs.py"), kind, str(path), str(size)]
        subprocess.run(writer, check=True)
        words = [word.format(folder=folder) for word in command.split()]
        return measure([binary("npumem"), *words, path, "--json"])


def cost(measured: Run) -> str:
    return f"{measured.cpu_seconds:.2f} s, {measured.megabytes:.0f} MB"


def growth_row(command: str, kind: str, size: int, unit: str) -> list[object]:
    usual, tenfold = run(command, kind, size), run(command, kind, 10 * size)
    if not (usual.result and tenfold.result):
        sys.exit(f"npumem {command} failed on {kind}")
    growth = f"{tenfold.cpu_seconds / usual.cpu_seconds:.1f}x, {tenfold.megabytes / usual.megabytes:.1f}x"
    return [f"`{command.split(' --output')[0]}`", f"{size:,} {unit}", cost(usual), cost(tenfold), growth]


def exhausting_row(title: str, kind: str, size: int) -> list[object]:
    measured = run("plan", kind, size)
    return [title, "planned" if measured.result else "refused", cost(measured)]


def time_limit_row(kind: str, size: int, unit: str, seconds: int) -> list[object]:
    measured = run(f"plan --time-limit {seconds}", kind, size)
    gap = excess(measured.peak, measured.result["lower_bound_bytes"])
    return [f"{size:,} {unit}", f"{seconds} s", f"{measured.wall_seconds:.2f} s", gap]


def main() -> None:
    headings = ["Command", "Usual size", "Usual", "Ten times", "Growth"]
    table("CPU time and peak memory", headings, (growth_row(*job) for job in JOBS))
    large = [
        ("lifetimes", 100_000, "buffers"),
        ("lifetimes", 1_000_000, "buffers"),
        ("graph", 100_000, "kernels"),
    ]
    rows = (time_limit_row(*job, seconds) for job in large for seconds in (1, 3))
    table("Time limits", ["Input", "Limit", "Wall time", "Over the bound"], rows)
    table("Past the limits", ["Input", "Outcome", "Cost"], (exhausting_row(*job) for job in EXHAUSTING))


if __name__ == "__main__":
    main()
