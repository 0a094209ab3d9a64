"""Trains each workload in a fresh fork. It takes a step for each line of input, and prints that step's figures."""

import json
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import npumem.torch
import torch
from torch_forks import run_in_fork
from transformers import GPT2Config, GPT2LMHeadModel, ResNetConfig, ResNetForImageClassification

VOCABULARY = 16_384
LENGTHS = range(64, 233, 8)

Batch = Callable[[int], dict[str, Any]]


def text(rows: int, length: int) -> dict[str, Any]:
    tokens = torch.randint(VOCABULARY, (rows, length))
    return {"input_ids": tokens, "labels": tokens}


def gpt2(width: int, layers: int) -> Any:
    sizes = {"n_embd": width, "n_layer": layers, "n_head": width // 64, "vocab_size": VOCABULARY}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, use_cache=False))


def build(workload: str, lengths: random.Random) -> tuple[Any, Batch]:
    if workload == "GPT-2":
        return gpt2(768, 2), lambda _: text(2, 128)
    if workload == "Varying length":
        return gpt2(256, 4), lambda step: text(4, max(LENGTHS) if step == 2 else lengths.choice(LENGTHS))
    shape = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    model = ResNetForImageClassification(ResNetConfig(**shape, num_labels=1000))
    return model, lambda _: {"pixel_values": torch.randn(8, 3, 128, 128), "labels": torch.randint(1000, (8,))}


def status(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{key}:"))


def train(mode: str, recording: Path, steps: int, workload: str) -> None:
    imports = status("RssAnon")
    if mode != "default":
        npumem.torch.install(
            "cpu",
            record=recording if mode == "record" else None,
            guide=recording if mode == "guide" else None,
        )
    torch.manual_seed(0)
    # The recording has the longest batch, but otherwise other lengths than the runs.
    model, batch = build(workload, random.Random(mode == "record"))
    optimiser = torch.optim.AdamW(model.parameters())
    with open(0, "rb", buffering=0, closefd=False) as turns:
        for step in range(steps):
            if not turns.readline():
                sys.exit(1)
            started = time.process_time()
            loss = model(**batch(step)).loss
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            figures = {"loss": loss.item(), "seconds": time.process_time() - started}
            figures["resident"] = status("VmHWM") - status("RssFile") - imports
            if mode != "default":
                stats = npumem.torch.stats()
                figures |= {"live": stats.peak_live_bytes, "reserved": stats.peak_reserved_bytes}
            print(json.dumps(figures), flush=True)


def main() -> None:
    mode, folder, steps, *workloads = sys.argv[1:]
    # What an optimiser imports on its first use must count as an import too.
    torch.optim.AdamW([torch.zeros(1)]).step()
    for workload in workloads:
        run_in_fork(train, mode, Path(folder, workload), int(steps), workload)


if __name__ == "__main__":
    main()
