"""transformers' `from_pretrained`, which here reads a model's configuration and no weights."""

import copy
import importlib.util
import os
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

import torch

from .. import sizes
from . import quantized

if TYPE_CHECKING:
    from .. import DryRun

FOR_THE_HUB = "cache_dir force_download local_files_only proxies revision subfolder token"
FOR_THE_WEIGHTS = """
    _commit_hash _fast_init _from_auto _from_pipeline adapter_kwargs adapter_name allow_all_kernels disable_mmap from_flax
    from_tf generation_config ignore_mismatched_sizes kernel_config key_mapping low_cpu_mem_usage max_memory mirror
    offload_buffers offload_folder offload_state_dict resume_download state_dict tqdm_class trust_remote_code
    use_auth_token use_kernels use_safetensors variant weights_only
"""
# They shard or convert the weights while they are read.
UNSIZED_OPTIONS = ("tp_plan", "tp_size", "device_mesh", "distributed_config", "gguf_file")
UNSIZED = "A dry run cannot size a model that is loaded with `{}`. Record a real step instead."
ONE_CARD = 'With device_map="auto", the whole model counts as on one card. The real job would move what does not fit to other cards, or to the host.'
# What transformers leaves free when it sets aside the memory for the weights.
WARM_UP_MARGIN = int(1.2 * (1 << 30))


def load(
    dry_run: "DryRun", kind: Any, name: Any = None, *model_args: Any, config: Any = None, **named: Any
) -> Any:
    import transformers

    name = named.pop("pretrained_model_name_or_path", name)
    hub = {key: named.pop(key) for key in FOR_THE_HUB.split() if key in named}
    named = {key: value for key, value in named.items() if key not in FOR_THE_WEIGHTS.split()}
    for option in UNSIZED_OPTIONS:
        if named.pop(option, None) is not None:
            _refuse(dry_run, option)
    dtypes = [named.pop(key, None) for key in ("dtype", "torch_dtype")]
    device_map, wants_report = named.pop("device_map", None), named.pop("output_loading_info", False)
    quantization = named.pop("quantization_config", None)
    if bits := {key: named.pop(key) for key in ("load_in_4bit", "load_in_8bit") if key in named}:
        quantization = transformers.BitsAndBytesConfig(**bits) if any(bits.values()) else quantization
    if isinstance(config, transformers.PretrainedConfig):
        config = copy.deepcopy(config)
    else:
        config, named = kind.config_class.from_pretrained(
            config or name, return_unused_kwargs=True, **hub, **named
        )
    config.name_or_path = name and os.fspath(name)
    quantization = _quantization(dry_run, quantization or getattr(config, "quantization_config", None))
    dtype = (
        dtypes[0]
        or dtypes[1]
        or ("auto" if int(transformers.__version__[0]) > 4 else quantization and torch.float16)
    )
    if dtype == "auto":
        dtype = vars(config).get("dtype") or vars(config).get("torch_dtype")
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype or torch.get_default_dtype()
    named.pop("name_or_path", None)
    device = _device(dry_run, device_map, quantization)
    # A model that is read straight to its device is never whole anywhere else.
    with dry_run.memories.uncounted() if device else nullcontext():
        model = built(kind, config, dtype, model_args, named)
        if quantization:
            pack(model, quantization, "cpu")
    if device:
        _place(dry_run, model, device)
    if device_map == "auto" and device.type != "cpu" and dry_run.ledger.live_bytes > dry_run.trial.card_bytes:
        dry_run.ledger.assume(ONE_CARD)
    if device_map is not None and quantization:
        model.hf_device_map = {"": device.index if device.type != "cpu" else "cpu"}
    if model.can_generate():
        with suppress(OSError, TypeError):
            model.generation_config = transformers.GenerationConfig.from_pretrained(name, **hub)
    report: dict[str, Any] = {
        key: [] for key in ("missing_keys", "unexpected_keys", "mismatched_keys", "error_msgs")
    }
    return (model.eval(), report) if wants_report else model.eval()


def _refuse(dry_run: "DryRun", what: str) -> None:
    dry_run.ledger.miss(UNSIZED.format(what))
    raise sizes.Unsized


def _quantization(dry_run: "DryRun", config: Any) -> Any:
    from transformers import BitsAndBytesConfig

    if not config or isinstance(config, BitsAndBytesConfig):
        return config
    settings = config if isinstance(config, dict) else config.to_dict()
    if not (settings.get("load_in_4bit") or settings.get("load_in_8bit")):
        _refuse(
            dry_run,
            f"quant_method={getattr(settings.get('quant_method'), 'value', settings.get('quant_method'))}",
        )
    return BitsAndBytesConfig.from_dict(settings)


def _device(dry_run: "DryRun", device_map: Any, quantization: Any) -> Any:
    """None if the weights stay where they are made."""
    places = (
        list(device_map.values())
        if isinstance(device_map, dict)
        else ["auto" if quantization and device_map is None else device_map]
    )
    if len(set(places)) > 1 or places[0] in ("auto", "balanced", "balanced_low_0", "sequential"):
        return dry_run.driver.current
    return None if places[0] is None else dry_run.driver.device_of(places[0])


def built(kind: Any, config: Any, dtype: torch.dtype, model_args: Any, named: dict[str, Any]) -> Any:
    import transformers

    old_name = int(transformers.__version__[0]) == 4 and int(transformers.__version__.split(".")[1]) < 56
    if model_args:
        return kind(config, *model_args, **named).to(dtype)
    model = kind._from_config(config, **{"torch_dtype" if old_name else "dtype": dtype}, **named)
    in_float32 = [*(getattr(model, "_keep_in_fp32_modules_strict", None) or ())]
    in_float32 += (getattr(model, "_keep_in_fp32_modules", None) or ()) if dtype == torch.float16 else ()
    for path, weight in model.named_parameters():
        if any(part in path for part in in_float32):
            weight.data = weight.data.float()
    return model


def pack(model: Any, config: Any, device: str) -> None:
    if importlib.util.find_spec("bitsandbytes"):
        with suppress(Exception):
            importlib.import_module("bitsandbytes.nn")
    head = model.get_output_embeddings() or list(model.children())[-1]
    skipped = config.llm_int8_skip_modules or [
        path for path, module in model.named_children() if module is head and not list(module.children())
    ]
    quantized.pack(model, config, skipped, device)
    model.config.quantization_config = config
    model.is_quantized, model.quantization_method = True, config.quant_method
    model.hf_quantizer = type(
        "Quantizer",
        (),
        {
            "is_trainable": True,
            "is_qat_trainable": False,
            "is_compileable": False,
            "quantization_config": config,
        },
    )


def _place(dry_run: "DryRun", model: Any, device: torch.device) -> None:
    tensors = {id(tensor): tensor for tensor in [*model.parameters(), *model.buffers()]}.values()
    if device.type == "cuda":
        # One large block, from which the allocator then cuts each weight.
        size = min(sum(tensor.nbytes for tensor in tensors), dry_run.trial.card_bytes - WARM_UP_MARGIN)
        torch.empty(max(0, size), dtype=torch.uint8, device=device)
    for tensor in tensors:
        tensor.data = tensor.data.to(device, copy=True)
