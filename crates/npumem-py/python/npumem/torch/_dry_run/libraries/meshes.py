"""Device meshes, on which FSDP2 and DTensor shard."""

from typing import TYPE_CHECKING, Any

import torch
import wrapt

if TYPE_CHECKING:
    from .. import DryRun


def start(dry_run: "DryRun") -> None:
    def patch(module: Any) -> None:
        # A step's mesh is on its device, whatever it was made for.
        if dry_run.trial.is_step or dry_run.trial.device == "npu":
            is_kept = lambda kind: kind == "cpu" and not dry_run.trial.is_step
            module.DeviceMesh.device_type = property(
                lambda mesh: "cpu" if is_kept(vars(mesh).get("_device_type")) else dry_run.trial.device,
                lambda mesh, kind: vars(mesh).update(_device_type=kind),
            )

    if torch.distributed.is_available():
        wrapt.register_post_import_hook(patch, "torch.distributed.device_mesh")
