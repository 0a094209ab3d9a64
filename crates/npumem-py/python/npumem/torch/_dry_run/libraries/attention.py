"""Attention that is compiled for a card: flash-attn, flex attention and Triton's kernels."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
import wrapt

from ..._operands import tensors_in
from ..driver import module_named
from ..guesses import is_users
from ..kernels import npu
from ..patching import replace_everywhere

if TYPE_CHECKING:
    from .. import DryRun

FLASH_VERSION = "2.8.3"
HAS_FLASH = "flash-attn is taken to be installed."
TRITON = "Triton's kernels are taken to hold nothing beside their operands."


def _tune_without_driver(autotuner: Any) -> None:
    """Older versions load the card's driver for its timer, as soon as a kernel is defined."""

    def initialise(real: Any, _tuner: Any, args: Any, kwargs: Any) -> None:
        real(
            *args, **({**kwargs, "do_bench": lambda *_, **__: [1.0] * 3} if "do_bench" in kwargs else kwargs)
        )

    wrapt.wrap_function_wrapper(autotuner.Autotuner, "__init__", initialise)


def start(dry_run: "DryRun") -> None:
    def flash(query: Any, key: Any, value: Any, dropout_p: float = 0.0, *_: Any, **__: Any) -> Any:
        if dry_run.trial.device == "npu":
            return npu.fused_attention(query, key, value, None, dropout_p)
        return torch.ops.aten._scaled_dot_product_flash_attention(query, key, value, dropout_p, True)

    def flex(_real: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        parts = [*args[:3], *(kwargs[name] for name in ("query", "key", "value") if name in kwargs)]
        mixed, statistics = flash(*parts)[:2]
        if kwargs.get("return_aux") is not None:
            return mixed, sys.modules["torch.nn.attention.flex_attention"].AuxOutput(statistics)
        return (mixed, statistics) if kwargs.get("return_lse") else mixed

    def launch(*args: Any, **kwargs: Any) -> None:
        dry_run.ledger.assume(TRITON)
        for tensor in tensors_in([args, kwargs]):
            if tensor.is_floating_point():
                dry_run.memories.ensure(tensor).forget()

    def skip_launches(jit: Any) -> None:
        jit.KernelInterface.__getitem__ = lambda _kernel, _grid: launch

    if dry_run.trial.device != "cpu":
        wrapt.register_post_import_hook(
            lambda module: replace_everywhere(module, "flex_attention", flex),
            "torch.nn.attention.flex_attention",
        )
        wrapt.register_post_import_hook(skip_launches, "triton.runtime.jit")
        wrapt.register_post_import_hook(_tune_without_driver, "triton.runtime.autotuner")
    if dry_run.trial.device == "cuda":
        sys.meta_path.insert(0, _FlashForUsers(dry_run))


class _FlashForUsers:
    """It cannot be installed without CUDA. A library that only looks for it must not find it."""

    def __init__(self, dry_run: "DryRun") -> None:
        self._dry_run = dry_run

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "flash_attn":
            return None
        frame: Any = sys._getframe(1)
        while "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        return ModuleSpec(name, self, is_package=True) if is_users(frame.f_code.co_filename) else None  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, _module: ModuleType) -> None:
        self._dry_run.ledger.assume(HAS_FLASH)
        provide_flash_attn()


def provide_flash_attn() -> None:
    for name in ("flash_attn", "flash_attn.flash_attn_interface"):
        vars(module_named(name)).update(
            __version__=FLASH_VERSION,
            flash_attn_func=_flash,
            flash_attn_with_kvcache=_flash,
            flash_attn_varlen_func=_flash_joined,
            flash_attn_qkvpacked_func=lambda qkv, *args, **kwargs: _flash(*qkv.unbind(2), *args, **kwargs),
            flash_attn_varlen_qkvpacked_func=lambda qkv, *_, **__: _flash_joined(*qkv.unbind(1)),
        )
    vars(module_named("flash_attn.bert_padding")).update(
        index_first_axis=lambda tensor, places: tensor[places], pad_input=_pad, unpad_input=_unpad
    )


def _flash(
    q: Any,
    k: Any,
    v: Any,
    dropout_p: float = 0.0,
    softmax_scale: Any = None,
    causal: bool = False,
    *_: Any,
    **__: Any,
) -> Any:
    by_head = (part.transpose(1, 2) for part in (q, k, v))
    return torch.ops.aten._scaled_dot_product_flash_attention(*by_head, dropout_p, causal)[0].transpose(1, 2)


def _flash_joined(q: Any, k: Any, v: Any, *_: Any, **__: Any) -> Any:
    return _flash(q[None], k[None], v[None]).squeeze(0)


def _unpad(states: Any, mask: Any, *_: Any) -> Any:
    lengths = mask.sum(-1, dtype=torch.int32)
    places = mask.flatten().nonzero().flatten()
    ends = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    return states.flatten(0, 1)[places], places, ends, int(lengths.max()), lengths


def _pad(states: Any, places: Any, batch: int, length: int) -> Any:
    padded = states.new_zeros(batch * length, *states.shape[1:])
    padded[places] = states
    return padded.unflatten(0, (batch, length))
