"""PyTorch does not compile recurrent layers. It may then never call the backend, so this watches the compiler."""

import warnings
import weakref

from .. import _private

REFUSAL = "RNN, GRU, or LSTM"


def warn_while_alive(backend: object) -> None:
    """Warns once, if the compiler meets such a layer."""
    before = _refusals()
    watcher = weakref.ref(backend)
    has_warned = False

    def check(*_: object) -> None:
        nonlocal has_warned
        if not has_warned and watcher() is not None and _refusals() > before:
            has_warned = True
            warnings.warn(
                "npumem: PyTorch does not compile RNN, GRU or LSTM layers. They keep all their activations, and the "
                "budget does not cover them. Try checkpointing them.",
                stacklevel=1,
            )

    _private.after_compiling(check)


def _refusals() -> int:
    reasons = _private.dynamo_counters["unimplemented"] + _private.dynamo_counters["graph_break"]
    return sum(count for reason, count in reasons.items() if REFUSAL in reason)
