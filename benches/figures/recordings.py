"""A snapshot of a million events, answered by npumem and only loaded by Python's pickle."""

import pickle
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import binary, measure, table

EVENTS = 1_000_000
LAYERS = 40
OPERATORS = 25
STACK_DEPTH = 40


def write(path: Path) -> None:
    """Training steps. As in a real snapshot, frames are shared and each entry has a list of its own."""
    rng = random.Random(1)
    frames = [
        {"filename": f"/job/net/part{line % 20}.py", "line": line, "name": "forward"} for line in range(600)
    ]
    stacks = [rng.sample(frames, STACK_DEPTH) for _ in range(OPERATORS)]
    sizes = [rng.choice([512, 1 << 16, 1 << 20, 1 << 23]) * rng.randint(1, 4) for _ in range(OPERATORS)]
    entries: list[dict[str, Any]] = []

    def add(actions: list[str], slot: int) -> None:
        for action in actions:
            kind = slot % OPERATORS
            entry = {"action": action, "addr": (slot + 1) << 26, "size": sizes[kind], "stream": 0}
            entries.append({**entry, "time_us": (1 << 50) + len(entries), "frames": list(stacks[kind])})

    saved = range(LAYERS * OPERATORS)
    while len(entries) < EVENTS:
        for slot in saved:
            add(["alloc"], slot)
        for slot in reversed(saved):
            add(["alloc"], len(saved) + slot)
            add(["free_requested", "free_completed"], slot)
            add(["free_requested", "free_completed"], len(saved) + slot)
    path.write_bytes(pickle.dumps({"segments": [], "device_traces": [entries]}, protocol=4))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "snapshot.pickle"
        # In a process of its own, as a child starts with its parent's peak memory.
        script = "import recordings, pathlib, sys; recordings.write(pathlib.Path(sys.argv[1]))"
        subprocess.run([sys.executable, "-B", "-c", script, path], check=True, cwd=Path(__file__).parent)
        commands: dict[str, list[object]] = {
            "`replay`": [binary("npumem"), "replay", "--json", path],
            "`plan`": [binary("npumem"), "plan", "--json", path],
            "`pickle.load` alone": [
                sys.executable,
                "-c",
                "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))",
                path,
            ],
        }
        runs = {name: measure(command) for name, command in commands.items()}
        rows = ([name, f"{run.cpu_seconds:.1f} s", f"{run.megabytes:.0f} MB"] for name, run in runs.items())
        table(f"A snapshot of {path.stat().st_size / 1e6:.0f} MB", ["Command", "CPU time", "Memory"], rows)


if __name__ == "__main__":
    main()
