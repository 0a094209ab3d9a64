"""DeepSpeed, whose compiled kernels work in place, and so may do nothing."""

import os
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from .. import DryRun

CUDA_VERSION = (12, 8)


class _Kernels:
    def __getattr__(self, _name: str) -> Any:
        return lambda *_, **__: 0


def start(dry_run: "DryRun") -> None:
    def without_compiler(builder: Any) -> None:
        builder.installed_cuda_version = lambda *_, **__: CUDA_VERSION
        builder.OpBuilder.load = lambda *_, **__: _Kernels()

    def without_cann(builder: Any) -> None:
        builder.NPUOpBuilder.installed_cann_path = builder.NPUOpBuilder.installed_cann_version = (
            lambda *_, **__: "8.0"
        )

    os.environ["DS_ACCELERATOR"] = dry_run.trial.device
    hooks = {
        "ops.op_builder.builder": without_compiler,
        "ops.op_builder.npu.builder": without_cann,
        "comm.torch": lambda module: setattr(module, "build_shm_op", lambda: None),
    }
    for name, hook in hooks.items():
        wrapt.register_post_import_hook(hook, f"deepspeed.{name}")
