"""Kernel graphs beside the plans that SOMAS made for them."""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import BENCHES, corpus_files, excess, plan, stem, table


def somas_row(path: Path) -> list[object]:
    own, reordered = plan(path), plan(path, "--single-stream", "--reorder")
    bound = own.result["lower_bound_bytes"]
    given = reordered.result["given_order_peak_bytes"]
    somas = excess(own.result["somas_peak_bytes"], bound)
    return [stem(path), f"{bound:,}", somas, own.cell(bound), f"{given:,}", f"{reordered.peak:,}"]


def generated_row(folder: Path, kernels: int) -> list[object]:
    path = folder / "graph.json"
    subprocess.run(
        [sys.executable, BENCHES / "figures/training_graph.py", path, str(kernels), "8"], check=True
    )
    run = plan(path)
    return [f"{kernels:,}", f"{run.result['buffers']:,}", run.cell(run.result["lower_bound_bytes"])]


def main() -> None:
    headings = ["Graph", "Bound", "SOMAS", "npumem", "One stream", "One stream, reordered"]
    table("SOMAS dumps", headings, map(somas_row, corpus_files("models/somas/*.ir.gz")))
    with tempfile.TemporaryDirectory() as folder:
        rows = (generated_row(Path(folder), kernels) for kernels in (10_000, 100_000))
        table(
            "Generated training graph on 8 streams, planned and verified",
            ["Kernels", "Buffers", "npumem"],
            rows,
        )


if __name__ == "__main__":
    main()
