"""The pool's peak reserved over peak live bytes, beside plain best fit and a model of PyTorch's policy."""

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


def ratios(path: Path) -> tuple[list[float], bool]:
    result = replay(path, "--no-virtual-memory").result
    live = result["peak_live_bytes"]
    peaks = [
        result["peak_reserved_bytes"],
        plain_best_fit(path),
        result["pytorch_model"]["peak_reserved_bytes"],
    ]
    return [peak / live for peak in peaks], replay(path, "--capacity", int(TIGHT * live)).result["fits"]


def main() -> None:
    paths = sorted(((CORPUS / "models/traces") if CORPUS else (BENCHES / "workloads")).glob("*.csv.gz"))
    results = [ratios(path) for path in paths]
    rows = [
        [stem(path), *(f"{ratio:.3f}" for ratio in each), "yes" if fits else "no"]
        for path, (each, fits) in zip(paths, results, strict=True)
    ]
    means = map(statistics.geometric_mean, zip(*(each for each, _ in results), strict=True))
    headings = ["Trace", "Pool", "Plain best fit", "PyTorch (a model)", f"With pages, fits in {TIGHT}"]
    table("Without virtual memory", headings, [*rows, ["geometric mean", *(f"{it:.3f}" for it in means), ""]])


if __name__ == "__main__":
    main()
