"""Extra time of `plan --recompute` with and without a link, beside its peers, and how the search grows. Needs NPUMEM_CORPUS."""

import gzip
import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Run, binary, corpus_files, measure, plan, table

SHARES = ["75%", "50%", "35%", "25%"]
USUAL_LINK = 25_000_000_000
ATTENTION = "_scaled_dot_product_flash_attention"

Json = dict[str, Any]


def within(graph: Path, live_bytes: int, *more: object) -> Run:
    weights = plan(graph, "--profile", "exact", "--effort", 0).result["weight_bytes"]
    flags = ["--profile", "exact", "--recompute", "--capacity", weights + live_bytes, *more]
    return measure([binary("npumem"), "plan", "--json", graph, *flags], limit_seconds=900)


def cells(run: Run) -> list[str]:
    found = run.result
    if not found["fits"]:
        return [found["verdict"], "", "", f"{run.cpu_seconds:.1f}"]
    addresses = 100 * (found["peak_bytes"] / found["max_load"]["bytes"] - 1)
    times = [f"{found[key]:.2f}%" for key in ("extra_percent", "extra_percent_bound")]
    return [*times, f"{addresses:.2f}%", f"{run.cpu_seconds:.1f}"]


def against_annealing(folder: Path, baselines: Json, ratios: list[float]) -> Iterator[list[str]]:
    for name, baseline in sorted(baselines.items()):
        points = {point["method"]: point for point in baseline["points"]}
        for share in SHARES:
            peer = points.get(f"anneal@{share}", {})
            if peer.get("fits"):
                run = within(folder / f"{name}.json.gz", peer["budget_bytes"])
                ours = run.result["extra_percent"] if run.result["fits"] else math.inf
                ratios.append(ours / peer["extra_percent"])
                yield [name, share, f"{peer['extra_percent']:.2f}%", *cells(run)]


def against_pytorch(folder: Path, baselines: Json) -> Iterator[list[str]]:
    for name, baseline in sorted(baselines.items()):
        for peer in baseline["points"]:
            is_peer = peer["method"] == "checkpoint_per_layer" or peer["method"].startswith("min_cut")
            if is_peer and peer["extra_percent"] > 0:
                run = within(folder / f"{name}.json.gz", peer["peak_bytes"])
                share = f"{peer['peak_bytes'] / baseline['no_recompute_peak']:.1%}"
                yield [name, peer["method"], share, f"{peer['extra_percent']:.3f}%", *cells(run)]


def with_link(folder: Path, ratios: list[float]) -> Iterator[list[str]]:
    for peer in json.loads((folder / "offload.json").read_text()):
        graph = folder / f"{peer['graph']}.json.gz"
        weights = plan(graph, "--profile", "exact", "--effort", 0).result["weight_bytes"]
        budget = peer["budget_bytes"] - (weights if peer["counts_weights"] else 0)
        run = within(graph, budget, "--link", peer["link"])
        ours = run.result["extra_percent"] if run.result["fits"] else math.inf
        ratios.append((100 + ours) / (100 + peer["extra_percent"]))
        alone = "" if peer["link"] != USUAL_LINK else cells(within(graph, budget))[0]
        case = [peer["graph"], f"{(weights + budget) / 1e9:.1f}", f"{peer['link'] / 1e9:.0f}"]
        yield [*case, alone, f"{peer['extra_percent']:.2f}%", *cells(run)]


def middle_layer(kernels: list[Json], op: str) -> range:
    """The kernels between the middle two of this operator."""
    marks = [at for at, kernel in enumerate(kernels) if kernel["op"] == op]
    return range(marks[len(marks) // 2 - 1], marks[len(marks) // 2])


def deepened(graph: Json, more: int) -> Json:
    """The Llama graph with `more` copies of one layer, forwards and backwards, which share its weights."""
    kernels = graph["kernels"]
    forward = middle_layer(kernels, ATTENTION)
    backward = middle_layer(kernels, f"{ATTENTION}_backward")
    # What the layer and its neighbours make: how many layers up, and the layer's own tensor in that place.
    places: dict[str, tuple[int, str]] = {}
    for block, upwards in ((forward, len(forward)), (backward, -len(backward))):
        for at in block:
            for up in (-1, 0, 1):
                for theirs, own in zip(
                    kernels[at + up * upwards]["outputs"], kernels[at]["outputs"], strict=True
                ):
                    places[theirs] = (up, own)

    def seen_from(copy: int, name: str) -> str:
        up, own = places.get(name, (more + 1, name))
        return f"{own}@{copy + up}" if 0 <= copy + up <= more else name

    def side(at: int) -> int:
        return more if forward.stop <= at < backward.start else 0

    def outside(at: int, name: str) -> str:
        return seen_from(side(at), name) if places.get(name, (1,))[0] == 0 else name

    tensors = {t["name"]: t for t in graph["tensors"]}
    declared = {name: t for name, t in tensors.items() if t.get("role") in ("weight", "input")}
    runs: list[tuple[int, int | None]] = [(at, None) for at in range(forward.start)]
    runs += [(at, copy) for copy in range(more + 1) for at in forward]
    runs += [(at, None) for at in range(forward.stop, backward.start)]
    runs += [(at, copy) for copy in range(more, -1, -1) for at in backward]
    runs += [(at, None) for at in range(backward.stop, len(kernels))]
    made = []
    for at, copy in runs:
        kernel = kernels[at]
        operands = kernel["inputs"] + kernel["outputs"]
        new = {name: outside(at, name) if copy is None else seen_from(copy, name) for name in operands}
        for name in operands:
            base = {"view_of": new.get(tensors[name]["view_of"])} if "view_of" in tensors[name] else {}
            declared.setdefault(new[name], tensors[name] | {"name": new[name]} | base)
        lists = {key: [new[name] for name in kernel[key]] for key in ("inputs", "outputs")}
        made.append(kernel | lists | {"name": f"{kernel['name']}@{copy}"})
    return {"version": 1, "tensors": list(declared.values()), "kernels": made}


def growth(folder: Path) -> Iterator[list[str]]:
    llama = json.loads(gzip.decompress((folder / "llama7b.json.gz").read_bytes()))
    with tempfile.TemporaryDirectory() as scratch:
        for layers in (32, 320):
            graph = deepened(llama, layers - 32)
            path = Path(scratch) / "deep.json"
            path.write_text(json.dumps(graph))
            plain = plan(path, "--profile", "exact", "--effort", 0).result["max_load"]["bytes"]
            run = within(path, plain // 4)
            yield [str(layers), f"{len(graph['kernels']):,}", *cells(run), f"{run.megabytes:.0f}"]


def main() -> None:
    ours = ["Ours", "Bound", "Addresses over live", "CPU s"]
    for path in corpus_files("training/baselines.json"):
        baselines = json.loads(path.read_text())
        ratios: list[float] = []
        rows = against_annealing(path.parent, baselines, ratios)
        table("At shares of the plain peak", ["Graph", "Budget", "Annealing", *ours], rows)
        mean = math.prod(ratios) ** (1 / len(ratios))
        print(f"\nOurs over annealing: geometric mean {mean:.3f}, worst {max(ratios):.3f}")
        table("Llama at 25%, deepened", ["Layers", "Kernels", *ours, "MB"], growth(path.parent))
        rows = against_pytorch(path.parent, baselines)
        table("At each peer's peak", ["Graph", "Peer", "Budget", "Peer's time", *ours], rows)
        ratios = []
        headings = ["Graph", "Capacity, GB", "Link, GB/s", "Without link", "Linear programme", *ours]
        table("With a link", headings, with_link(path.parent, ratios))
        print(f"\nOur step's time over the linear programme's: worst {max(ratios):.4f}")


if __name__ == "__main__":
    main()
