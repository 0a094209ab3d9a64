"""The pass with which vLLM measures a model at its start, and what each layer would keep for a sequence."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ...._native import Error
from ..._operands import bytes_of, tensors_in

if TYPE_CHECKING:
    from .. import DryRun

# vLLM's `max_num_seqs`, and its `max_num_batched_tokens` shared among them.
SEQUENCES = 256
TOKENS_EACH = 32
# Two lengths, both inside any window, show what grows with each token.
LENGTHS = (8, 16)


def make_step(dry_run: "DryRun", config: Any, kind: Any) -> Callable[[], object]:
    trial = dry_run.trial
    assert trial.model
    if config.is_encoder_decoder or "Masked" in kind.__name__:
        raise Error(f"{trial.model['name']}: only a decoder can be estimated for serving")
    text = config.get_text_config()
    stored = vars(config).get("dtype") or vars(config).get("torch_dtype")
    # vLLM serves a checkpoint of float32 in half precision.
    dtype = trial.model["dtype"] or (stored if stored in (torch.float16, "float16") else "bfloat16")
    model = kind.from_pretrained(trial.model["name"], config=config, dtype=dtype)
    short, long = (_cache_bytes(dry_run, model, length) for length in LENGTHS)
    ranks = trial.ranks or 1
    layers = []
    for number, (first, second) in enumerate(zip(short, long)):
        each = (second - first) // (LENGTHS[1] - LENGTHS[0])
        fixed = first - each * LENGTHS[0]
        if each and (latent := getattr(text, "kv_lora_rank", None)):
            # Every rank keeps the latent and its rotary part, whatever transformers keeps.
            each = (latent + text.qk_rope_head_dim) * model.dtype.itemsize
        else:
            each //= min(
                ranks,
                getattr(text, "num_key_value_heads", None) or getattr(text, "num_attention_heads", ranks),
            )
        layers.append({"token_bytes": each, "fixed_bytes": fixed // ranks, "window": _window(text, number)})
    weights = list({id(it): it for it in model.state_dict(keep_vars=True).values()}.values())
    whole = bytes_of([weight for weight in weights if weight.dim() < 2])
    dry_run.ledger.recipe["serving"] = {
        "layers": layers,
        "weight_bytes": whole + (bytes_of(weights) - whole) // ranks,
        "attention_heads": getattr(text, "num_attention_heads", None),
        "longest_context": getattr(text, "max_position_embeddings", None),
        "dtype": str(model.dtype).removeprefix("torch."),
    }
    tokens = torch.ones(SEQUENCES, TOKENS_EACH, dtype=torch.int64)
    last = {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}
    return torch.no_grad()(lambda: model(tokens, use_cache=False, **last).logits[:, -1].float().argmax(-1))


def _cache_bytes(dry_run: "DryRun", model: Any, length: int) -> list[int]:
    """Of each layer."""
    with torch.no_grad(), dry_run.memories.uncounted():
        output = model(torch.ones(1, length, dtype=torch.int64), use_cache=True)
    cache = next(value for name, value in output.items() if "cache" in name or name == "past_key_values")
    if hasattr(cache, "layers"):
        return [bytes_of(vars(layer)) for layer in cache.layers]
    lists = (
        [it for it in vars(cache).values() if isinstance(it, list | dict) and tensors_in(it)]
        if hasattr(cache, "__dict__")
        else zip(*cache)
    )
    return [
        bytes_of(list(parts)) for parts in zip(*(it.values() if isinstance(it, dict) else it for it in lists))
    ]


def _window(config: Any, layer: int) -> int | None:
    kinds = getattr(config, "layer_types", None)
    kind = kinds[layer] if kinds else "sliding" if getattr(config, "use_sliding_window", True) else ""
    name = "sliding_window" if "sliding" in kind else "attention_chunk_size" if "chunked" in kind else ""
    return getattr(config, name, None)
