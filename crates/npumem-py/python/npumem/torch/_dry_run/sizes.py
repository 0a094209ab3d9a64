"""The results of a kernel that "meta" cannot size: one that is shaped by its data, or that has no rule."""

from functools import partial
from typing import Any

import torch

from .. import _private
from .._operands import bytes_of, map_tensors, tensors_in
from .kernels.operator import Operator
from .kernels.recipes import on_meta
from .ledger import Ledger
from .memory import CPU, META
from .values import Values

# No larger kernel is run to find its sizes.
MOST_BYTES = 512 << 20
# Only these operands' values decide the sizes.
DECIDED_BY = {"_ctc_loss": (2, 3), "_pack_padded_sequence": (1,), "bincount": (0,)}

WORST_CASE = "The size of `{}`'s result depends on data, and counts as the largest that it can be."
UNSIZED = "A dry run cannot size `{}`, and took its result to be like its first operand. Record a real step instead."


class Unsized(BaseException):
    """The run cannot go on without a size. Not an `Exception`, which the code might take for its own."""


def of(operator: Operator, args: Any, kwargs: Any, values: Values, ledger: Ledger) -> tuple[Any, bool]:
    """Tensors with the results' layouts, and whether they hold their true values."""
    if operator.name == "index":
        return _indexed(args, values, ledger), False
    is_known = values.knows([args, kwargs])
    deciding = [args[place] for place in DECIDED_BY.get(operator.name, ())]
    is_decided = is_known or (values.knows(deciding) if deciding else not operator.is_shaped_by_data)
    if not is_decided and (largest := _largest(operator, args, kwargs, values, ledger)) is not None:
        return largest, False
    if is_decided and bytes_of([args, kwargs]) <= MOST_BYTES:
        try:
            return values.run(operator, args, kwargs), is_known or operator.name == "_pack_padded_sequence"
        except Exception:
            if is_known and operator.is_own:
                raise
    ledger.miss(UNSIZED.format(operator.op))
    operands = tensors_in(on_meta(args, kwargs))
    kinds = [str(part.type) for part in _private.schema(operator.op).returns]
    if not operands or set(kinds) - {"Tensor"}:
        raise Unsized
    results = tuple(torch.empty_like(operands[0]) for _ in kinds)
    return (results[0] if len(results) == 1 else results or None), False


def _places(count: int) -> Any:
    return _private.empty(count, dtype=torch.int64, device=META)


def _indexed(args: Any, values: Values, ledger: Ledger) -> Any:
    """A mask is the places of its true entries."""
    indices: list[Any] = []
    for index in args[1]:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            indices.append(on_meta(index, {})[0])
        elif values.knows(index):
            indices += [_places(int(values.real(index).count_nonzero()))] * index.dim()
        else:
            indices += [_places(ledger.up_to(index.numel(), WORST_CASE.format("index")))] * index.dim()
    return torch.ops.aten.index(on_meta(args[0], {})[0], indices)


def _largest(operator: Operator, args: Any, kwargs: Any, values: Values, ledger: Ledger) -> Any:
    first = on_meta(args[0], {})[0]
    up_to = partial(ledger.up_to, sentence=WORST_CASE.format(operator.name))
    if operator.name == "nonzero":
        return first.new_empty(up_to(first.numel()), first.dim(), dtype=torch.int64)
    if operator.name == "masked_select":
        shape = torch.broadcast_shapes(first.shape, args[1].shape)
        is_known = values.knows(args[1])
        return first.new_empty(
            int(values.real(args[1]).expand(shape).count_nonzero()) if is_known else up_to(shape.numel())
        )
    if operator.name == "nms":
        return _places(up_to(first.shape[0]))
    if "unique" in operator.name and bytes_of(first) <= MOST_BYTES:
        distinct = _private.arange(first.numel(), device=CPU).view(first.shape) % up_to(max(1, first.numel()))
        results = operator.op(distinct, *args[1:], **kwargs)
        return (results[0].to(first.dtype), *map_tensors(torch.clone, results[1:]))
    return None
