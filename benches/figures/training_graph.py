"""Writes a training-like graph as JSON. Usage: training_graph.py FILE KERNELS STREAMS

Each layer forks into branches on the compute streams and joins them; the backward pass reads what the forward
pass kept; gradients are reduced in buckets by collectives on a stream of their own, and applied in place.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

BRANCHES = 3
DEPTH = 3
KERNELS_PER_LAYER = BRANCHES * DEPTH * 4 + 2
BUCKET = 12


class Builder:
    def __init__(self, streams: int) -> None:
        self.rng = random.Random(1)
        self.streams = streams
        self.tensors: list[dict[str, Any]] = []
        self.kernels: list[dict[str, Any]] = []
        self.sizes: dict[str, int] = {}

    def tensor(self, size: int, **keys: object) -> str:
        name = f"t{len(self.tensors)}"
        self.tensors.append({"name": name, "bytes": size, **keys})
        self.sizes[name] = size
        return name

    def kernel(self, stream: int, inputs: list[str], outputs: list[str], **keys: object) -> str:
        workspaces = [self.rng.randint(1, 1 << 21)] if self.rng.random() < 0.15 else []
        record = {"name": f"k{len(self.kernels)}", "stream": stream, "inputs": inputs, "outputs": outputs}
        self.kernels.append({**record, "workspaces": workspaces, **keys})
        return outputs[0]

    def activation(self) -> str:
        return self.tensor(self.rng.choice([1, 1, 2, 3, 4, 8]) << self.rng.randint(15, 19))

    def apply_gradients(self, bucket: list[tuple[str, str, str]]) -> None:
        reduced = [self.tensor(self.sizes[gradient]) for _, gradient, _ in bucket]
        self.kernel(self.streams - 1, [gradient for _, gradient, _ in bucket], reduced, collective=True)
        for (weight, _, last_reader), gradient in zip(bucket, reduced, strict=True):
            updated = self.tensor(self.sizes[weight], overwrites=weight)
            self.kernel(self.streams - 1, [weight, gradient], [updated], after=[last_reader])


def build(kernels: int, streams: int) -> dict[str, Any]:
    graph = Builder(streams)
    trunk = graph.tensor(1 << 20, role="input")
    layers = []
    for _ in range(-(-kernels // KERNELS_PER_LAYER)):
        branches, ends = [], []
        for stream in graph.rng.sample(range(streams - 1), BRANCHES):
            value, saved = trunk, []
            for _ in range(DEPTH):
                weight = graph.tensor(1 << graph.rng.randint(12, 20), role="weight")
                saved.append((value, weight))
                value = graph.kernel(stream, [value, weight], [graph.activation()])
            branches.append((stream, saved))
            ends.append(value)
        trunk = graph.kernel(0, ends, [graph.activation()])
        layers.append(branches)

    bucket = []
    for branches in reversed(layers):
        ends = []
        for stream, saved in branches:
            gradient = trunk
            for value, weight in reversed(saved):
                weight_gradient = graph.kernel(stream, [gradient, value], [graph.tensor(graph.sizes[weight])])
                gradient = graph.kernel(stream, [gradient, weight], [graph.tensor(graph.sizes[value])])
                bucket.append((weight, weight_gradient, graph.kernels[-1]["name"]))
            ends.append(gradient)
        # The compute streams run at most one bucket ahead of the reductions.
        reduced = [kernel["name"] for kernel in graph.kernels[-40:] if kernel["stream"] == streams - 1][-1:]
        trunk = graph.kernel(0, ends, [graph.tensor(graph.sizes[ends[0]])], after=reduced)
        if len(bucket) >= BUCKET:
            graph.apply_gradients(bucket)
            bucket = []
    return {"version": 1, "tensors": graph.tensors, "kernels": graph.kernels}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(build(int(sys.argv[2]), int(sys.argv[3]))))
