"""Writes the operator test cases of the `onnx` package into a folder: one model each, and cases.json.

Declared output shapes are removed. An input becomes an initializer only if it is tiny or an integer tensor,
as the operands that decide shapes are in real models.
"""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

DATA_DEPENDENT = {"NonZero", "NonMaxSuppression", "Unique", "Compress", "ImageDecoder"}


def is_numeric_tensor(value: onnx.ValueInfoProto) -> bool:
    return value.type.HasField("tensor_type") and value.type.tensor_type.elem_type != onnx.TensorProto.STRING


def as_tensor(value: Any) -> onnx.TensorProto:
    return value if isinstance(value, onnx.TensorProto) else numpy_helper.from_array(np.asarray(value))


def prepare(graph: onnx.GraphProto, inputs: list[Any]) -> None:
    for declared, value in zip(graph.input, inputs, strict=False):
        tensor = as_tensor(value)
        tensor.name = declared.name
        is_index = tensor.data_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
        if np.prod(tensor.dims) <= (1024 if is_index else 8):
            graph.initializer.append(tensor)
        else:
            declared.CopyFrom(helper.make_tensor_value_info(tensor.name, tensor.data_type, list(tensor.dims)))
    del graph.value_info[:]
    for output in graph.output:
        output.ClearField("type")


def describe(value: Any) -> tuple[str, list[int]]:
    tensor = as_tensor(value)
    return helper.tensor_dtype_to_np_dtype(tensor.data_type).name, list(tensor.dims)


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    from onnx.backend.test.case.node import collect_testcases

    cases = []
    for case in collect_testcases(None):  # type: ignore[arg-type, unused-ignore]
        if case.model is None or not case.data_sets:
            continue
        graph = case.model.graph
        if not all(map(is_numeric_tensor, [*graph.input, *graph.output])):
            continue
        inputs, outputs = case.data_sets[0]
        prepare(graph, list(inputs))
        (folder / f"{case.name}.onnx").write_bytes(case.model.SerializeToString())
        data_dependent = any(node.op_type in DATA_DEPENDENT for node in graph.node)
        cases.append(
            {"name": case.name, "outputs": [*map(describe, outputs)], "data_dependent": data_dependent}
        )
    (folder / "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
