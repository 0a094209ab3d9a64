"""What a CPU kernel allocates while it runs, beside its results.

That depends on the processor and its libraries, so each distinct kernel is run once, on zeros, and watched.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch

from . import _private
from ._costs import tensors_in


@dataclass(frozen=True)
class _Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    def zeros(self) -> torch.Tensor:
        elements = 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides) if size)
        return torch.zeros(elements, dtype=self.dtype).as_strided(self.shape, self.strides)


@dataclass(frozen=True)
class Measurement:
    scratch_bytes: int = 0
    result_bytes: tuple[int, ...] = ()


class Scratch:
    def __init__(self) -> None:
        self._known: dict[str, Measurement] = {}

    def bytes(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
        return self.measure(op, args, kwargs).scratch_bytes

    def measure(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Measurement:
        """Nothing on a card, and for operators that are not PyTorch's own, which may do more than compute."""
        if op.namespace != "aten" or any(
            tensor.device.type != "cpu" for tensor in tensors_in([args, kwargs])
        ):
            return Measurement()
        layouts = _private.tree_map_only(
            torch.Tensor,
            lambda tensor: _Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype),
            (args, dict(kwargs)),
        )
        settings = (torch.get_num_threads(), torch.is_grad_enabled())
        key = f"{op}{layouts}{settings}"
        if key not in self._known:
            # A new thread is free of the compiler's tracing, and of a profiler that the user may have on.
            with ThreadPoolExecutor(1) as thread:
                self._known[key] = thread.submit(_measure, op, layouts, *settings).result()
        return self._known[key]


def _measure(op: Any, layouts: Any, threads: int, is_grad_enabled: bool) -> Measurement:
    torch.set_num_threads(threads)
    args, kwargs = _private.tree_map_only(_Layout, _Layout.zeros, layouts)
    with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(is_grad_enabled):
        _private.start_watching_memory()
        try:
            result = op(*args, **kwargs)
        except (RuntimeError, IndexError):
            # Zeros are no valid input for some, such as a Cholesky factorisation.
            result = None
        finally:
            changes = _private.stop_watching_memory()
    if result is None:
        return Measurement()
    totals = list(accumulate(changes, initial=0))
    sizes = tuple(tensor.untyped_storage().nbytes() for tensor in tensors_in(result))
    return Measurement(max(totals) - totals[-1], sizes)
