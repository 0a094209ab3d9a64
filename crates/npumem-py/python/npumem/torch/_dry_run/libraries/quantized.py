"""bitsandbytes' layers and optimisers, which hold what its own do. It need not be installed."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch
import wrapt
from torch import nn

from ..kernels import fused

if TYPE_CHECKING:
    from .. import DryRun

# So many weights share a scale, and so many scales or entries of state share one again.
WEIGHT_GROUP = 64
GROUP = 256
# The state of a smaller parameter stays in float32.
FEWEST_QUANTIZED = 4096
PAGED = "A paged optimiser's state counts as on the card, though the driver may move it to the host."


class Params4bit(nn.Parameter):
    """peft and transformers know it by its name. Two weights share each byte."""

    compress_statistics = True
    quant_type = "nf4"
    quant_storage = torch.uint8


class Int8Params(nn.Parameter):
    has_fp16_weights = False


class _Product(torch.autograd.Function):
    """Both passes unpack the weight, and neither keeps that."""

    @staticmethod
    def forward(context: Any, input: torch.Tensor, layer: Any) -> Any:
        context.layer = layer
        bias = None if layer.bias is None else layer.bias.to(input.dtype)
        return nn.functional.linear(input, layer.unpacked(input.dtype), bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return gradient @ context.layer.unpacked(gradient.dtype), None


class Packed(nn.Linear):
    def __init__(self, linear: nn.Linear, config: Any, device: Any) -> None:
        nn.Module.__init__(self)
        self.in_features, self.out_features, self.bias = linear.in_features, linear.out_features, linear.bias
        count = linear.weight.numel()
        self.compute_dtype = config.bnb_4bit_compute_dtype if config.load_in_4bit else torch.float16
        if not config.load_in_4bit:
            self.weight = Int8Params(torch.empty(linear.weight.shape, dtype=torch.int8, device=device), False)
            self.state, self.index = type("State", (), {"has_fp16_weights": False, "threshold": 6.0}), None
            scales = [(self.out_features, torch.float32)]
        else:
            storage = config.bnb_4bit_quant_storage
            self.weight = Params4bit(
                torch.empty(count // 2 // storage.itemsize, 1, dtype=storage, device=device), False
            )
            scales = [
                (
                    -(-count // WEIGHT_GROUP),
                    torch.uint8 if config.bnb_4bit_use_double_quant else torch.float32,
                )
            ]
            scales += [
                (-(-count // (WEIGHT_GROUP * GROUP)), torch.float32)
            ] * config.bnb_4bit_use_double_quant
        for number, (size, dtype) in enumerate(scales):
            # As bytes, which no cast of the model touches.
            self.register_buffer(
                f"scales{number}", torch.empty(size * dtype.itemsize, dtype=torch.uint8, device=device), False
            )

    def unpacked(self, dtype: torch.dtype) -> torch.Tensor:
        return fused.result([self.weight], ((self.out_features, self.in_features), dtype))

    def forward(self, input: torch.Tensor) -> Any:
        return _Product.apply(input.to(self.compute_dtype), self).to(input.dtype)


def pack(model: Any, config: Any, skipped: Iterable[str], device: Any) -> None:
    """Replaces its linear layers. Where bitsandbytes is in use, they are of its class too."""
    name = "Linear4bit" if config.load_in_4bit else "Linear8bitLt"
    real = getattr(sys.modules.get("bitsandbytes.nn"), name, None)
    kind = type(name, (Packed, real) if real else (Packed,), {})
    for path, module in list(model.named_modules()):
        if type(module) is nn.Linear and not any(f".{part}." in f".{path}." for part in skipped):
            model.set_submodule(path, kind(module, config, device))
    setattr(model, f"is_loaded_in_{4 if config.load_in_4bit else 8}bit", True)


def step_in_8_bits(optimizer: Any, moments: int = 2) -> None:
    """It works in place, on one parameter at a time."""
    for weight in (weight for group in optimizer.param_groups for weight in group["params"]):
        if weight.grad is None:
            continue
        if not (state := optimizer.state[weight]):
            is_small = weight.numel() < FEWEST_QUANTIZED
            for number in range(moments):
                state[f"state{number}"] = torch.empty_like(
                    weight, dtype=torch.float32 if is_small else torch.uint8
                )
                state[f"absmax{number}"] = weight.grad.new_empty(
                    -(-weight.numel() // GROUP), dtype=torch.float32
                )
        with torch.no_grad():
            weight.add_(weight.grad)


def start(dry_run: "DryRun") -> None:
    def step(optimizer: Any, closure: Any = None) -> Any:
        loss = closure and closure()
        step_in_8_bits(optimizer, 2 if "2State" in str(type(optimizer).__mro__) else 1)
        return loss

    def patch(module: Any) -> None:
        def in_8_bits(real: Any, optimizer: Any, args: Any, kwargs: Any) -> Any:
            if optimizer.is_paged:
                optimizer.is_paged = False
                dry_run.ledger.assume(PAGED)
            if optimizer.args.optim_bits != 8:
                return real(*args, **kwargs)
            return step(optimizer, *args, **kwargs)

        wrapt.wrap_function_wrapper(module.Optimizer8bit, "step", in_8_bits)

    wrapt.register_post_import_hook(patch, "bitsandbytes.optim.optimizer")
