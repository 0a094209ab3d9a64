"""Device meshes, on which FSDP2 and DTensor shard."""

from typing import TYPE_CHECKING, Any

import torch
import wrapt

from ..patching import replace_everywhere

if TYPE_CHECKING:
    from .. import DryRun


def start(dry_run: "DryRun") -> None:
    def patch(module: Any) -> None:
        # A step's mesh is on its device, whatever it was made for.
        if dry_run.trial.is_step or dry_run.trial.device == "npu":
            is_kept: Any = lambda kind: kind == "cpu" and not dry_run.trial.is_step
            module.DeviceMesh.device_type = property(
                lambda mesh: "cpu" if is_kept(vars(mesh).get("_device_type")) else dry_run.trial.device,
                lambda mesh, kind: vars(mesh).update(_device_type=kind),
            )

    def without_generators(module: Any) -> None:
        """Each rank would set its card's generator apart from the others'."""
        replace_everywhere(module, "is_rng_supported_mesh", lambda *_: False)

    if torch.distributed.is_available():
        wrapt.register_post_import_hook(without_generators, "torch.distributed.tensor._random")
        wrapt.register_post_import_hook(patch, "torch.distributed.device_mesh")
