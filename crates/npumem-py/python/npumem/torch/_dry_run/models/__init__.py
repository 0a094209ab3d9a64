"""The step of a model that is given by its name: its real architecture, from its configuration alone."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

from ...._estimate.trial import Report, Trial
from ...._native import Error
from .. import DryRun, steps
from . import serving, training

# In the order in which they are tried.
KINDS = ("CausalLM", "ImageTextToText", "Seq2SeqLM", "MaskedLM")


def prepare(_dry_run: DryRun, _trial: Trial) -> None:
    with suppress(ImportError):
        from transformers import PreTrainedModel  # noqa: F401


def run(dry_run: DryRun, trial: Trial) -> Report:
    assert trial.model
    config, kind = _read(trial.model["name"])
    make_step = training.make_step if trial.model["train"] else serving.make_step
    return dry_run.run(partial(steps.run_steps, partial(make_step, dry_run, config, kind), dry_run), trial)


def _read(name: str) -> tuple[Any, Any]:
    try:
        import transformers
    except ImportError:
        raise Error("a model's name needs transformers; run `pip install transformers`") from None
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        remedy = (
            "check the file" if os.path.exists(name) else "give a name on the hub, a folder or a config.json"
        )
        raise Error(
            f"{name}: cannot read its configuration; {remedy}. transformers says: {str(error).splitlines()[0]}"
        ) from None
    for kind in (getattr(transformers, f"AutoModelFor{kind}") for kind in KINDS):
        if (
            type(config) in kind._model_mapping
            and (config.is_encoder_decoder or not _is_encoder(config)) == ("Masked" not in kind.__name__)
            and config.is_encoder_decoder <= ("Causal" not in kind.__name__)
        ):
            return config, kind
    raise Error(f"{name}: `{config.model_type}` is no language model; estimate a script that trains it")


def _is_encoder(config: Any) -> bool:
    import transformers

    return type(config) in transformers.AutoModelForMaskedLM._model_mapping and not getattr(
        config, "is_decoder", False
    )
