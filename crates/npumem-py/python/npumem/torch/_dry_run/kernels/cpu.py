"""The CPU's scratch and layouts depend on the processor and its libraries, so its kernels are run to measure them."""

from collections.abc import Callable
from typing import Any

import torch

from ... import _scratch
from ..._operands import bytes_of, map_tensors, tensors_in
from ..memory import META
from .operator import Operator
from .recipes import Layout, Recipe

# A kernel that works on more than this is run on a part of its batch.
MOST_BYTES = 256 << 20
# They take long, and hold nothing that their operands' layouts do not show.
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "_grouped_mm")
SMALL_ATTENTION_BYTES = 32 << 20
# On "meta", one of its results lacks its size.
WITH_WORKSPACE = "mkldnn_rnn_layer"

ASSUMPTIONS = ["Kernels' scratch was measured on this CPU."]
# As the job would have them. A dry run itself takes one.
THREADS = torch.get_num_threads()


def is_measurable(operator: Operator, operands: list[torch.Tensor]) -> bool:
    is_plain = operator.is_pointwise and len({tensor.dtype for tensor in operands}) == 1
    is_cheap = is_plain or operator.is_grouped or operator.name in ("_to_copy", "copy_", "clone", *PRODUCTS)
    is_cheap |= "flash_attention" in operator.name and bytes_of(operands) > SMALL_ATTENTION_BYTES
    return operator.is_own and bool(operands) and not is_cheap


def decides_layouts(operator: Operator, operands: list[torch.Tensor]) -> bool:
    """Whether its results may not be those of "meta"."""
    return operator.name == WITH_WORKSPACE or any(
        tensor.dim() == 4 and tensor.stride(1) == 1 and not tensor.is_contiguous() for tensor in operands
    )


def measure(recipe: Recipe, operator: Operator, args: Any, kwargs: Any) -> None:
    """Gives the recipe the real scratch and layouts."""
    parts = recipe.results if type(recipe.results) is tuple else (recipe.results,)
    size = bytes_of([args, kwargs]) + sum(part.bytes for part in parts if type(part) is Layout)
    scale = 1.0
    if size > MOST_BYTES:
        args, scale = _part_of(operator, args, MOST_BYTES / size)
    real = _scratch.measure(operator.op, args, kwargs, THREADS) if scale * MOST_BYTES * 4 > size else None
    recipe.scratch_bytes = int(real.scratch_bytes * scale) if real else 0
    if real and len(real.results) == len(parts):
        parts = tuple(_like(part, found, scale) for part, found in zip(parts, real.results))
        recipe.results = parts if type(recipe.results) is tuple else parts[0]


def _part_of(operator: Operator, args: Any, share: float) -> tuple[Any, float]:
    """The first rows of every operand that has as many as the first, and how many times more all are."""
    first = tensors_in(args)[0]
    rows = first.shape[0] if first.dim() else 1
    kept = max(1, int(rows * share))

    def cut(name: str, value: Any) -> Any:
        has_rows: Callable[[torch.Tensor], object] = lambda tensor: (
            tensor.dim() and tensor.shape[0] == rows and not name.startswith(("weight", "bias"))
        )
        return map_tensors(lambda tensor: tensor[:kept] if has_rows(tensor) else tensor, value)

    return tuple(map(cut, operator.argument_names, args)), rows / kept


def _like(part: Any, found: torch.Tensor | None, scale: float) -> Any:
    if type(part) is not Layout or found is None:
        return part
    if scale == 1:
        return Layout.of(found)
    if not part.bytes:
        return Layout.of(found.new_empty(int(found.numel() * scale)))
    order = sorted(range(found.dim()), key=found.stride().__getitem__, reverse=True)
    return Layout.of(torch.empty_permuted(part.shape, order, dtype=part.dtype, device=META))
