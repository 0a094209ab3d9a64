"""Will a model fit, why did it run out of memory, and where did the NaN begin?

Each function is a command of `npumem`: its flags are keywords, and its JSON keys are attributes.
`npumem.torch` works on live PyTorch code, and is imported only when it is used.
"""

import importlib
from types import ModuleType

from ._answer import Answer
from ._commands import check, diff, fit, plan, replay, scan
from ._native import VERSION, Error

__all__ = ["Answer", "Error", "check", "diff", "fit", "plan", "replay", "scan"]
__version__ = VERSION


def __getattr__(name: str) -> ModuleType:
    if name == "torch":
        return importlib.import_module("npumem.torch")
    raise AttributeError(f"module 'npumem' has no attribute '{name}'")
