"""Notes the kernels of one step and the storages that they make, as `mem_analysis::make_fit::Survey` reads them."""

import itertools
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from .. import _costs, _masks, _private
from .._operands import bytes_of, span_bytes, tensors_in
from .guard import Guard
from .hollow import blank_of, is_hollow
from .host import is_on_host
from .hosted import Hosted
from .kernel import Kernel
from .link import Arrival, Stored
from .operators import is_plain, kind_of
from .orders import Keys
from .values import KernelKey

# Whatever a card's allocator hands out is a multiple of this.
CARD_ROUNDING = 512
# A number that a kernel takes becomes a tensor, and a random state is one.
SMALL_SCRATCH_BYTES = 8 << 10


class Survey:
    def __init__(
        self, device: torch.device, known: set[int], weights: list[torch.Tensor], scratch: dict[Any, int]
    ) -> None:
        """`known` are the storages that the job counts by itself. `scratch` is of the kernels that were measured."""
        self._device, self._known, self._scratch = device, known, scratch
        self._weights: set[int] = set()
        self._weight_shapes: set[tuple[int, ...]] = set()
        self.add_weights(weights, set())
        self.values: list[dict[str, Any]] = []
        self.steps: list[dict[str, Any]] = []
        self.keys = Keys()
        self.is_open = True
        self.guard: Guard | None = None
        # The bytes of each storage that is really on the device, and their sum.
        self._held: dict[int, int] = {}
        self._held_bytes = 0
        # How many times larger a result could be whose size the data decides.
        self.data_growth = 1.0
        self.dimensions: set[int] = set()
        # Whether what was there before the step counts, once a kernel reads it.
        self.counts_strangers = device.type == "cpu"
        # Of those, so many bytes are counted already, though their storages are not known. Kernels write them.
        self.counted_unseen_bytes = 0
        # For each live storage: its value, its size, and what notices its end.
        self._live: dict[int, tuple[int, int, weakref.ref[torch.UntypedStorage]]] = {}
        self._loans: dict[int, tuple[int, weakref.ref[torch.UntypedStorage]]] = {}
        self._strangers: dict[int, int] = {}
        self._casts: set[int] = set()
        self._involved: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        # A weight on the host, a step that read it, and its bytes.
        self._loads: list[tuple[int | None, int, int]] = []

    def add_weights(self, weights: list[torch.Tensor], known: set[int]) -> None:
        self._weights.update(_private.storage_key(it.untyped_storage()) for it in weights if is_plain(it))
        self._weight_shapes.update(tuple(sorted(it.shape)) for it in weights)
        self._known |= known

    def meet(self, tensors: list[torch.Tensor]) -> None:
        """They are there already, and count before a kernel reads them."""
        for key, tensor in self._storages(tensors).items():
            self._read(key, tensor, True)

    def follow(self, tensors: list[torch.Tensor]) -> int:
        """They count from the start until they are freed. Gives their bytes."""
        before = self._held_bytes
        for key, tensor in self._storages(tensors).items():
            if key not in self._weights:
                self._strangers[self._make(tensor.untyped_storage(), span_bytes(tensor))] = 0
        return self._held_bytes - before

    def _storages(self, operands: Any) -> dict[int, torch.Tensor]:
        found = (it for it in tensors_in(operands) if is_plain(it) and it.device == self._device)
        return {_private.storage_key(it.untyped_storage()): it for it in found}

    def _on_end(
        self, storage: torch.UntypedStorage, act: Callable[["Survey"], object]
    ) -> weakref.ref[torch.UntypedStorage]:
        survey = weakref.ref(self)
        return weakref.ref(storage, lambda _: (it := survey()) and it.is_open and act(it))

    def _make(self, storage: torch.UntypedStorage, size: int, **facts: Any) -> int:
        key, number = _private.storage_key(storage), len(self.values)
        rounded = size if self._device.type == "cpu" else -(-size // CARD_ROUNDING) * CARD_ROUNDING
        self.values.append({"bytes": rounded, "made": len(self.steps), **facts})
        self._hold(key, 0 if is_hollow(storage) else rounded)
        self._live[key] = number, storage.nbytes(), self._on_end(storage, lambda survey: survey._end(key))
        return number

    def _end(self, key: int) -> None:
        value = self.values[self._live.pop(key)[0]]
        self._hold(key, 0)
        # Another storage may get its key.
        self._known.discard(key)
        value["released"] = max(len(self.steps), value["made"] + 1)

    def _hold(self, key: int, size: int) -> None:
        self._held_bytes += size - self._held.pop(key, 0)
        if size:
            self._held[key] = size

    def is_from_before(self, storage: torch.UntypedStorage) -> bool:
        key = _private.storage_key(storage)
        return self._live[key][0] in self._strangers if key in self._live else key not in self._loans

    def number_of(self, saved: torch.Tensor) -> int | None:
        """Autograd saves an operand before its kernel reads it."""
        return (
            self._read(_private.storage_key(saved.untyped_storage()), saved, False) if self.is_open else None
        )

    def _follow_resizes(self) -> None:
        """FSDP frees and fills its storages with no kernel."""
        for key, (number, size, reference) in list(self._live.items()):
            if (storage := reference()) is not None and storage.nbytes() != size:
                self.values[number].update(
                    made=self._strangers.get(number, self.values[number]["made"]), is_taped=False
                )
                self._end(key)
                self._make(storage, storage.nbytes())

    def _read(self, key: int, tensor: torch.Tensor, is_written: bool) -> int | None:
        if key in self._weights or is_on_host(tensor):
            return None
        if key in self._loans:
            return self._loans[key][0]
        if key not in self._live:
            # A batch may be a slice of all the data, but a part of a buffer is no use without the rest.
            size = tensor.untyped_storage().nbytes() if is_written else span_bytes(tensor)
            size *= self.counts_strangers and key not in self._known
            if is_written and size <= self.counted_unseen_bytes:
                self.counted_unseen_bytes, size = self.counted_unseen_bytes - size, 0
            self._strangers[self._make(tensor.untyped_storage(), size, made=0)] = len(self.steps)
        return self._live[key][0]

    def run(
        self, op: Any, args: Any, kwargs: Any, key: KernelKey | None = None, is_scripts: bool = False
    ) -> Any:
        """With a key, the kernel is on a tape. One of the script's may have nothing to do with the step."""
        kind = kind_of(op)
        if kind.is_view or not self.is_open:
            return op(*args, **kwargs)
        self._follow_resizes()
        kernel = Kernel(op, args, kwargs, can_count_masks=self.guard is not None)
        operands = self._storages(kernel.operands)
        written = kind.written(args, kwargs)
        numbers = {at: self._read(at, it, at in self._storages(written)) for at, it in operands.items()}
        loaded = 0 if any(isinstance(it, Hosted) for it in written) else self._note_load(kernel)
        is_involved = not is_scripts or self.is_dry or self._is_involved(kernel.operands)
        result, scratch = self._guarded(kernel, loaded) if is_involved else self._measured(kernel)
        if is_involved:
            self._involved.update(it.untyped_storage() for it in self._storages([result, written]).values())
        if key and torch.Tag.dynamic_output_shape in op.tags:
            self._note_data_growth(kind.name, args, result)
        written = [it for it in written if self._storages(it).keys() - self._weights]
        read = self._storages([kind.for_repeat(args)[kind.overwrites(args) :], kwargs])
        reads = [number for storage in read if (number := numbers[storage]) is not None]
        for place, tensor in enumerate(written if key and written else tensors_in(result)):
            for storage in self._storages(tensor):
                if storage in operands and not (
                    key and written and self.values[numbers[storage] or 0].get("is_taped")
                ):
                    continue
                if storage in self._live:
                    self._end(storage)
                self.dimensions.update(tensor.shape)
                is_fixed = tuple(sorted(tensor.shape)) in self._weight_shapes
                number = self._make(
                    tensor.untyped_storage(),
                    tensor.untyped_storage().nbytes(),
                    is_taped=bool(key),
                    is_fixed=is_fixed,
                )
                if key:
                    self.keys.values[number] = key, place
                if kind.name == "_to_copy" and not reads and torch.is_autocast_cache_enabled():
                    self._casts.add(number)
        is_on_device = all(
            isinstance(it, Hosted) or not it.dim() or self._storages(it) for it in kernel.operands
        )
        can_repeat = key and is_on_device and kind.can_repeat(args, kwargs) and (not kind.writes or written)
        if key:
            self.keys.kernels[len(self.steps)] = key
        cost = _costs.of(op, args, kwargs, result) if is_on_device else (0, 0, 0)
        self.steps.append(
            {
                "cost": cost,
                "scratch_bytes": scratch + loaded + SMALL_SCRATCH_BYTES,
                "reads": reads,
                "can_repeat": bool(can_repeat),
            }
        )
        return result

    def _is_involved(self, operands: list[torch.Tensor]) -> bool:
        """What the script makes from nothing of the step's, such as its next batch, does not make it run dry."""
        plain = [it for it in operands if is_plain(it)]
        is_made_of_it = any(it.untyped_storage() in self._involved or blank_of(it) for it in plain)
        return is_made_of_it or not self._weights.isdisjoint(self._storages(plain))

    def _note_load(self, kernel: Kernel) -> int:
        """The bytes that come from the host for the next kernel."""
        hosted = [it.stored for it in kernel.operands if isinstance(it, Hosted)]
        if len(hosted) == 1:
            self._loads.append((hosted[0].owner, len(self.steps), len(hosted[0].bytes)))
        return max((len(it.bytes) for it in hosted), default=0)

    def forget_loads(self, returned: set[int]) -> None:
        """Of the weights that were on the host only for this survey."""
        for owner, step, size in self._loads:
            if owner in returned:
                self.steps[step]["scratch_bytes"] -= size

    def _note_data_growth(self, name: str, args: Any, result: Any) -> None:
        if name != "index" or any(it.element_size() == 1 for it in tensors_in(args[1])):
            found = len(tensors_in(result)[0]) if name == "nonzero" else tensors_in(result)[0].numel()
            self.data_growth = max(self.data_growth, tensors_in(args)[0].numel() / max(found, 1))

    def _guarded(self, kernel: Kernel, loaded: int) -> tuple[Any, int]:
        """Its result, and its scratch. So many bytes of its operands are `loaded` from the host for it."""
        if not (guard := self.guard):
            return self._measured(kernel)
        held = self._held_bytes + loaded + SMALL_SCRATCH_BYTES
        if guard.allows_kernel(held, kernel):
            # On the CPU, it is now measured.
            scratch = kernel.scratch_bytes(self._device, self._scratch) or 0
            if guard.allows_kernel(held + scratch, kernel):
                with guard.trying():
                    return self._measured(kernel)
        assert guard.remainder
        result, scratch = guard.remainder.run(kernel.op, kernel.args, kernel.kwargs)
        has_masks = _masks.of(kernel.op, kernel.args)
        return result, scratch if has_masks else self._scratch.get(kernel.signature, scratch)

    def _measured(self, kernel: Kernel) -> tuple[Any, int]:
        if (scratch := kernel.scratch_bytes(self._device, self._scratch)) is not None:
            return kernel.run(), scratch
        before, old = self._allocated_so_far(), self._storages(kernel.operands)
        result = kernel.run()
        made = bytes_of([it for key, it in self._storages(result).items() if key not in old])
        self._scratch[kernel.key] = max(0, self._allocated_so_far() - before - made)
        return result, self._scratch[kernel.key]

    def _allocated_so_far(self) -> int:
        statistics = getattr(torch, self._device.type).memory_stats(self._device)
        return int(statistics.get("allocated_bytes.all.allocated", 0))

    def end_call(self) -> None:
        """What outlasts the model's call can be written unseen, so no kernel that reads or makes it runs again."""
        exposed = {number for number, *_ in self._live.values()} - self._casts
        for step in self.steps:
            if any(it in exposed or not self.values[it].get("is_taped") for it in step.get("reads", ())):
                step["can_repeat"] = False
        for value in (self.values[it] for it in exposed if self.values[it].get("is_taped")):
            self.steps[value["made"]]["can_repeat"] = False

    def explaining(self) -> AbstractContextManager[None]:
        return self.guard.explaining() if self.guard else nullcontext()

    def load(self, stored: Stored, load: Callable[[], Arrival]) -> torch.UntypedStorage:
        """A saved tensor that comes back from the host."""
        guard, size = self.guard, len(stored.bytes)
        if not (guard and self.is_open) or blank_of(stored.bytes):
            return load().wait()
        if guard.allows(self._held_bytes + size):
            with guard.trying():
                return load().wait()
        assert guard.remainder
        return guard.remainder.new_storage(size)

    @property
    def is_dry(self) -> bool:
        """Whether it has reached the budget, and will end in a refusal."""
        return bool(self.guard and self.guard.remainder)

    def borrow(self, number: int | None, storage: torch.UntypedStorage, key: KernelKey) -> None:
        if number is None or not self.is_open:
            return
        place, storage_key = len(self.steps), _private.storage_key(storage)
        is_new = storage_key not in self._live and storage_key not in self._loans
        self.keys.saves[place] = key
        self.steps.append({"borrows": (number, None if is_new else place + 1)})

        def end(survey: Survey) -> None:
            del survey._loans[storage_key]
            survey._hold(storage_key, 0)
            survey.steps[place]["borrows"] = number, len(survey.steps)

        if is_new:
            self._hold(storage_key, 0 if is_hollow(storage) else self.values[number]["bytes"])
            self._loans[storage_key] = number, self._on_end(storage, end)

    def note_gradient(self, gradient: torch.Tensor) -> None:
        for key in self._storages(gradient).keys() & self._live.keys():
            if (number := self._live[key][0]) not in self._strangers:
                self.values[number]["is_gradient"] = True

    def left_bytes(self) -> int:
        """What the step has made and not yet released, but for gradients."""
        return sum(it["bytes"] for it in self.values if not {"released", "is_gradient"} & it.keys())

    def peak_bytes(self) -> int:
        changes = [0] * (len(self.steps) + 2)
        for value in self.values:
            changes[value["made"]] += value["bytes"]
            changes[value.get("released", -1)] -= value["bytes"]
        totals = zip(itertools.accumulate(changes), self.steps)
        return max((total + step.get("scratch_bytes", 0) for total, step in totals), default=0)

    def close(self) -> dict[str, Any]:
        self.is_open = False
        self._live.clear()
        self._loans.clear()
        return {"values": self.values, "steps": [*self.steps, {}]}
