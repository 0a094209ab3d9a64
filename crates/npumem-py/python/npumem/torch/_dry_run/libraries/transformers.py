"""Hugging Face's transformers."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt

from ..kernels import npu_operators
from ..patching import replace_everywhere
from . import attention, pretrained
from .generation import Generation

if TYPE_CHECKING:
    from .. import DryRun

FLASH_CHECKS = (
    "is_flash_attn_2_available",
    "is_flash_attn_greater_or_equal",
    "is_flash_attn_greater_or_equal_2_10",
)
MODELS_FLASH_CHECKS = ("_flash_attn_can_dispatch", "_flash_attn_2_can_dispatch")


def start(dry_run: "DryRun") -> None:
    device = dry_run.trial.device

    def forget_devices(checks: Any) -> None:
        """It remembers what it found before there was a card."""
        for name, check in vars(checks).items():
            if name.startswith("is_torch_") and hasattr(check, "cache_clear"):
                check.cache_clear()

    def with_flash(initialise: Any, model: Any, args: Any, kwargs: Any) -> None:
        config = args[0] if args else kwargs["config"]
        if device != "cpu" and "flash" in str(getattr(config, "_attn_implementation", "")):
            config._attn_implementation = "flash_attention_2"
            _provide_flash(type(model), device)
        initialise(*args, **kwargs)

    def patch_models(module: Any) -> None:
        module.PreTrainedModel.from_pretrained = classmethod(
            lambda *args, **named: pretrained.load(dry_run, *args, **named)
        )
        wrapt.wrap_function_wrapper(module.PreTrainedModel, "__init__", with_flash)

    hooks: dict[str, Callable[[ModuleType], object]] = {
        "utils.import_utils": forget_devices,
        "integrations.sdpa_attention": lambda module: setattr(
            module, "_is_torch_npu_available", device == "npu"
        ),
        "integrations.npu_flash_attention": lambda module: vars(module).update(
            npu_fusion_attention=npu_operators.npu_fusion_attention,
            npu_rotary_mul=npu_operators.npu_rotary_mul,
        ),
        "modeling_utils": patch_models,
        "generation.utils": Generation(dry_run).start,
    }
    for name, hook in hooks.items():
        wrapt.register_post_import_hook(hook, f"transformers.{name}")


def _provide_flash(kind: type, device: str) -> None:
    checks = sys.modules["transformers.utils.import_utils"]
    for name in MODELS_FLASH_CHECKS:
        setattr(kind, name, lambda *_, **__: True)
    if device == "cuda" and not isinstance(checks.is_flash_attn_2_available, wrapt.FunctionWrapper):
        attention.provide_flash_attn()
        for name in filter(vars(checks).get, FLASH_CHECKS):
            replace_everywhere(checks, name, lambda *_: True)
        replace_everywhere(checks, "is_kernels_available", lambda *_: False)


def describe(dry_run: "DryRun") -> None:
    if library := sys.modules.get("transformers"):
        dry_run.ledger.recipe["transformers"] = library.__version__
