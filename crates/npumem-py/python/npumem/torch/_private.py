"""Every private name of PyTorch's that this package uses. Each is looked up when it is first needed."""

import importlib
from typing import Any

import torch

from .._native import Error

TESTED_VERSION = "2.14"

# Our name, and its module and attribute path in PyTorch.
_NAMES = {
    "FakeTensorMode": ("torch._subclasses.fake_tensor", "FakeTensorMode"),
}


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    module, path = _NAMES[name]
    try:
        found: Any = importlib.import_module(module)
        for attribute in path.split("."):
            found = getattr(found, attribute)
    except (ImportError, AttributeError) as error:
        raise Error(
            f"PyTorch {torch.__version__} lacks `{module}.{path}`, which npumem needs here; "
            f"install torch {TESTED_VERSION}, with which npumem is tested"
        ) from error
    globals()[name] = found
    return found
