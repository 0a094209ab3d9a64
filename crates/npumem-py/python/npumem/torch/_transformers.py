"""Hugging Face's library, which is optional."""

import importlib
import importlib.util
import sys
from typing import Any


def module(name: str) -> Any:
    """None if the library is not installed."""
    is_installed = "transformers" in sys.modules or importlib.util.find_spec("transformers")
    return importlib.import_module(f"transformers.{name}") if is_installed else None
