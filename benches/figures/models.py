"""ONNX models, with exact sizes and donated inputs, beside figures recorded for ExecuTorch and onnxruntime."""

import json
from pathlib import Path

from harness import corpus_files, excess, plan, stem, table


def row(path: Path) -> list[object]:
    baselines = path.parent.parent / "baselines"
    runtime = json.loads((baselines / "onnxruntime.json").read_text())[stem(path)]
    executorch = json.loads((baselines / "executorch_greedy.json").read_text())[stem(path)]
    dims = [f"--dim={name}={value}" for name, value in runtime["dims"].items()]
    flags = [path, *dims, "--profile=exact", "--donate-inputs"]
    literal = plan(*flags, "--literal")
    return [
        stem(path),
        excess(literal.peak, literal.result["lower_bound_bytes"]),
        excess(executorch["peak"], executorch["aligned_max_load"]),
        f"{literal.peak:,}",
        f"{plan(*flags, '--no-concat-parts', '--no-slice-views').peak:,}",
        f"{plan(*flags).peak:,}",
        f"{plan(*flags, '--reorder').peak:,}",
        f"{runtime['optimisations_on']['planned_peak']:,}",
        f"{plan(path, *dims).wall_seconds:.2f} s",
    ]


def main() -> None:
    headings = [
        "Model",
        "Over bound",
        "ExecuTorch",
        "As written",
        "Views, in-place, folding",
        "Parts, slices",
    ]
    headings += ["Reordered", "onnxruntime", "Wall time, defaults"]
    table("ONNX models", headings, map(row, corpus_files("models/onnx/*.onnx")))


if __name__ == "__main__":
    main()
