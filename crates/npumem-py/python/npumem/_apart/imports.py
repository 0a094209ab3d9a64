"""A fork's slow imports, which its parent follows meanwhile so that the next fork is spared them."""

import importlib
import io
import os
import sys
from contextlib import suppress
from typing import Any

# Importing these changes nothing but the time that later imports take.
HARMLESS = ("transformers.", "peft.", "timm.", "torchvision.", "diffusers.", "torch.distributed.")


class _Teller:
    def __init__(self, pipe: int) -> None:
        self._pipe = pipe

    def find_spec(self, name: str, *_: Any) -> None:
        if name.startswith(HARMLESS):
            with suppress(BlockingIOError):
                os.write(self._pipe, f"{name}\n".encode())


def tell(pipe: int) -> None:
    os.set_blocking(pipe, False)
    sys.meta_path.insert(0, _Teller(pipe))


class Follower(io.TextIOBase):
    def write(self, names: str) -> int:
        for name in names.split():
            with suppress(Exception):
                importlib.import_module(name)
        return len(names)
