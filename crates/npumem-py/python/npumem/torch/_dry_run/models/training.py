"""A step of fine-tuning, as transformers' Trainer and peft would run it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .. import groups
from ..knobs import checkpoint_layers
from ..libraries import pretrained, quantized

if TYPE_CHECKING:
    from .. import DryRun


class Lora(nn.Module):
    """As peft's: its adapters are in float32, and it casts their input."""

    def __init__(self, base: Any, rank: int) -> None:
        super().__init__()
        inputs, outputs = (
            (base.in_features, base.out_features) if isinstance(base, nn.Linear) else base.weight.shape
        )
        self.base_layer = base
        self.lora_A, self.lora_B = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs, bias=False)

    @property
    def weight(self) -> Any:
        return self.base_layer.weight

    def forward(self, input: torch.Tensor) -> Any:
        result = self.base_layer(input)
        dtype = result.dtype
        if not isinstance(self.base_layer, quantized.Packed) or not torch.is_autocast_enabled(
            input.device.type
        ):
            input = input.float()
        result = result + self.lora_B(self.lora_A(input)) * 2.0
        return result.to(dtype)


class AdamW8bit(torch.optim.Optimizer):
    def __init__(self, weights: Any) -> None:
        super().__init__(weights, {})

    def step(self, closure: Any = None) -> Any:
        quantized.step_in_8_bits(self)


OPTIMIZERS: dict[str, Callable[[Any], torch.optim.Optimizer]] = {
    "adamw": lambda weights: torch.optim.AdamW(weights, fused=True),
    "adamw-8bit": AdamW8bit,
    "sgd": torch.optim.SGD,
}


def make_step(dry_run: "DryRun", config: Any, kind: Any) -> Callable[[], None]:
    trial = dry_run.trial
    assert trial.model
    recipe = trial.model
    with torch.device("meta"):
        model = _built(dry_run, config, kind, recipe)
    if trial.ranks and trial.ranks > 1:
        _shard(model, trial.ranks, trial.device)
    model.to_empty(device=trial.device)
    if not trial.ranks or trial.ranks == 1:
        model.tie_weights()
    if recipe["checkpointing"]:
        checkpoint_layers(model)
    weights = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = OPTIMIZERS[recipe["optimizer"]](weights)
    tokens = torch.ones(recipe["batch"], recipe["seq"], dtype=torch.int64, device=trial.device)
    no_cache = (
        {"use_cache": False}
        if hasattr(config.get_text_config(), "use_cache") and "Masked" not in kind.__name__
        else {}
    )

    def step() -> None:
        for _ in range(min(2, recipe["accumulate"])):
            with torch.autocast(trial.device, torch.bfloat16):
                loss = model(input_ids=tokens, labels=tokens, **no_cache).loss
            loss.backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def _built(dry_run: "DryRun", config: Any, kind: Any, recipe: dict[str, Any]) -> Any:
    from transformers import BitsAndBytesConfig
    from transformers.pytorch_utils import Conv1D

    model = pretrained.built(
        kind._model_mapping[type(config)], config, getattr(torch, recipe["dtype"]), (), {}
    )
    if recipe["train"] == "full":
        return model
    if recipe["train"] == "qlora":
        settings = BitsAndBytesConfig(bnb_4bit_compute_dtype=torch.bfloat16, bnb_4bit_use_double_quant=True)
        settings.load_in_4bit = True
        settings.bnb_4bit_quant_storage = getattr(torch, recipe["dtype"])
        pretrained.pack(model, settings, "meta")
    model.requires_grad_(False)
    for path, module in list(model.named_modules()):
        is_linear = type(module) in (nn.Linear, Conv1D) or isinstance(module, quantized.Packed)
        if is_linear and module is not model.get_output_embeddings():
            model.set_submodule(path, Lora(module, recipe["lora_rank"]))
    return model


def _shard(model: Any, ranks: int, device: str) -> None:
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    groups.start_fake(0, ranks)
    mesh = torch.distributed.device_mesh.init_device_mesh(device, (ranks,))
    layers = [part for part in model.modules() if type(part).__name__ in (model._no_split_modules or ())]
    for part in [*reversed(layers), model]:
        fully_shard(part, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
