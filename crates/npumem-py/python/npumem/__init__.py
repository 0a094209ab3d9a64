"""Will a model fit, why did it run out of memory, and where did the NaN begin?

Each function is a command of `npumem`: its flags are keywords, and its JSON keys are attributes.
`npumem.torch` works on live PyTorch code, and is imported only when it is used.
"""

import typing as _typing

from . import _native
from ._answer import Answer
from ._commands import cards, check, diagnose, diff, fit, plan, replay, scan
from ._estimate.jobs import estimate
from ._native import Error

__all__ = [
    "Answer",
    "Error",
    "cards",
    "check",
    "diagnose",
    "diff",
    "estimate",
    "fit",
    "plan",
    "replay",
    "scan",
]
__version__ = _native.VERSION

if _typing.TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name == "torch":
            import importlib

            return importlib.import_module("npumem.torch")
        raise AttributeError(f"module 'npumem' has no attribute '{name}'")
