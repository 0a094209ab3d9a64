"""Dump statistics and layout conversion beside NumPy, the memory of a scan, and the cost of an unselected step."""

import importlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import binary, measure, table

# BLAS reads this when it is loaded.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
np = importlib.import_module("numpy")

REPEATS = 7
VALUES = 32 << 20
SCAN_KERNELS, SCAN_TENSOR_BYTES = 8, 256 << 20
KERNELS = 1000
MSPROBE_ENTRIES = 200_000

# What a user would write in place of `scan`.
PYTHON_SCAN = """
import json, sys
with open(sys.argv[1]) as file:
    data = json.load(file)["data"]
bad = (name for name, entry in data.items() if any(it["Max"] != it["Max"] for it in entry["output"]))
print(json.dumps({"first": {"kernel": next(bad)}}))
"""

# The format, the host's shape, the device's, and the device's axes in the host's order.
LAYOUTS = [
    ("NC1HWC0", (32, 256, 56, 56), (32, 16, 56, 56, 16), (0, 1, 4, 2, 3)),
    ("NDC1HWC0", (4, 64, 16, 56, 56), (4, 16, 4, 56, 56, 16), (0, 2, 5, 1, 3, 4)),
    ("FRACTAL_Z", (1024, 1024, 3, 3), (64, 3, 3, 64, 16, 16), (3, 4, 0, 5, 1, 2)),
    ("FRACTAL_NZ", (4096, 4096), (256, 256, 16, 16), (1, 2, 0, 3)),
    ("NHWC", (32, 256, 56, 56), (32, 56, 56, 256), (0, 3, 1, 2)),
    ("HWCN", (1024, 1024, 3, 3), (3, 3, 1024, 1024), (3, 2, 0, 1)),
]


def least_seconds(work: Callable[[], object], repeats: int = REPEATS) -> float:
    def once() -> float:
        started = time.thread_time()
        work()
        return time.thread_time() - started

    return min(once() for _ in range(repeats))


def timings(*arguments: object) -> dict[str, Any]:
    return measure([binary("dump_timings"), *arguments]).result or sys.exit(f"failed: {arguments}")


def counts(values: Any) -> list[int]:
    tests = (values < 0, values > 0, np.isnan(values), values == -np.inf, values == np.inf)
    return [np.count_nonzero(test) for test in tests]


def same_figures(values: Any) -> list[float]:
    """Sums in double precision, as MindSpore and npumem do."""
    l2_norm = np.sqrt(np.einsum("i,i", values, values, dtype=np.float64))
    return [values.max(), values.min(), values.mean(dtype=np.float64), l2_norm, *counts(values)]


def rough_figures(values: Any) -> list[float]:
    """NumPy's quicker way: float16 is widened once, and sums are in single precision."""
    values = values.astype(np.float32, copy=False)
    return [values.max(), values.min(), values.mean(), np.linalg.norm(values), *counts(values)]


def statistics_row(file: Path, dtype: str) -> list[object]:
    values = np.random.default_rng(0).standard_normal(VALUES, dtype=np.float32).astype(dtype)
    values.tofile(file)
    ours = timings("statistics", dtype, file)
    np.testing.assert_allclose(ours["figures"], same_figures(values), rtol=1e-6)
    same, rough = (
        least_seconds(lambda: same_figures(values), 3),
        least_seconds(lambda: rough_figures(values), 3),
    )
    seconds = ours["seconds"]
    # The quicker of two plain reads stands for what one core can draw from memory.
    # NumPy's own arrays lie in huge pages, which are read faster, and our input does not.
    words = np.frombuffer(file.read_bytes(), np.uint32)
    read = min(ours["read_seconds"], least_seconds(words.max))
    speeds = [f"{values.nbytes / seconds / 1e9:.1f} GB/s", f"{read / seconds:.0%}"]
    return [dtype, *speeds, f"{same / seconds:.1f}x", f"{rough / seconds:.1f}x"]


def layout_row(file: Path, dtype: str, name: str, *shapes: tuple[int, ...]) -> list[object]:
    host_shape, device_shape, axes = shapes
    bits = f"uint{8 * np.dtype(dtype).itemsize}"
    device = np.random.default_rng(0).integers(1 << 14, size=device_shape, dtype=bits).view(dtype)
    device.tofile(file)
    dims = ("x".join(map(str, shape)) for shape in (host_shape, device_shape))
    seconds = timings("layout", dtype, name, *dims, file)["seconds"]
    transposed = device.transpose(axes)
    host = transposed.copy()
    if host.tobytes() != file.read_bytes():
        sys.exit(f"npumem and NumPy convert {name} differently")
    theirs = least_seconds(lambda: np.copyto(host, transposed))
    return [name, dtype, host_shape, f"{host.nbytes / seconds / 1e9:.1f} GB/s", f"{theirs / seconds:.2f}x"]


def scan_row(folder: Path) -> list[object]:
    """Each name is a link to one clean file, except the last, so the folder takes little disk."""
    clean, step = folder / "clean.npy", folder / "dump/rank_0/Net/0/0"
    step.mkdir(parents=True)
    block = np.random.default_rng(0).standard_normal(1 << 18, dtype=np.float32).tobytes()

    def write(path: Path, last: float) -> None:
        with path.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (SCAN_TENSOR_BYTES // 4,)}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(block for _ in range(SCAN_TENSOR_BYTES // len(block)))
            file.seek(-4, os.SEEK_END)
            file.write(np.float32(last).tobytes())

    paths = [
        step / f"Add.Add-op{kernel}.{kernel}.0.{10**15 + kernel}.{io}.0.DefaultFormat.Float32.npy"
        for kernel in range(SCAN_KERNELS)
        for io in ("input", "output")
    ]
    write(clean, 0)
    write(paths[-1], np.nan)
    for path in paths[:-1]:
        path.hardlink_to(clean)
    run = measure([binary("npumem"), "dump", "scan", "--json", folder / "dump"])
    if run.result["first"]["kernel"] != f"Add-op{SCAN_KERNELS - 1}":
        sys.exit(f"the scan missed the NaN: {run.result}")
    gigabytes = len(paths) * SCAN_TENSOR_BYTES / 1e9
    return [
        f"{gigabytes:.1f} GB",
        f"{run.megabytes:.0f} MB",
        f"{run.cpu_seconds:.2f} s",
        f"{run.wall_seconds:.2f} s",
    ]


def write_msprobe(file: Path) -> None:
    """One entry at a time, so that this process stays small."""
    rng = np.random.default_rng(0)

    def tensor(factor: float = 1) -> dict[str, object]:
        figures = dict(zip(("Max", "Min", "Mean", "Norm"), rng.random(4) * factor, strict=True))
        return {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [8, 512, 768], **figures}

    with file.open("w") as out:
        out.write('{"task": "statistics", "level": "L1", "data": {')
        for index in range(MSPROBE_ENTRIES):
            is_last = index == MSPROBE_ENTRIES - 1
            entry = {"input_args": [tensor(), tensor()], "output": [tensor(np.nan if is_last else 1)]}
            out.write(f'"Torch.add.{index}.forward": {json.dumps(entry, indent=1)}')
            out.write("}}" if is_last else ",")


def msprobe_row(file: Path) -> list[object]:
    write_msprobe(file)
    ours = measure([binary("npumem"), "dump", "scan", "--json", file])
    theirs = measure([sys.executable, "-c", PYTHON_SCAN, file])
    if ours.result["first"]["kernel"] != theirs.result["first"]["kernel"]:
        sys.exit(f"npumem and Python find different kernels: {ours.result}")
    costs = [f"{run.cpu_seconds:.2f} s, {run.megabytes:.0f} MB" for run in (ours, theirs)]
    return [f"{file.stat().st_size / 1e6:.0f} MB", *costs]


def main() -> None:
    # First, because a child's peak memory starts from what this process has held.
    with tempfile.TemporaryDirectory() as folder:
        title = "scan of a folder in the page cache, with a NaN in its last element"
        table(title, ["Folder", "Peak memory, at most", "CPU", "Wall"], [scan_row(Path(folder))])
        title = f"scan of msprobe's dump.json with {MSPROBE_ENTRIES:,} entries, and a NaN in the last"
        table(title, ["File", "npumem", "Python's json"], [msprobe_row(Path(folder) / "dump.json")])
    with tempfile.TemporaryDirectory() as folder:
        file, dtypes = Path(folder) / "values", ("float32", "float16")
        table(
            f"Statistics of {VALUES:,} values on one thread, by CPU time",
            ["Type", "npumem", "Of a plain read", "Beside NumPy", "Beside NumPy with float32 sums"],
            (statistics_row(file, dtype) for dtype in dtypes),
        )
        table(
            "Conversion to host layout on one thread, by CPU time",
            ["Format", "Type", "Host shape", "npumem", "Beside NumPy's transpose"],
            (layout_row(file, dtype, *layout) for layout in LAYOUTS for dtype in dtypes),
        )
    seconds = timings("unselected", KERNELS)
    table(
        f"A step of {KERNELS:,} empty kernels on the mock, for each kernel",
        ["No dump", "Unselected, host route", "Unselected, device route"],
        [[f"{seconds[route] / KERNELS * 1e9:.1f} ns" for route in ("none", "host", "device")]],
    )


if __name__ == "__main__":
    main()
