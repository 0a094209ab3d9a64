"""The settings that the code itself has for its memory, and what a trial changes of them."""

import argparse
import re
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import wrapt
from torch.utils.checkpoint import checkpoint

if TYPE_CHECKING:
    from . import DryRun

# What a flag is for, by its name. The first that matches counts.
ROLES = {
    "evaluation_batch": re.compile(r"(eval|test|val(id(ation)?)?)[-_]?(batch([-_]?size)?|bs)$"),
    "accumulation": re.compile(r"(?<!eval_)accum"),
    "batch": re.compile(r"(?<!global_)(?<!total_)(batch([-_]?size)?|\bbs|bsz|mbs)(_per_\w+)?$"),
    "checkpointing": re.compile(
        r"(^|grad\w*|activation|use)[-_]?(checkpointing|ckpt$)|grad\w*[-_]checkpoint|recompute"
    ),
}
OF_TRAINER = {
    "batch": "per_device_train_batch_size",
    "evaluation_batch": "per_device_eval_batch_size",
    "accumulation": "gradient_accumulation_steps",
    "checkpointing": "gradient_checkpointing",
}
OF_LOADER = "batch_size"


class Knobs:
    def __init__(self, dry_run: "DryRun") -> None:
        self._dry_run = dry_run
        # For each role: a name, whether that is one of the script's flags, and a value.
        self._found: dict[str, tuple[str, bool, int]] = {}
        self._loader_size: int | None = None
        self._has_checkpointed = False

    def start(self) -> None:
        wrapt.wrap_function_wrapper(argparse.ArgumentParser, "parse_known_args", self._parsed)
        wrapt.register_post_import_hook(self._watch_trainer, "transformers.trainer")
        for owner in (torch.optim.Optimizer, torch.nn.Module):
            wrapt.wrap_function_wrapper(owner, "zero_grad", self._zero_grad)
        self._dry_run.owners.on_call = self._before_model

    def describe(self) -> dict[str, Any]:
        for argument in sys.argv[1:] if not self._dry_run.trial.is_step else ():
            name, _, value = argument.partition("=")
            if value.isdigit():
                self._note(name, name, int(value))
        if self._loader_size:
            self._found.setdefault("batch", (OF_LOADER, False, self._loader_size))
        return {role: dict(zip(("name", "is_flag", "value"), knob)) for role, knob in self._found.items()}

    def _note(self, name: str, flag: str, value: Any) -> None:
        role = next(
            (role for role, pattern in ROLES.items() if pattern.search(name.replace("-", "_").lstrip("_"))),
            None,
        )
        if role and isinstance(value, int) and (role == "checkpointing") == isinstance(value, bool):
            self._found.setdefault(role, (flag, True, int(value)))

    def _parsed(self, parse: Any, parser: Any, args: Any, kwargs: Any) -> Any:
        result = parse(*args, **kwargs)
        for action in parser._actions:
            if action.option_strings:
                self._note(
                    action.dest, max(action.option_strings, key=len), getattr(result[0], action.dest, None)
                )
        return result

    def _watch_trainer(self, module: Any) -> None:
        def initialise(real: Any, trainer: Any, args: Any, kwargs: Any) -> None:
            if settings := args[1] if len(args) > 1 else kwargs.get("args"):
                for role, name in OF_TRAINER.items():
                    setattr(settings, name, self._dry_run.trial.settings.get(name, getattr(settings, name)))
                    self._found.setdefault(role, (name, False, int(getattr(settings, name))))
            self._dry_run.ledger.recipe["has_trainer"] = True
            real(*args, **kwargs)

        wrapt.wrap_function_wrapper(module.Trainer, "__init__", initialise)

    def note_loader(self, loader: Any) -> None:
        """The one that feeds the first backward pass."""
        if not self._dry_run.owners.passes:
            self._loader_size = loader.batch_size

    def loader_size(self, size: int) -> int:
        return min(size, self._dry_run.trial.settings.get(OF_LOADER, size))

    def _zero_grad(self, zero: Any, _owner: Any, args: Any, kwargs: Any) -> None:
        """Gradients that stay take what those of an earlier batch would."""
        zero(set_to_none=False) if self._dry_run.trial.accumulates else zero(*args, **kwargs)

    def _before_model(self, model: torch.nn.Module) -> None:
        if (
            self._dry_run.trial.checkpoints
            and model.training
            and torch.is_grad_enabled()
            and not self._has_checkpointed
        ):
            self._has_checkpointed = True
            checkpoint_layers(model)


def checkpoint_layers(model: torch.nn.Module) -> None:
    """As transformers does where it can, and else each layer of the outermost lists."""
    able = next(
        (part for part in model.modules() if getattr(part, "supports_gradient_checkpointing", False)), None
    )
    if able:
        # transformers has renamed it.
        names = ("activation_checkpointing_enable", "gradient_checkpointing_enable")
        next(getattr(able, it) for it in names if hasattr(able, it))({"use_reentrant": False})
        return
    layers = [part for part in model.children() if next(part.children(), None)]
    if not isinstance(model, torch.nn.ModuleList | torch.nn.Sequential) or len(layers) < 2:
        for part in layers:
            checkpoint_layers(part)
        return
    for layer in layers:
        layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
