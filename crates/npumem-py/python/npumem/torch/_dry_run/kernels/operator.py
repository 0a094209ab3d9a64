"""What a dry run needs to know of an operator, looked up once."""

from typing import Any

import torch

from ... import _private
from ..._operands import tensors_in

COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd")
# They change a tensor's shape or storage, and no value.
RESHAPERS = ("resize_", "resize_as_", "set_", "set_data")
ALIASES = ("_unsafe_view", "_reshape_alias", "unsafe_split", "unsafe_split_with_sizes")
# They write their running statistics, though their schemas do not say so.
NORMS = ("native_batch_norm", "cudnn_batch_norm")


class Operator:
    def __init__(self, op: Any) -> None:
        schema = _private.schema(op)
        self.op = op
        self.name: str = op.overloadpacket.__name__
        self.is_own = op.namespace == "aten"
        self.is_collective = op.namespace in COLLECTIVES
        self.is_composite = _private.is_composite(op)
        self.is_lift = self.name in ("lift_fresh", "lift")
        self.is_view = (op.is_view or self.name in ALIASES) and not self.is_lift
        self.is_reshaper = self.name in RESHAPERS or torch.Tag.inplace_view in op.tags
        self.is_read = torch.Tag.data_dependent_output in op.tags
        self.is_shaped_by_data = torch.Tag.dynamic_output_shape in op.tags
        self.is_random = torch.Tag.nondeterministic_seeded in op.tags
        self.is_grouped = self.name.startswith(("_foreach_", "_fused_adam", "_fused_sgd", "_amp_foreach"))
        self.is_pointwise = torch.Tag.pointwise in op.tags
        self.argument_names = [argument.name for argument in schema.arguments]
        self._written = [
            (place, argument.name)
            for place, argument in enumerate(schema.arguments)
            if _private.is_written(argument) or (self.name in NORMS and argument.name.startswith("running_"))
        ]
        self.writes = bool(self._written)
        self.returns_nothing = not schema.returns
        self.has_tensors = any("Tensor" in str(part.type) for part in [*schema.arguments, *schema.returns])

    def written(self, args: Any, kwargs: Any) -> list[torch.Tensor]:
        return tensors_in(
            [args[place] if place < len(args) else kwargs.get(name) for place, name in self._written]
        )

    def named(self, args: Any, kwargs: Any) -> dict[str, Any]:
        return {**dict(zip(self.argument_names, args)), **kwargs}
