"""Real values for the small tensors that code branches on: positions, masks and counters."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch

from ..._native import Error
from .. import _private
from .._costs import bytes_of, tensors_in

# A mask of 4,096 by 4,096 is still followed, but no weight or activation.
MAX_INTEGERS = 1 << 24
MAX_FLOATS = 64
# More guesses than this mean a loop that waits for a value.
MAX_GUESSES = 5000
TOKEN_CHOICES = (torch.ops.aten.argmax.default, torch.ops.aten.multinomial.default)


def _is_small(tensor: torch.Tensor) -> bool:
    most = MAX_FLOATS if tensor.is_floating_point() or tensor.is_complex() else MAX_INTEGERS
    return tensor.untyped_storage().nbytes() <= most * tensor.element_size()


def _asks_if_finite(op: Any, args: Sequence[Any]) -> bool:
    """`isfinite(x)` arrives as `x == x` and `abs(x) != inf`."""
    is_not_nan = op is torch.ops.aten.eq.Tensor and args[0] is args[1]
    return is_not_nan or (op is torch.ops.aten.ne.Scalar and args[1] == math.inf)


class Values:
    """Runs a kernel for real beside the dry run, if its inputs are all known and its results are small."""

    def __init__(self) -> None:
        self._storages: dict[int, torch.UntypedStorage] = {}
        self.guessed_reads = 0
        self.guessed_choices = 0
        self.has_guessed_other_ranks = False

    def start(self, stack: ExitStack) -> None:
        """These read a tensor without a kernel, and refuse a fake one."""
        to_numpy = torch.Tensor.numpy

        def numpy(tensor: torch.Tensor, *, force: bool = False) -> Any:
            with _private.disable_modes():
                return to_numpy(self._real_or_guessed(tensor), force=force)

        def formatted(tensor: torch.Tensor, form: str) -> str:
            return (
                format(tensor.detach().item(), form) if tensor.dim() == 0 else object.__format__(tensor, form)
            )

        stack.enter_context(mock.patch.object(torch.Tensor, "numpy", numpy))
        stack.enter_context(mock.patch.object(_private.FakeTensor, "__format__", formatted))
        if torch.distributed.is_available():
            # A pickle's bytes would be lost on their way into a fake tensor.
            for_real = _private.disable_modes()(_private.object_to_tensor)
            stack.enter_context(mock.patch(_private.OBJECT_TO_TENSOR, for_real))

    def _real_or_guessed(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._knows(tensor):
            return self._real(tensor).clone()
        self._count_guess()
        # Expanded, so that even logits take no memory.
        return torch.tensor(tensor.is_floating_point(), dtype=tensor.dtype).expand(tensor.shape)

    def _count_guess(self) -> None:
        self.guessed_reads += 1
        if self.guessed_reads > MAX_GUESSES:
            raise Error(
                f"the step has read over {MAX_GUESSES:,} values that only real data would give, as a loop does that "
                "waits for one; give the loop a fixed length"
            )

    def forget(self, key: int) -> None:
        self._storages.pop(key, None)

    def _knows(self, value: Any) -> bool:
        fakes = (tensor for tensor in tensors_in(value) if isinstance(tensor, _private.FakeTensor))
        return all(_private.storage_key(fake.untyped_storage()) in self._storages for fake in fakes)

    def _real(self, tensor: torch.Tensor) -> torch.Tensor:
        if not isinstance(tensor, _private.FakeTensor):
            return tensor.clone()
        storage = self._storages[_private.storage_key(tensor.untyped_storage())]
        return torch.empty(0, dtype=tensor.dtype).set_(
            storage, tensor.storage_offset(), tensor.shape, tensor.stride()
        )

    def _run(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        real_args, real_kwargs = _private.tree_map_only(torch.Tensor, self._real, (args, kwargs))
        return op(*real_args, **real_kwargs)

    def _keep(self, fake: torch.Tensor, real: torch.Tensor) -> None:
        storage = fake.untyped_storage()
        self._storages[_private.storage_key(storage)] = torch.empty(
            storage.nbytes(), dtype=torch.uint8
        ).untyped_storage()
        self._real(fake).copy_(real)

    def follow(
        self,
        op: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        result: Any,
        written: list[torch.Tensor],
    ) -> None:
        """Call it after a kernel that wrote to `written`."""
        with _private.disable_modes():
            if op is torch.ops.aten.embedding.default and self._knows(args[1]):
                self._check_rows(args[0].shape[0], self._real(args[1]))
            if op in TOKEN_CHOICES and not self._knows(args[0]) and _is_small(result):
                # The middle of a vocabulary is no special token, so generation runs to its full length.
                self.guessed_choices += 1
                self._keep(result, torch.tensor(min(args[0].shape[-1:], default=0) // 2))
                return
            if _asks_if_finite(op, args) and not self._knows(args[0]) and _is_small(result):
                self._keep(result, torch.tensor(True))
                return
            if op is _private.check_finite_and_unscale.default:
                # GradScaler's flag stays clear, or it would skip the optimiser.
                for gradient in args[0]:
                    self.forget(_private.storage_key(gradient.untyped_storage()))
                return
            if not (self._knows([args, kwargs]) and all(map(_is_small, written))):
                for tensor in written:
                    self.forget(_private.storage_key(tensor.untyped_storage()))
                return
            for fake, real in zip(tensors_in(result), tensors_in(self._run(op, args, kwargs))):
                if not self._knows(fake):
                    self._keep(fake, real)

    def follow_view(self, source: torch.Tensor, view: torch.Tensor) -> None:
        """A view of a real tensor is fake, but its values are there to be had."""
        if _is_small(source) and not self._knows(view):
            storage: Any = source.untyped_storage()
            with _private.disable_modes():
                self._storages[_private.storage_key(view.untyped_storage())] = storage.clone()

    def follow_collective(self, op: Any, arguments: Any, written: list[torch.Tensor]) -> None:
        """As in PyTorch's fake process group, every rank is taken to send what this one does."""
        sent = [tensor for tensor in tensors_in(arguments) if all(tensor is not other for other in written)]
        if not sent and "recv" not in op.__name__:
            # A reduction or a broadcast, in place.
            self.has_guessed_other_ranks |= any(map(self._knows, written))
            return
        sources = sent * len(written) if len(sent) == 1 else sent
        is_known = len(sources) == len(written) and self._knows(sent) and all(map(_is_small, written))
        self.has_guessed_other_ranks |= is_known and bool(written)
        for index, target in enumerate(written):
            if is_known and sources[index].numel() and isinstance(target, _private.FakeTensor):
                self._fill(target, sources[index])
            else:
                self.forget(_private.storage_key(target.untyped_storage()))

    def _fill(self, target: torch.Tensor, source: torch.Tensor) -> None:
        """Repeats or cuts `source` to the size of `target`."""
        with _private.disable_modes():
            repeated = self._real(source).flatten().repeat(math.ceil(target.numel() / source.numel()))
            values = repeated[: target.numel()].view(target.shape)
            if self._knows(target):
                self._real(target).copy_(values)
            elif bytes_of(target) == target.untyped_storage().nbytes():
                self._keep(target, values)

    def assumptions(self) -> Iterator[str]:
        if self.guessed_reads:
            guess = "floats read as 1, integers as 0 and conditions as false"
            yield f"The code read {self.guessed_reads} values that only real data would give: {guess}."
        if self.guessed_choices:
            yield "argmax and multinomial chose their middle entry, so generation ran to its full length."
        if self.has_guessed_other_ranks:
            yield "Every other rank sends the same values as this one, and a reduction leaves a value as it is."

    @staticmethod
    def _check_rows(rows: int, indices: torch.Tensor) -> None:
        if indices.numel() and int(indices.max()) >= rows:
            raise IndexError(f"index {int(indices.max())} is out of range for an embedding of {rows} rows")

    def read(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The result of a kernel such as `item`, which gives Python a value."""
        if self._knows([args, kwargs]):
            with _private.disable_modes():
                return self._run(op, args, kwargs)
        self._count_guess()
        if op is not torch.ops.aten._local_scalar_dense.default or args[0].dtype == torch.bool:
            return False
        return 1.0 if args[0].is_floating_point() else 0

    def shaped_by_data(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The result of a kernel such as `nonzero`, whose size its input's values decide."""
        is_mask_index = op is torch.ops.aten.index.Tensor and self._knows(args[1])
        if is_mask_index and not self._knows(args[0]):
            columns = [column for index in args[1] for column in self._as_columns(index)]
            return op(args[0], columns)
        if not self._knows([args, kwargs]):
            raise Error(
                f"the size of `{op}`'s result depends on data that a dry run does not have, as in expert routing; "
                "use a variant with fixed sizes, such as Hugging Face's `experts_implementation='grouped_mm'`, "
                "or record a real step with `npumem.torch.install(record=...)`"
            )
        with _private.disable_modes():
            real = self._run(op, args, kwargs)
        fake = _private.tree_map_only(
            torch.Tensor, lambda real: torch.empty(real.shape, dtype=real.dtype), real
        )
        with _private.disable_modes():
            for fake_part, real_part in zip(tensors_in(fake), tensors_in(real)):
                self._keep(fake_part, real_part)
        return fake

    def _as_columns(self, index: torch.Tensor | None) -> Sequence[torch.Tensor | None]:
        if index is None or index.dtype != torch.bool:
            return [index]
        places: torch.Tensor = self.shaped_by_data(torch.ops.aten.nonzero.default, [index], {})
        return places.unbind(1)
