"""Replays traces through the real torch_npu on the stand-in for CANN: its own allocator, and ours."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import BENCHES, CORPUS, stem, table

Figures = dict[str, Any]


def replay(mode: str, folder: str, paths: list[Path], configuration: str = "") -> list[Figures]:
    importable = [
        os.environ.get("PYTHONPATH"),
        os.environ.get("NPUMEM_TORCH_NPU"),
        str(BENCHES.parent / "crates/cann-standin/python"),
    ]
    variables = {
        "PYTHONPATH": os.pathsep.join(filter(None, importable)),
        "LD_LIBRARY_PATH": f"{folder}/lib64",
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
        "PYTORCH_NPU_ALLOC_CONF": configuration,
    }
    worker = Path(__file__).with_name("torch_npu_worker.py")
    command = [sys.executable, str(worker), mode, folder, *map(str, paths)]
    ran = subprocess.run(
        command, env={**os.environ, **variables}, capture_output=True, text=True, check=False
    )
    if ran.returncode != 0:
        sys.exit(ran.stderr)
    return [json.loads(line) for line in ran.stdout.splitlines() if line.startswith("{")]


def main() -> None:
    paths = sorted(((CORPUS / "models/traces") if CORPUS else (BENCHES / "workloads")).glob("*.csv.gz"))
    with tempfile.TemporaryDirectory() as folder:
        install = ["cargo", "run", "--quiet", "--package=cann-standin", "--example=install_for_torch_npu"]
        subprocess.run([*install, folder], cwd=BENCHES, check=True)
        results = {
            "torch_npu": replay("default", folder, paths, "expandable_segments:False"),
            "Expandable": replay("default", folder, paths, "expandable_segments:True"),
            "Pool": replay("record", folder, paths),
            "Guided": replay("guide", folder, paths),
        }

    def show(title: str, figure: Callable[[Figures], float], form: str) -> None:
        columns = [[figure(each) for each in column] for column in results.values()]
        rows = {stem(path): row for path, *row in zip(paths, *columns, strict=True)}
        rows["geometric mean"] = [statistics.geometric_mean(column) for column in columns]
        cells = [[name, *(format(value, form) for value in row)] for name, row in rows.items()]
        table(title, ["Trace", *results], cells)

    show("Peak reserved over peak live bytes", lambda each: each["reserved"] / each["live"], ".3f")
    show("Driver calls for memory", lambda each: each["calls"], ",.0f")
    show("CPU microseconds for `torch.empty` and `del`", lambda each: each["microseconds"], ".1f")


if __name__ == "__main__":
    main()
