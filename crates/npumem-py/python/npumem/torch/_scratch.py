"""What a CPU kernel allocates while it runs, beside its results.

That depends on the processor and its libraries, so the kernel is run, on zeros, and watched.
"""

import mmap
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch

from . import _masks, _private
from ._operands import map_tensors, span_bytes, tensors_in


@dataclass(frozen=True)
class Measurement:
    scratch_bytes: int
    made_bytes: int
    # With their layouts, on "meta".
    results: tuple[Any, ...]


def may_have_any(op: Any, args: Any, kwargs: Any) -> bool:
    """On any device."""
    dtypes = {it.dtype for it in tensors_in([args, kwargs])}
    return torch.Tag.pointwise not in op.tags or len(dtypes) != 1 or dtypes.pop().is_complex


def measure(
    op: Any, args: Any, kwargs: Any, threads: int, mask_counts: Sequence[int] = ()
) -> Measurement | None:
    """Only the operands' layouts are used. None if zeros are no valid input, as for a Cholesky factorisation."""

    def zeros(tensor: torch.Tensor) -> Any:
        # Outside PyTorch's allocator, or they would count against a budget beside the real operands.
        if size := span_bytes(tensor):
            elements = torch.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), dtype=tensor.dtype)
        else:
            elements = _private.empty(0, dtype=tensor.dtype, device="cpu")
        return elements.as_strided(tensor.shape, tensor.stride())

    def prepare() -> Callable[[], Any]:
        real_args, real_kwargs = map_tensors(zeros, (args, kwargs))
        for mask, count in zip(_masks.of(op, real_args), mask_counts):
            mask.as_strided((span_bytes(mask),), (1,))[: count * span_bytes(mask) // max(mask.numel(), 1)] = (
                True
            )
        return lambda: op(
            *real_args, **{**real_kwargs, **({"device": "cpu"} if kwargs.get("device") else {})}
        )

    try:
        return watch(prepare, threads)
    except (RuntimeError, IndexError):
        return None


def _twin(result: torch.Tensor) -> torch.Tensor:
    """On "meta". A reduced loss may keep the storage of all its terms."""
    size = (
        result.untyped_storage().nbytes()
        if result.layout == torch.strided and not result.storage_offset()
        else 0
    )
    storage = torch.UntypedStorage(max(size, span_bytes(result)), device="meta")
    twin: torch.Tensor = _private.empty(0, dtype=result.dtype, device="meta")
    return twin.set_(storage, 0, result.shape, result.stride())


def watch(prepare: Callable[[], Callable[[], Any]], threads: int) -> Measurement:
    """Watches the function that `prepare` gives."""
    is_grad_enabled = torch.is_grad_enabled()

    def run() -> Measurement:
        torch.set_num_threads(threads)
        work = prepare()
        state = torch.get_rng_state()
        with torch.set_grad_enabled(is_grad_enabled):
            _private.start_watching_memory()
            try:
                result = work()
            finally:
                changes = _private.stop_watching_memory()
                torch.set_rng_state(state)
        totals = list(accumulate(changes, initial=0))
        results = map_tensors(_twin, result if type(result) is tuple else (result,))
        # The profiler's running total would keep what is freed while it does not watch.
        _private.start_watching_memory()
        del result
        _private.stop_watching_memory()
        return Measurement(max(totals) - totals[-1], totals[-1], results)

    # A new thread is free of modes, of a profiler that the user may have on, and of a fork's lost workers.
    with _private.disable_modes(), ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()
