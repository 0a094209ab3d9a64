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


class Scratch:
    def __init__(self) -> None:
        self._known: dict[str, int] = {}

    def bytes(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
        """0 on a card, and for operators that are not PyTorch's own, which may do more than compute."""
        if op.namespace != "aten" or any(
            tensor.device.type != "cpu" for tensor in tensors_in([args, kwargs])
        ):
            return 0
        layouts = _private.tree_map_only(
            torch.Tensor,
            lambda tensor: _Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype),
            (args, dict(kwargs)),
        )
        key = f"{op}{layouts}"
        if key not in self._known:
            # A new thread is free of the compiler's tracing, and of a profiler that the user may have on.
            with ThreadPoolExecutor(1) as thread:
                self._known[key] = thread.submit(_measure, op, layouts, torch.get_num_threads()).result()
        return self._known[key]


def _measure(op: Any, layouts: Any, threads: int) -> int:
    torch.set_num_threads(threads)
    args, kwargs = _private.tree_map_only(_Layout, _Layout.zeros, layouts)
    with torch.random.fork_rng(devices=[]):
        _private.start_watching_memory()
        try:
            result = op(*args, **kwargs)
        except (RuntimeError, IndexError):
            # Zeros are no valid input for some, such as a Cholesky factorisation.
            result = None
        finally:
            changes = _private.stop_watching_memory()
    totals = list(accumulate(changes, initial=0))
    return 0 if result is None else max(totals) - totals[-1]
