"""Real values for the small tensors that code branches on, such as positions, masks and counters, and guesses for the rest."""

import math
from typing import Any

import torch

from .. import _private
from .._operands import map_tensors, span_bytes, tensors_in
from .kernels.operator import Operator
from .ledger import Ledger
from .memory import CPU, Memories, Memory, hollow, is_meta

# A mask of 4,096 by 4,096 is still followed, but no weight or activation.
MOST_INTEGERS = 1 << 24
MOST_FLOATS = 1 << 14
# Outside the model, the host prepares data.
MOST_HOST_INTEGERS = 1 << 28
MOST_HOST_FLOATS = 1 << 22

# Each operator that picks among its operand's entries, and which of its results says where.
CHOICES = {"argmax": 0, "argmin": 0, "multinomial": 0, "topk": 1, "max": 1, "min": 1, "sort": 1}
# So far into a vocabulary there is no special token, so generation runs to its full length.
PLAIN_TOKEN_SHARE = 0.37
ORDERINGS = ("gt", "ge", "lt", "le")
COUNTS = ("sum", "count_nonzero")

BALANCED = "Where the model picks among experts or entries by its weights, it picks each equally often."


def is_float(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def is_vast(tensor: torch.Tensor) -> bool:
    """Such as the gradient of a mean, which is one known value expanded. Its sum could take minutes."""
    return tensor.numel() > MOST_HOST_INTEGERS and is_float(tensor)


def ignores_values(operator: Operator) -> bool:
    return operator.name.endswith("_like") or operator.name.startswith("new_")


class Values:
    def __init__(self, memories: Memories, ledger: Ledger) -> None:
        self._memories = memories
        self._ledger = ledger

    def knows(self, value: Any) -> bool:
        memories = map(self._memories.of, tensors := tensors_in(value))
        return all(
            memory.is_known if memory else not is_meta(tensor) for tensor, memory in zip(tensors, memories)
        )

    def real(self, tensor: torch.Tensor) -> torch.Tensor:
        """A known tensor's values, in their own storage. Any other gives its guess."""
        memory = self._memories.of(tensor)
        if memory is None and not is_meta(tensor) or memory and memory.is_known and memory.values is None:
            return tensor
        made: torch.Tensor = _private.empty(0, dtype=tensor.dtype, device=CPU)
        if memory and memory.values is not None:
            return made.set_(memory.values, tensor.storage_offset(), tensor.shape, tensor.stride())
        if tensor.numel() > MOST_HOST_FLOATS:
            # A large new allocation reads as zeros, and takes no memory.
            return made.set_(hollow(span_bytes(tensor)).untyped_storage(), 0, tensor.shape, tensor.stride())
        return made.new_full(tensor.shape, self.guess_of(tensor))

    def guess_of(self, tensor: torch.Tensor) -> Any:
        memory = self._memories.of(tensor)
        return (
            1.0
            if is_float(tensor)
            else (bool if tensor.dtype == torch.bool else int)(memory.guess if memory else 0)
        )

    def run(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        """On the CPU. What it writes goes to its operands' values."""
        real = self._blank if ignores_values(operator) else self.real
        kwargs = map_tensors(real, kwargs)
        if kwargs.get("device"):
            kwargs["device"] = CPU
        return operator.op(*map_tensors(real, args), **kwargs)

    @staticmethod
    def _blank(tensor: torch.Tensor) -> Any:
        return _private.empty((), dtype=tensor.dtype, device=CPU).expand(tensor.shape)

    def keep(self, tensor: torch.Tensor, values: torch.Tensor, is_made_up: bool) -> None:
        """For a tensor that has its storage to itself."""
        memory = self._memories.ensure(tensor)
        memory.is_known = True
        memory.is_made_up = is_made_up
        if is_meta(tensor):
            size = tensor.untyped_storage().nbytes()
            memory.values = _private.empty(size, dtype=torch.uint8, device=CPU).untyped_storage()
        if 0 not in tensor.stride() or tensor.numel() <= 1:
            self.real(tensor).detach().copy_(values)

    def guess(self, operator: Operator, args: Any, kwargs: Any, result: torch.Tensor, memory: Memory) -> None:
        """For a result of unknown operands that is no float: what it would be if all floats were 1."""
        unknown = [tensor for tensor in tensors_in([args, kwargs]) if not self.knows(tensor)]
        sources = [self._memories.ensure(tensor) for tensor in unknown if not is_float(tensor)]
        memory.is_guess_safe = _asks_if_finite(operator, args) or (
            len(sources) == len(unknown) and all(source.is_guess_safe for source in sources)
        )
        memory.guess = sources[0].guess if sources else 0
        if operator.name in COUNTS and args[0].dtype == torch.bool and not memory.is_guess_safe:
            memory.guess = args[0].numel() // max(1, result.numel())
            memory.is_guess_safe = True
        elif operator.name in ORDERINGS and len(unknown) == 2:
            # As a search asks whether it can still do better.
            memory.guess = True
        elif operator.is_pointwise and unknown and all(tensor.numel() for tensor in tensors_in(args)):
            try:
                memory.guess = operator.op(*map_tensors(self._sample, args), **kwargs).item()
            except (RuntimeError, AttributeError):
                pass

    def _sample(self, tensor: torch.Tensor) -> Any:
        if self.knows(tensor):
            return self.real(tensor)[(0,) * tensor.dim()].clone()
        return _private.empty((), dtype=tensor.dtype, device=CPU).fill_(self.guess_of(tensor))

    def choose(self, operator: Operator, args: Any, kwargs: Any, result: Any, is_in_model: bool) -> None:
        """Makes up where a choice fell, as routing and generation go on from there."""
        results = tensors_in(result)
        if len(results) <= CHOICES[operator.name] or is_float(places := results[CHOICES[operator.name]]):
            return
        if (
            places.numel() > MOST_INTEGERS
            or (operator.name == "sort" and not is_in_model)
            or not args[0].numel()
        ):
            return
        dim: Any = operator.named(args, kwargs).get("dim", None if operator.name.startswith("arg") else -1)
        entries = args[0].numel() if dim is None or not args[0].dim() else args[0].shape[dim]
        is_list = operator.name in ("topk", "sort") and places.dim() > 0
        shape = places.movedim(dim, -1).shape if is_list else places.shape
        picks = _private.arange(places.numel(), device=CPU).view(shape)
        if not is_in_model:
            picks = picks % (shape[-1] if is_list else 1) + int(entries * PLAIN_TOKEN_SHARE)
        self.keep(places, (picks.movedim(-1, dim) if is_list else picks) % entries, is_made_up=True)
        if is_in_model:
            self._ledger.assume(BALANCED)

    def check_rows(self, table: torch.Tensor, indices: torch.Tensor) -> None:
        memory = self._memories.of(indices)
        is_known = indices.numel() and self.knows(indices) and not (memory and memory.is_made_up)
        if is_known and (last := int(self.real(indices).max())) >= table.shape[0]:
            raise IndexError(f"index {last} is out of range for an embedding of {table.shape[0]} rows")


def _asks_if_finite(operator: Operator, args: Any) -> bool:
    """`isfinite(x)` arrives as `x == x` and `abs(x) != inf`."""
    if operator.name in ("eq", "ne"):
        return args[0] is args[1] or (isinstance(args[1], float) and math.isinf(args[1]))
    return operator.name in ("isnan", "isinf", "isposinf", "isneginf")
