"""The pool's memory and driver calls, beside plain best fit and models of PyTorch's allocators."""

import bisect
import csv
import gzip
import statistics
from pathlib import Path

from harness import BENCHES, CORPUS, Run, binary, measure, stem, table

ALIGNMENT = 512
TIGHT = 1.02


def plain_best_fit(path: Path) -> int:
    """The greatest extent, in one range that grows at its top."""
    with gzip.open(path, "rt") as file:
        rows = [(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in csv.DictReader(file)]
    real = [
        (index, lower, upper) for index, (lower, upper, size) in enumerate(rows) if size and lower < upper
    ]
    events = sorted(event for index, lower, upper in real for event in [(lower, 1, index), (upper, 0, index)])
    holes: list[tuple[int, int]] = []
    blocks: dict[int, tuple[int, int]] = {}
    top = peak = 0
    for _, allocates, index in events:
        if allocates:
            size = -(-rows[index][2] // ALIGNMENT) * ALIGNMENT
            fitting = [(end - start, at) for at, (start, end) in enumerate(holes) if end - start >= size]
            if fitting:
                at = min(fitting)[1]
                start, end = holes[at]
                holes[at : at + 1] = [(start + size, end)] if start + size < end else []
            else:
                start, top = top, top + size
            blocks[index], peak = (start, start + size), max(peak, top)
            continue
        start, end = blocks.pop(index)
        at = bisect.bisect(holes, (start, end))
        if at < len(holes) and holes[at][0] == end:
            end = holes.pop(at)[1]
        if at and holes[at - 1][1] == start:
            at -= 1
            start = holes.pop(at)[0]
        if end == top:
            top = start
        else:
            holes.insert(at, (start, end))
    return peak


def replay(path: Path, *flags: object) -> Run:
    return measure([binary("npumem"), "replay", "--json", path, *flags])


def figures(path: Path) -> tuple[list[float], list[str]]:
    """Each allocator's reserved over live bytes, and the cells of the table of driver calls."""
    paged = replay(path).result
    live = paged["peak_live_bytes"]
    expandable = paged["torch_npu_expandable_model"]
    peaks = [
        paged["peak_reserved_bytes"],
        expandable["peak_reserved_bytes"],
        replay(path, "--no-virtual-memory").result["peak_reserved_bytes"],
        plain_best_fit(path),
        paged["torch_npu_model"]["peak_reserved_bytes"],
        paged["pytorch_model"]["peak_reserved_bytes"],
    ]
    tight = replay(path, "--capacity", int(TIGHT * live)).result
    calls = [
        f"{run['driver_calls']:,}" if run["fits"] else "fails"
        for run in (paged, expandable, tight, tight["torch_npu_expandable_model"])
    ]
    return [peak / live for peak in peaks], calls


def main() -> None:
    paths = sorted(((CORPUS / "models/traces") if CORPUS else (BENCHES / "workloads")).glob("*.csv.gz"))
    results = {stem(path): figures(path) for path in paths}
    ratios = {name: each for name, (each, _) in results.items()}
    ratios["geometric mean"] = [statistics.geometric_mean(it) for it in zip(*ratios.values(), strict=True)]
    table(
        "Peak reserved over peak live bytes",
        ["Trace", "Pool, pages", "Expandable", "Pool, arena", "Plain best fit", "torch_npu", "PyTorch"],
        [[name, *(f"{ratio:.3f}" for ratio in each)] for name, each in ratios.items()],
    )
    table(
        "Driver calls",
        ["Trace", "Pool", "Expandable", f"Pool, limit {TIGHT}", f"Expandable, limit {TIGHT}"],
        [[name, *calls] for name, (_, calls) in results.items()],
    )


if __name__ == "__main__":
    main()
