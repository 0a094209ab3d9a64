"""torch_npu, which a dry run on Ascend has without its being installed."""

from typing import TYPE_CHECKING

import torch

from ..driver import module_named

if TYPE_CHECKING:
    from .. import DryRun


def start(dry_run: "DryRun") -> None:
    if dry_run.trial.device != "npu":
        return
    package = module_named("torch_npu")
    package.npu = torch.npu  # type: ignore[attr-defined]
    package.__version__ = torch.__version__
    module_named("torch_npu.contrib.transfer_to_npu")
