"""A dry run's tensors lie on the CPU, as only that needs no driver. This makes them behave as a card's do."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from .. import _private
from .._costs import bytes_of

aten = torch.ops.aten
CARDS = ("cuda", "npu")
ASSUMPTIONS = [
    "scaled_dot_product_attention runs as a fused kernel, which keeps no score matrix. Attention that is written out keeps it.",
    "Dropout keeps a mask of one byte an element, and autocast follows CUDA's lists.",
    "An optimiser that names neither `foreach` nor `fused` uses `foreach`, as on a card.",
    "Every tensor is on the card, also one that the code leaves on the CPU.",
]
# Functions of `torch.cuda` and `torch.npu` that need a driver, and what each returns without one.
DRIVER_CALLS = {"synchronize": None, "set_device": None, "current_device": 0}
# Operators that a card's autocast runs in float32, and the CPU's does not.
IN_FLOAT32 = (
    "layer_norm", "group_norm", "exp", "expm1", "log", "log1p", "log2", "log10", "rsqrt", "reciprocal", "softplus",
    "pow.Tensor_Scalar", "pow.Tensor_Tensor", "logsumexp", "cosine_similarity",
)  # fmt: skip
# The same, by their `dtype` argument.
TO_FLOAT32 = ("softmax.int", "log_softmax.int", "cumsum", "sum", "sum.dim_IntList")


def emulate(stack: ExitStack, offloaded_sizes: list[int]) -> dict[Any, Callable[..., Any]]:
    """Returns the operators that it replaced. `offloaded_sizes` gets the bytes of each `tensor.cpu()`."""

    def to_host(tensor: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        offloaded_sizes.append(bytes_of(tensor))
        return tensor

    overrides: dict[Any, Callable[..., Any]] = {
        aten.scaled_dot_product_attention.default: _attention,
        aten.dropout.default: _dropout,
    }
    library = stack.enter_context(_private.scoped_library("aten", "IMPL"))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="(?s).*[Oo]verriding a previously registered kernel")
        for op, kernel in overrides.items():
            library.impl(op, kernel, "AutogradCPU")
        for name in IN_FLOAT32 + TO_FLOAT32:
            library.impl(name, _in_float32(name), "AutocastCPU")
    stack.enter_context(register_optimizer_step_pre_hook(_default_to_foreach))
    stack.enter_context(_StayOnCpu())
    stack.enter_context(
        mock.patch.object(torch.autocast, "__init__", _autocast_on_cpu(torch.autocast.__init__))
    )
    for owner in (torch.Tensor, torch.nn.Module):
        for card in CARDS:
            stack.enter_context(mock.patch.object(owner, card, lambda self, *_, **__: self, create=True))
    stack.enter_context(mock.patch.object(torch.Tensor, "pin_memory", lambda self, *_, **__: self))
    stack.enter_context(mock.patch.object(torch.Tensor, "cpu", to_host))
    # It refuses the CPU, and keeps the same tensors as the plain layer.
    stack.enter_context(mock.patch.object(torch.nn.SyncBatchNorm, "forward", torch.nn.BatchNorm2d.forward))
    for module in (getattr(torch, card) for card in CARDS if hasattr(torch, card)):
        for name, result in DRIVER_CALLS.items():
            stack.enter_context(mock.patch.object(module, name, return_value=result))
    return overrides


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if query.dim() != 4:
        # The fused kernels take only batches of heads, so a card holds the scores too.
        math = aten._scaled_dot_product_attention_math
        return math(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)[0]
    if attn_mask is None and value.shape[-1] == query.shape[-1]:
        return aten._scaled_dot_product_flash_attention(query, key, value, dropout_p, is_causal, scale=scale)[
            0
        ]
    if key.shape[1] != query.shape[1]:
        key = key.repeat_interleave(query.shape[1] // key.shape[1], 1)
        value = value.repeat_interleave(query.shape[1] // value.shape[1], 1)
    if attn_mask is not None:
        if attn_mask.dtype == torch.bool:
            attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill_(attn_mask, 0)
        attn_mask = attn_mask.expand(*query.shape[:3], key.shape[2])
    efficient = aten._scaled_dot_product_efficient_attention
    return efficient(
        query, key, value, attn_mask, torch.is_grad_enabled(), dropout_p, is_causal, scale=scale
    )[0]


def _dropout(tensor: torch.Tensor, p: float, train: bool) -> Any:
    return aten.native_dropout(tensor, p, train)[0] if train and p > 0 else tensor


def _in_float32(name: str) -> Callable[..., Any]:
    packet, _, overload = name.partition(".")
    op = getattr(getattr(aten, packet), overload or "default")

    def widen(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast("cpu", enabled=False):
            if name in IN_FLOAT32:
                return op(*_private.tree_map_only(torch.Tensor, widen, args), **kwargs)
            is_half = args[0].dtype in (torch.float16, torch.bfloat16)
            has_dtype = any(isinstance(value, torch.dtype) for value in [*args, *kwargs.values()])
            return op(*args, **({**kwargs, "dtype": torch.float32} if is_half and not has_dtype else kwargs))

    return kernel


def _default_to_foreach(optimizer: torch.optim.Optimizer, _args: Any, _kwargs: Any) -> None:
    for group in optimizer.param_groups:
        if "foreach" in group and group["foreach"] is None and not group.get("fused"):
            group["foreach"] = True


def _autocast_on_cpu(initialise: Callable[..., None]) -> Callable[..., None]:
    def on_cpu(
        self: torch.autocast, device_type: str, dtype: torch.dtype | None = None, *args: Any, **kwargs: Any
    ) -> None:
        if device_type in CARDS:
            initialise(self, "cpu", dtype or torch.float16, *args, **kwargs)
        else:
            initialise(self, device_type, dtype, *args, **kwargs)

    return on_cpu


class _StayOnCpu(TorchFunctionMode):
    """Lets code that names a card run as it is."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        def on_cpu(value: Any) -> Any:
            is_card = isinstance(value, (str, torch.device)) and str(value).partition(":")[0] in CARDS
            return "cpu" if is_card else value

        if function is torch.device:
            return (
                function(on_cpu(args[0]))
                if args and on_cpu(args[0]) == "cpu"
                else function(*args, **kwargs or {})
            )
        keywords = {key: on_cpu(value) for key, value in (kwargs or {}).items()}
        # A number, such as the local rank, names a card too.
        if isinstance(keywords.get("device"), int):
            keywords["device"] = "cpu"
        if function is torch.Tensor.to and len(args) > 1 and isinstance(args[1], int):
            args = (args[0], "cpu", *args[2:])
        return function(*map(on_cpu, args), **keywords)
