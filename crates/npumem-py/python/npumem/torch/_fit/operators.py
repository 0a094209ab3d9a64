"""What may be done with an operator, by its schema and its name."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from .. import _private
from .._operands import tensors_in
from .hollow import Hollow

# A kernel that the dispatcher cannot see may fill these, and the others add in no fixed order on a card.
NEVER_REPEATED = (
    "empty",
    "new_empty",
    "lift_fresh",
    "set_",
    "resize",
    "scatter",
    "index_add",
    "index_put",
    "cumsum",
    "_cudnn_rnn",
    "record_stream",
)
# These write every element, and read none.
FILLS = ("bernoulli_", "fill_", "zero_", "normal_", "uniform_")
# These write their statistics, and their schemas do not say so.
BATCH_NORMS = ("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm")
STATISTICS = slice(3, 5)
IS_TRAINING = 5


@dataclass(frozen=True, slots=True)
class Kind:
    name: str
    is_view: bool
    is_collective: bool
    # The places and names of the arguments that it writes.
    writes: tuple[tuple[int, str], ...]
    is_random: bool
    is_repeatable: bool

    def written(self, args: Any, kwargs: Any) -> list[torch.Tensor]:
        return tensors_in([args[at] if at < len(args) else kwargs.get(name) for at, name in self.writes])

    def can_repeat(self, args: Any, kwargs: Any) -> bool:
        return self.is_repeatable and not any(
            isinstance(it, torch.Generator) for it in (*args, *kwargs.values())
        )

    def overwrites(self, args: Any) -> bool:
        """Whether nothing is left of its first operand's storage."""
        return self.name in FILLS and args[0].nbytes == args[0].untyped_storage().nbytes()

    def for_repeat(self, args: Any) -> Any:
        if self.name in BATCH_NORMS and args[IS_TRAINING]:
            args = list(args)
            args[STATISTICS] = None, None
        return args


@cache
def kind_of(op: Any) -> Kind:
    schema = _private.schema(op)
    name = schema.name.partition("::")[2]
    writes = tuple((at, it.name) for at, it in enumerate(schema.arguments) if _private.is_written(it))
    writes_only_itself = not writes or (writes == ((0, "self"),) and not name.startswith("_foreach"))
    return Kind(
        name,
        is_view=op.is_view
        or name == "_unsafe_view"
        or op.namespace == "prim"
        or (torch.Tag.inplace_view in op.tags and not name.startswith("resize")),
        is_collective="c10d" in op.namespace,
        writes=writes,
        is_random=torch.Tag.nondeterministic_seeded in op.tags,
        is_repeatable=op.namespace == "aten" and writes_only_itself and not name.startswith(NEVER_REPEATED),
    )


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its storage and its strides say all about it."""
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    is_dense = is_dense and not _private.has_private_format(tensor)
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter, Hollow)
        and is_dense
        and not (tensor.is_conj() or tensor.is_neg())
    )
