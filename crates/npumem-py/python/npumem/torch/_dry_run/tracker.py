"""Sees every kernel of a dry run, and follows each storage from its making to its end."""

import gc
import os
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch

from ..._native import Error
from .. import _costs, _private
from .._costs import tensors_in
from . import outside
from .measured import MeasuredKernels
from .owners import Owners
from .passes import Passes
from .step import NO_MODULE, Block, Category, Frame, Kernel, Step, peak
from .values import Values

aten = torch.ops.aten
OUR_FOLDER = os.path.dirname(os.path.dirname(__file__))
COLLECTIVES = ("c10d", "_c10d_functional")
# These return their argument on a device, and a new tensor in a dry run.
PASS_THROUGH = ("wait_tensor", "_wrap_tensor_autograd")
COMPILED_NOTE = "Code under torch.compile is counted as if it were not compiled, so without a backend's fusion or recomputation."


def _stack() -> tuple[Frame, ...]:
    frames = []
    frame: Any = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(OUR_FOLDER):
            frames.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return tuple(frames)


def _grouped_product(left: torch.Tensor, right: torch.Tensor, arguments: Mapping[str, Any]) -> torch.Tensor:
    """The product of experts. PyTorch's fake kernel refuses float32, which the real one takes."""
    shape = [left.shape[-2], right.shape[-1]]
    if left.dim() == right.dim():
        shape.insert(0, left.shape[0] if left.dim() == 3 else arguments["offs"].shape[0])
    return left.new_empty(shape, dtype=arguments.get("out_dtype"))


def _is_wrapper(kind: type) -> bool:
    """Such as DTensor, which runs kernels on the plain tensors inside it."""
    return kind is not _private.FakeTensor and hasattr(kind, "__tensor_flatten__")


class Tracker(_private.TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self, speeds: _costs.Speeds, overrides: Mapping[Any, Callable[..., Any]], notes: set[str]
    ) -> None:
        super().__init__()
        self._speeds = speeds
        self._overrides = overrides
        self._owners = Owners(self.mark)
        self._values = Values()
        self._fake_mode = _private.active_fake_mode()
        self._measured = MeasuredKernels(notes) if speeds is _costs.CPU else None
        self._scratch_at: dict[int, int] = {}
        self._is_paused = False
        self._clock = 0
        self._live_bytes = 0
        self._passes = Passes()
        self._blocks: list[Block] = []
        self._on_meta: set[Block] = set()
        self._live: dict[int, Block] = {}
        self._watchers: dict[int, weakref.ref[torch.UntypedStorage]] = {}
        self._kernels: list[Kernel] = []
        self._step_starts: list[int] = []
        self._stacks: dict[tuple[Frame, ...], tuple[Frame, ...]] = {}
        # The newest kernel, if it added two gradients.
        self._gradient_sum: Kernel | None = None

    def start(self, stack: ExitStack) -> None:
        resize = torch.UntypedStorage.resize_

        def tracked_resize(storage: torch.UntypedStorage, size: int) -> Any:
            result = resize(storage, size)
            if block := self._track(storage):
                self._kernels.append(Kernel("resize", block.module, 0.0, [], [block], [], runs_once=True))
            return result

        stack.enter_context(mock.patch.object(torch.UntypedStorage, "resize_", tracked_resize))
        if torch.distributed.is_available():
            self._pause_for_shape_propagation(stack)
        stack.callback(self._watchers.clear)
        self._owners.start(stack)
        self._values.start(stack)
        stack.enter_context(self)

    def _pause_for_shape_propagation(self, stack: ExitStack) -> None:
        """DTensor works out shapes on tensors of the whole, unsharded size, which take no memory."""
        propagate = getattr(_private.ShardingPropagator, _private.SHAPE_PROPAGATION)

        def paused(*args: Any, **kwargs: Any) -> Any:
            with mock.patch.object(self, "_is_paused", True):
                return propagate(*args, **kwargs)

        stack.enter_context(
            mock.patch.object(_private.ShardingPropagator, _private.SHAPE_PROPAGATION, paused)
        )

    def begin_step(self) -> None:
        if not self._step_starts:
            # What building the model left in cycles is long gone when a real job is steady.
            gc.collect()
        self._step_starts.append(self._clock)
        self._kernels = []
        self._passes = Passes()

    def finish(self, assumptions: list[str]) -> Step:
        self._watchers.clear()
        first, steady = self._step_starts
        assumptions = [*assumptions, *self._values.assumptions()]
        if any(_private.is_compiled_call(file, name) for stack in self._stacks for file, _, name in stack):
            assumptions = [*assumptions, COMPILED_NOTE]
        blocks = [block for block in self._blocks if block.freed is None or block.freed > steady]
        scratch = [
            Block(size, time, "temporaries", NO_MODULE, (), freed=time + 1)
            for time, size in self._scratch_at.items()
        ]
        self._passes.gradient_bytes = self._owners.gradient_bytes()
        self._passes.has_recurrent_layers = self._owners.has_recurrent_layers()
        with_scratch = peak(self._blocks + scratch, first)[1]
        return Step(
            blocks,
            self._kernels,
            steady,
            self._build_peak_bytes(first),
            peak(self._blocks, first, steady)[1],
            with_scratch,
            self._passes,
            assumptions,
        )

    def _build_peak_bytes(self, end: int) -> int:
        with_memory = [block for block in self._blocks if block not in self._on_meta]
        # `to_empty` leaves a sharded parameter in its old block, but all that the step finds has memory.
        return max(peak(with_memory, 0, end)[1], peak(self._blocks, end, end)[1])

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.prim.device.default:
            return op(*args)
        if any(map(_is_wrapper, types)):
            return NotImplemented
        if _private.active_fake_mode() is not self._fake_mode or self._is_paused:
            return op(*args, **kwargs)
        if op.namespace in COLLECTIVES and op.overloadpacket.__name__ in PASS_THROUGH:
            return args[0]
        # Under inference_mode, composite operators arrive whole.
        if torch.is_inference_mode_enabled() and _private.is_composite(op):
            with self:
                return self._overrides.get(op, op.decompose)(*args, **kwargs)
        if torch.Tag.data_dependent_output in op.tags:
            return self._values.read(op, args, kwargs)
        is_on_meta = self._is_on_meta(args, kwargs)
        # A model that is built on "meta" gets its memory later, from `to_empty`, which fake tensors cannot follow.
        if kwargs.get("device") == torch.device("meta"):
            kwargs = {**kwargs, "device": torch.device("cpu")}
        reads_outside = self._note_outside_tensors(op, [args, kwargs])
        try:
            if reads_outside and _private.schema(op).is_mutable:
                result = outside.run_without_writing(op, args, kwargs)
            elif op is aten._grouped_mm.default:
                result = _grouped_product(args[0], args[1], _costs.named_arguments(op, args, kwargs))
            else:
                result = op(*args, **kwargs)
        except _private.DynamicOutputShapeException:
            result = self._values.shaped_by_data(op, args, kwargs)
        if self._measured:
            result = self._measured.with_workspace(op, args, kwargs, result)
        if any(tensor.layout != torch.strided for tensor in tensors_in(result)):
            raise Error(f"`{op}` makes a sparse tensor, whose size a dry run cannot know; use dense ones")
        older = len(self._blocks)
        self._note_kernel(op, args, kwargs, result)
        if is_on_meta:
            self._on_meta.update(self._blocks[older:])
        return result

    def _is_on_meta(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether a kernel's results would have no memory in the real job."""
        if device := kwargs.get("device"):
            return bool(device == torch.device("meta"))
        return bool(self._on_meta) and not self._on_meta.isdisjoint(self._blocks_of(args))

    def _note_outside_tensors(self, op: Any, arguments: Any) -> bool:
        """Real tensors that were made before the dry run, such as a batch, have been there all along."""
        if op in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
            return False
        tensors = list(filter(outside.is_real, tensors_in(arguments)))
        for tensor in tensors:
            outside.refuse_weight(tensor)
            if block := self._track(tensor.untyped_storage()):
                block.born = 0
                block.category = "activations"
        return bool(tensors)

    def _note_kernel(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> None:
        inputs = _costs.named_arguments(op, args, kwargs)
        is_collective = op.namespace in COLLECTIVES
        written = [
            inputs.get(argument.name) for argument in _private.schema(op).arguments if argument.is_write
        ]
        modified = list(tensors_in(args[:1] if op.namespace == "c10d" else written))
        if op.is_view and op is not aten.lift_fresh.default:
            self._share_with_outside(args[0], result)
            return
        fresh = [
            tensor
            for tensor in tensors_in(result)
            if self._block(tensor) is None or op is aten.resize_.default
        ]
        made = [block for tensor in fresh if (block := self._track(tensor.untyped_storage()))]
        if not made and not modified:
            return
        if is_collective:
            self._values.follow_collective(op, [args, kwargs], fresh + modified)
        else:
            self._values.follow(op, args, kwargs, result, fresh + modified)
        kernel = Kernel(
            op=op.overloadpacket.__name__,
            module=self._owners.module(),
            seconds=_costs.seconds(op, args, kwargs, result, self._speeds),
            reads=self._blocks_of(inputs),
            makes=made,
            modifies=[block for block in self._blocks_of(modified) if block not in made],
            runs_once=is_collective or _costs.draws_random_numbers(op, args, kwargs),
        )
        self._kernels.append(kernel)
        if self._measured and (scratch_bytes := self._measured.scratch_bytes(op, args, kwargs, result)):
            kernel.scratch_bytes = scratch_bytes
            self._scratch_at[self._clock] = scratch_bytes
        self._passes.has_collectives |= is_collective
        made_bytes = sum(block.bytes for block in made)
        self._passes.note_kernel(inputs, self._live_bytes, made_bytes, self._owners.is_optimizing)
        is_backward = (
            self._owners.category() == "temporaries" and _private.current_autograd_node() is not None
        )
        self._gradient_sum = kernel if op is aten.add.Tensor and is_backward and made else None

    def _share_with_outside(self, source: torch.Tensor, result: Any) -> None:
        """A view of a real tensor has a fake storage, which must not count a second time."""
        if outside.is_real(source):
            for view in tensors_in(result):
                if block := self._block(source):
                    self._watch(view.untyped_storage(), self._forget_view)
                    self._live[_private.storage_key(view.untyped_storage())] = block
                    self._values.follow_view(source, view)

    def _forget_view(self, key: int) -> None:
        self._live.pop(key, None)
        self._values.forget(key)

    def _block(self, tensor: torch.Tensor) -> Block | None:
        return self._live.get(_private.storage_key(tensor.untyped_storage()))

    def _blocks_of(self, value: Any) -> list[Block]:
        return list(dict.fromkeys(block for tensor in tensors_in(value) if (block := self._block(tensor))))

    def mark(self, tensor: torch.Tensor, category: Category, module: str) -> int:
        if _is_wrapper(type(tensor)):
            parts = tensors_in([getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]])  # type: ignore[attr-defined]
            return sum(self.mark(part, category, module) for part in parts)
        if block := self._block(tensor):
            block.category = category
            block.module = module
        return _costs.bytes_of(tensor)

    def _watch(self, storage: torch.UntypedStorage, on_end: Callable[[int], object]) -> None:
        key = _private.storage_key(storage)
        self._watchers[key] = weakref.ref(storage, lambda _: on_end(key))

    def _track(self, storage: torch.UntypedStorage) -> Block | None:
        """A block for a storage that is new, or has a new size."""
        key = _private.storage_key(storage)
        older = self._live.get(key)
        if older and older.bytes == storage.nbytes():
            return None
        self._free(key)
        self._watch(storage, self._free)
        if storage.nbytes() == 0:
            return None
        self._clock += 1
        stack = _stack()
        module = self._owners.module() if self._step_starts else NO_MODULE
        block = Block(
            storage.nbytes(),
            self._clock,
            self._owners.category(),
            module,
            self._stacks.setdefault(stack, stack),
        )
        self._blocks.append(block)
        self._live[key] = block
        self._live_bytes += block.bytes
        return block

    def _free(self, key: int) -> None:
        self._values.forget(key)
        if (block := self._live.pop(key, None)) is None:
            return
        self._clock += 1
        block.freed = self._clock
        self._live_bytes -= block.bytes
        # Autograd adds gradients in place if nothing else holds one, but never while it is watched.
        adding = self._gradient_sum
        if adding and block in adding.reads and block.bytes == adding.makes[0].bytes:
            block.freed = adding.makes[0].born
            self._gradient_sum = None
