"""Finds objects that the script has made and never showed us."""

import gc
from typing import Any


def all_alive(kind: type) -> list[Any]:
    # `isinstance` would wake lazy modules.
    return [it for it in gc.get_objects() if issubclass(type(it), kind)]
