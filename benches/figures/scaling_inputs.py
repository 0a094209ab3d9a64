"""Writes an input of a given size, or one past a limit. Usage: scaling_inputs.py KIND PATH SIZE"""

import gzip
import json
import random
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import training_graph
from onnx import TensorProto, helper, numpy_helper

WIDTH = 64


def lifetimes(path: Path, buffers: int) -> None:
    rng = random.Random(1)
    with path.open("w") as out:
        out.write("id,lower,upper,size\n")
        for name in range(buffers):
            out.write(f"{name},{name},{name + rng.randint(1, 200)},{rng.randint(1, 1 << 20)}\n")


def graph(path: Path, kernels: int) -> None:
    path.write_text(json.dumps(training_graph.build(kernels, streams=8)))


def save_model(path: Path, nodes: list[onnx.NodeProto], constants: dict[str, list[int]]) -> None:
    x, w = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [WIDTH, WIDTH]) for name in "xw")
    y = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
    initializers = [numpy_helper.from_array(np.array(values), name) for name, values in constants.items()]
    onnx.save(helper.make_model(helper.make_graph(nodes, "generated", [x, w], [y], initializers)), path)


def model(path: Path, nodes: int) -> None:
    """Residual blocks, with the shape arithmetic that exporters leave."""
    layers, x = [], "x"
    for layer in range(nodes // 5):
        product, shape, view, active, total = (f"{name}{layer}" for name in "psvat")
        layers += [
            helper.make_node("MatMul", [x, "w"], [product]),
            helper.make_node("Shape", [x], [shape]),
            helper.make_node("Reshape", [product, shape], [view]),
            helper.make_node("Relu", [view], [active]),
            helper.make_node("Add", [active, x], [total]),
        ]
        x = total
    save_model(path, layers, {})


def huge_constant(path: Path, gigabytes: int) -> None:
    nodes = [
        helper.make_node("ConstantOfShape", ["shape"], ["zeros"]),
        helper.make_node("Exp", ["zeros"], ["ones"]),
        helper.make_node("Add", ["ones", "x"], ["y"]),
    ]
    save_model(path, nodes, {"shape": [gigabytes * 10**9 // (4 * WIDTH * WIDTH), WIDTH, WIDTH]})


def dump_folder(path: Path, files: int) -> None:
    step = path / "rank_0/Net/0/0"
    step.mkdir(parents=True)
    for kernel in range(files // 2):
        for io in ("input", "output"):
            name = f"Add.Add-op{kernel}.{kernel}.0.{10**15 + kernel}.{io}.0.DefaultFormat.Float32.npy"
            np.save(step / name, np.ones(1 << 12, np.float32))


def expanding_gzip(path: Path, gigabytes: int) -> None:
    path.write_bytes(gzip.compress(b"\n" * 10**7) * (100 * gigabytes))


def nested_json(path: Path, depth: int) -> None:
    opening = '"kernels": [{"name": "k", "bodies": [{"name": "b", ' * depth
    path.write_text('{"version": 1, ' + opening + '"kernels": []' + "}]}]" * depth + "}")


WRITERS: list[Callable[[Path, int], None]] = [
    lifetimes,
    graph,
    model,
    huge_constant,
    dump_folder,
    expanding_gzip,
    nested_json,
]

if __name__ == "__main__":
    {writer.__name__: writer for writer in WRITERS}[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))
