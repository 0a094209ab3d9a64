"""Hugging Face's transformers."""

import sys
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from .. import DryRun


def start(dry_run: "DryRun") -> None:
    def forget_devices(checks: Any) -> None:
        """It remembers what it found before there was a card."""
        for name, check in vars(checks).items():
            if name.startswith("is_torch_") and hasattr(check, "cache_clear"):
                check.cache_clear()

    def follow_device(attention: Any) -> None:
        attention._is_torch_npu_available = dry_run.trial.device == "npu"

    wrapt.register_post_import_hook(forget_devices, "transformers.utils.import_utils")
    wrapt.register_post_import_hook(follow_device, "transformers.integrations.sdpa_attention")


def describe(dry_run: "DryRun") -> None:
    if library := sys.modules.get("transformers"):
        dry_run.ledger.recipe["transformers"] = library.__version__
