"""What other libraries need in order to run on a dry run's card. Each is patched when the code imports it."""

from typing import TYPE_CHECKING

from . import (
    attention,
    deepspeed,
    downloads,
    loaders,
    make_fit,
    meshes,
    pool,
    quantized,
    torch_npu,
    transformers,
)

if TYPE_CHECKING:
    from .. import DryRun


def start(dry_run: "DryRun") -> None:
    for library in (
        attention,
        deepspeed,
        downloads,
        loaders,
        make_fit,
        meshes,
        pool,
        quantized,
        torch_npu,
        transformers,
    ):
        library.start(dry_run)


def describe(dry_run: "DryRun") -> None:
    make_fit.describe(dry_run)
    transformers.describe(dry_run)
