"""torch_npu, which a dry run on Ascend has without its being installed."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any
from unittest.mock import MagicMock

import torch

from ..driver import module_named
from ..kernels import npu_operators
from ..sizes import Unsized

if TYPE_CHECKING:
    from .. import DryRun

UNSIZED = "A dry run cannot size `torch_npu.{}`, so the rest was not seen. Record a real step instead."
# They work on all the parameters at once, as `foreach` does.
FUSED_OPTIMIZERS = ("Adam", "AdamW", "SGD", "Adadelta", "RMSprop")
# CANN's number for ND.
PLAIN_FORMAT = 2


def start(dry_run: "DryRun") -> None:
    if dry_run.trial.device != "npu":
        return

    def unsized(name: str, *_: Any, **__: Any) -> None:
        dry_run.ledger.miss(UNSIZED.format(name))
        raise Unsized

    def other_operator(name: str) -> Any:
        if not name.startswith(("npu_", "_npu_")):
            raise AttributeError(f"a dry run's torch_npu has no `{name}`")
        return partial(unsized, name)

    package = module_named("torch_npu")
    names = vars(package)
    if "__file__" not in names:
        torch.ops.npu = package  # type: ignore[attr-defined]
        package.__file__ = __file__
    names.update({name: other_operator(name) for name in names if name.startswith("npu_")})
    names.update(
        {
            name: stand_in
            for name, stand_in in vars(npu_operators).items()
            if name.startswith(("npu_", "fast_"))
        }
    )
    names.update(npu=torch.npu, __version__=torch.__version__, __getattr__=other_operator)  # type: ignore[attr-defined]
    names.update(get_npu_format=lambda _: PLAIN_FORMAT)
    for name in ("npu", "npu.amp"):
        sys.modules[f"torch_npu.{name}"] = module_named(torch.npu.__name__ + name.removeprefix("npu"))  # type: ignore[attr-defined]
    module_named("torch_npu.contrib.transfer_to_npu")
    module_named("torch_npu.profiler").__getattr__ = _inert
    for name in FUSED_OPTIMIZERS:
        setattr(module_named("torch_npu.optim"), f"NpuFused{name}", getattr(torch.optim, name))


def _inert(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return MagicMock()
