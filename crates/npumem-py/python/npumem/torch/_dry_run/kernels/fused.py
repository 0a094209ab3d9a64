"""Stands in for a library's fused kernel, of which only the results and what its derivative keeps matter."""

from collections.abc import Sequence
from typing import Any

import torch

# A result's shape and type.
Like = tuple[Sequence[int], torch.dtype]

_library = torch.library.Library("npumem_dry_run", "FRAGMENT")
_library.define("fused(Tensor[] operands, SymInt[] shape, ScalarType dtype) -> Tensor")
_library.impl("fused", lambda operands, shape, dtype: operands[0].new_empty(shape, dtype=dtype), "Meta")


def like(tensor: torch.Tensor) -> Like:
    return tensor.shape, tensor.dtype


def result(operands: Sequence[torch.Tensor], layout: Like) -> torch.Tensor:
    """It has no derivative."""
    with torch.no_grad():
        made: torch.Tensor = torch.ops.npumem_dry_run.fused(list(operands), *layout)
    return made


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, layouts: list[Like], kept: tuple[list[int], list[int]], *operands: torch.Tensor
    ) -> Any:
        results = [result(operands, layout) for layout in layouts]
        context.save_for_backward(
            *(operands[place] for place in kept[0]), *(results[place] for place in kept[1])
        )
        context.set_materialize_grads(False)
        context.layouts = list(map(like, operands))
        return tuple(results)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        operands = [*(gradient for gradient in gradients if gradient is not None), *context.saved_tensors]
        wanted = zip(context.layouts, context.needs_input_grad[2:])
        return None, None, *(result(operands, layout) if is_wanted else None for layout, is_wanted in wanted)


def run(
    operands: list[torch.Tensor],
    layouts: list[Like],
    kept_results: Sequence[int] = (),
    kept_operands: Sequence[int] | None = None,
) -> Any:
    """Its derivative keeps all its operands, unless some are named."""
    kept = list(range(len(operands)) if kept_operands is None else kept_operands), list(kept_results)
    return _Fused.apply(layouts, kept, *operands)
