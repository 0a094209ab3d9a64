"""Replaces a library's functions."""

import sys
from typing import Any

import wrapt


def replace_everywhere(module: Any, name: str, wrapper: Any) -> None:
    """Also in the modules that have imported it by name. `wrapper` is as `wrapt` calls it."""
    real = getattr(module, name)
    wrapped = wrapt.FunctionWrapper(real, wrapper)
    for other in list(sys.modules.values()):
        names = getattr(other, "__dict__", {})
        for alias in (name, f"safe_{name}"):
            if names.get(alias) is real:
                names[alias] = wrapped
