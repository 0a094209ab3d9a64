"""Libraries take other paths when they notice fake tensors. A dry run must take the real job's."""

from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch

from .. import _transformers


def hide_the_dry_run(stack: ExitStack) -> None:
    # `module.to(dtype)` swaps fake parameters, which fails as the fake mode refers to them. Real ones get new data.
    stack.enter_context(mock.patch.object(torch.utils, "swap_tensors", _set_data))
    if checks := _transformers.module("utils.import_utils"):
        stack.enter_context(mock.patch.object(checks, "is_fake_tensor", lambda _: False, create=True))


def _set_data(old: Any, new: Any) -> None:
    old.data = new.data
