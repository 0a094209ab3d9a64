"""Plain lifetimes beside largest-first greedy and omnimalloc. Cells: excess over the max load (CPU time, memory)."""

import gzip
import importlib.util
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import decode_traces
from harness import BENCHES, CORPUS, Run, binary, corpus_files, excess, measure, plan, stem, table

CAPACITY = 1_048_576
TIME_LIMIT = 10
DECODE_SEEDS = range(7000, 7006)
SHORT_DECODE_SEEDS = range(8000, 8030)
# Beyond these sizes a peer needs many gigabytes or minutes.
MAX_SUPERMALLOC_BUFFERS = 20_000
MAX_GREEDY_BUFFERS = 200_000
HAS_OMNIMALLOC = importlib.util.find_spec("omnimalloc") is not None


def rewrite(source: Path, folder: Path, shuffle: bool = False, reverse: bool = False) -> Path:
    """An uncompressed copy, so that every planner reads the same bytes."""
    data = source.read_bytes()
    header, *rows = (gzip.decompress(data) if source.suffix == ".gz" else data).decode().splitlines()
    if reverse:
        cells = [row.split(",") for row in rows]
        end = max(int(upper) for _, _, upper, _ in cells)
        rows = [f"{name},{end - int(upper)},{end - int(lower)},{size}" for name, lower, upper, size in cells]
    if shuffle:
        random.Random(1).shuffle(rows)
    copy = folder / f"{stem(source)}.csv"
    copy.write_text("\n".join([header, *rows, ""]))
    return copy


def random_million(folder: Path) -> Path:
    """The distribution of omnimalloc's RandomSource."""
    rng = random.Random(42)
    path = folder / "random_1m.csv"
    with path.open("w") as out:
        out.write("id,lower,upper,size\n")
        for name in range(1_000_000):
            lower = rng.randint(0, 5_000_000)
            out.write(f"{name},{lower},{lower + rng.randint(1, 500)},{rng.randint(1024, 1 << 20)}\n")
    return path


def omnimalloc(path: Path, *arguments: object) -> Run | None:
    command = [sys.executable, BENCHES / "peers/run_omnimalloc.py", path, *arguments]
    return measure(command, limit_seconds=90) if HAS_OMNIMALLOC else None


def compare(path: Path, with_time_limit: bool) -> list[object]:
    ours = plan(path)
    bound, buffers = ours.result["max_load"]["bytes"], ours.result["buffers"]
    greedy = measure([binary("greedy"), path]) if buffers <= MAX_GREEDY_BUFFERS else None
    runs = [ours, greedy, omnimalloc(path, "omni")]
    if with_time_limit:
        is_small = buffers <= MAX_SUPERMALLOC_BUFFERS
        runs += [
            plan(path, "--time-limit", TIME_LIMIT),
            omnimalloc(path, "supermalloc", TIME_LIMIT) if is_small else None,
        ]
    return [stem(path), f"{buffers:,}", *(run.cell(bound) if run else "not run" for run in runs)]


def beside_proved_bound(path: Path) -> list[object]:
    ours, greedy = plan(path), measure([binary("greedy"), path])
    load, bound = ours.result["max_load"]["bytes"], ours.result["lower_bound_bytes"]
    return [stem(path), excess(bound, load), ours.cell(bound), greedy.cell(bound)]


def fits(files: list[Path], folder: Path) -> Iterator[list[object]]:
    for name, shuffle, reverse in [
        ("as given", False, False),
        ("shuffled", True, False),
        ("reversed", True, True),
    ]:
        runs = [plan(rewrite(path, folder, shuffle, reverse), "--capacity", CAPACITY) for path in files]
        fitted = sum(run.result["fits"] for run in runs)
        yield [name, f"{fitted} of {len(runs)}", f"{sum(run.cpu_seconds for run in runs):.2f} s"]


def main() -> None:
    if not HAS_OMNIMALLOC:
        print("Left out: omnimalloc; install benches/requirements.txt")
    quick = ["Instance", "Buffers", "npumem", "Greedy", "omni"]
    timed = [*quick, f"npumem, {TIME_LIMIT} s", f"supermalloc, {TIME_LIMIT} s"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        hard = corpus_files("packing/challenging/*.csv")
        real = corpus_files("packing/somas/*", "packing/iopddl/*")
        traces = sorted(((CORPUS / "models/traces") if CORPUS else (BENCHES / "workloads")).glob("*.csv.gz"))
        tilings = corpus_files("packing/tiling/*")
        table(f"`challenging`, fit {CAPACITY:,}", ["Rows", "Fit", "CPU time in all"], fits(hard, folder))
        table("`challenging`, minimise", timed, (compare(rewrite(path, folder), True) for path in hard))
        table("Real models", timed, (compare(rewrite(path, folder), True) for path in real))
        table("Traces", quick, (compare(rewrite(path, folder), False) for path in traces))
        decoding = (compare(decode_traces.write(seed, folder), False) for seed in DECODE_SEEDS)
        table("Generated decoding", quick, decoding)
        table(
            "Generated decoding with short prompts, over the proved bound",
            ["Instance", "That bound over the max load", "npumem", "Greedy"],
            (beside_proved_bound(decode_traces.write(seed, folder, True)) for seed in SHORT_DECODE_SEEDS),
        )
        table(
            "Tilings, shuffled",
            quick,
            (compare(rewrite(path, folder, shuffle=True), False) for path in tilings),
        )
        table("Random", quick, [compare(random_million(folder), False)])


if __name__ == "__main__":
    main()
