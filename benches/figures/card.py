"""Estimates beside real steps on this machine's card. It needs the Python package, transformers, peft and 16 GiB."""

import importlib
import multiprocessing
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import npumem.torch
import torch
from harness import table

transformers: Any = importlib.import_module("transformers")
peft: Any = importlib.import_module("peft")

Step = Callable[[], None]
Batch = Callable[[Any], dict[str, torch.Tensor]]
DECODER = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 12, "num_attention_heads": 16}
GROUPED = {**DECODER, "num_key_value_heads": 4, "head_dim": 64, "use_cache": False}
STEPS = 3


def tokens(rows: int, length: int) -> Batch:
    return lambda config: dict.fromkeys(
        ("input_ids", "labels"), torch.randint(config.vocab_size, (rows, length))
    )


def images(rows: int) -> Batch:
    return lambda _: {"pixel_values": torch.randn(rows, 3, 224, 224), "labels": torch.randint(2, (rows,))}


def job(
    task: str, name: str, batch: Batch, ways: str, device: str, settings: dict[str, Any] | None = None
) -> Step:
    config = transformers.AutoConfig.for_model(name, **settings or {})
    with torch.device(device):
        model = getattr(transformers, f"AutoModelFor{task}").from_config(
            config,
            dtype=torch.bfloat16 if "bfloat16" in ways else torch.float32,
            attn_implementation="eager" if "plain attention" in ways else None,
        )
        inputs = batch(config)
    model.train()
    if "checkpointing" in ways:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if "LoRA" in ways:
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))
    optimizer = torch.optim.AdamW(model.parameters(), fused="fused" in ways or None)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16, enabled="autocast" in ways):
            loss = model(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


MIXTURE = {**GROUPED, "num_hidden_layers": 4}
JOBS: list[tuple[str, str, Batch, str, dict[str, Any]]] = [
    ("CausalLM", "llama", tokens(4, 1024), "bfloat16", GROUPED),
    ("CausalLM", "llama", tokens(2, 1024), "float32", GROUPED),
    ("CausalLM", "qwen2", tokens(2, 1024), "bfloat16, LoRA", GROUPED),
    ("CausalLM", "qwen3", tokens(1, 2048), "bfloat16, checkpointing, fused AdamW", GROUPED),
    ("CausalLM", "gemma2", tokens(1, 1024), "bfloat16, plain attention", GROUPED),
    ("CausalLM", "mixtral", tokens(4, 512), "bfloat16", MIXTURE),
    ("CausalLM", "gpt2", tokens(4, 1024), "autocast", {"use_cache": False}),
    ("MaskedLM", "bert", tokens(16, 384), "float32", {}),
    ("Seq2SeqLM", "t5", tokens(8, 512), "autocast", {"decoder_start_token_id": 0}),
    ("ImageClassification", "vit", images(64), "autocast", {}),
    ("ImageClassification", "swin", images(48), "float32", {}),
    ("ImageClassification", "resnet", images(64), "float32", {}),
    ("ImageClassification", "resnet", images(128), "autocast", {}),
    ("ImageClassification", "convnext", images(64), "autocast", {}),
    ("ImageClassification", "mobilenet_v2", images(64), "float32", {}),
]


def row(number: int) -> list[str]:
    task, name, batch, ways, settings = JOBS[number]
    kind = str(torch.accelerator.current_accelerator())
    make_step = partial(job, task, name, batch, ways, kind, settings)
    answer = npumem.torch.estimate(make_step, kind)
    step, card = make_step(), getattr(torch, kind)
    for _ in range(STEPS):
        step()
    allocated, reserved = card.max_memory_allocated(), card.max_memory_reserved()
    return [
        f"{name}: {ways}",
        f"{allocated / 2**30:.2f}",
        f"{answer.needed_bytes / allocated:.3f}",
        f"{answer.peak_reserved_bytes / reserved:.3f}",
    ]


def main() -> None:
    if not torch.accelerator.is_available():
        print("\nLeft out, as this machine has no card: estimates beside real steps")
        return
    # A process for each, so that none inherits another's cache.
    with multiprocessing.get_context("spawn").Pool(
        int(os.environ.get("JOBS", "1")), maxtasksperchild=1
    ) as pool:
        header = ["Job", "Real GiB", "Estimate over real", "The same, of reserved bytes"]
        table("Estimates on this card", header, pool.imap(row, range(len(JOBS))))


if __name__ == "__main__":
    main()
