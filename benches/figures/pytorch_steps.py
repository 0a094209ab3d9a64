"""Estimates beside real runs and real cards, and how long they take. It needs the Python package."""

import importlib
import json
import resource
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import npumem.torch
import torch
import transformers
from harness import BENCHES, corpus_files, table
from torch.testing._internal.distributed.fake_pg import FakeStore

# Ahead of this folder, which has a models.py too.
sys.path.insert(0, str(BENCHES.parent / "crates/npumem-py/tests/python"))
models: Any = importlib.import_module("models")

BUILDS: dict[str, Callable[[], Any]] = {
    "MLP": models.mlp,
    "GPT-2": lambda: models.gpt2(8, 256),
    "Llama": lambda: models.llama(8, 256),
    "ResNet": lambda: models.resnet(64),
}
LLAMA_8B = {"vocab_size": 128256, "intermediate_size": 14336, "num_key_value_heads": 8}
LLAMA_70B = {
    **LLAMA_8B,
    "intermediate_size": 28672,
    "hidden_size": 8192,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
}


def beside_the_cpu() -> Iterator[list[str]]:
    for name, build in BUILDS.items():
        step = models.training(build)
        yield [name, f"{npumem.torch.estimate(step, 'cpu').needed_bytes / models.real_peak(step):.4f}"]


def beside_cards() -> Iterator[list[str]]:
    for file in corpus_files("cards/measured.json"):
        sys.path.append(str(file.parent))
        steps = importlib.import_module("steps").CASES
        torch.distributed.init_process_group("fake", rank=0, world_size=8, store=FakeStore())
        for case in (it for it in json.loads(file.read_text()) if it["id"] in steps):
            answer = npumem.torch.estimate(
                steps[case["id"]], "npu" if case["id"].startswith("npu-") else "cuda"
            )
            is_reserved = case["quantity"] == "reserved_peak"
            allocated = "" if is_reserved else f"{answer.needed_bytes / case['bytes']:.3f}"
            measured = case["bytes"] if is_reserved else case.get("reserved_bytes")
            reserved = f"{answer.peak_reserved_bytes / measured:.3f}" if measured else ""
            yield [case["id"], case["device"], f"[{case['source']}]({case['url']})", allocated, reserved]


def llama(sizes: dict[str, Any], new_tokens: int = 0) -> Callable[[], object]:
    library: Any = transformers
    model = library.AutoModelForCausalLM.from_config(library.LlamaConfig(**sizes), dtype=torch.bfloat16)
    ids = torch.randint(3, 1000, (1, 256 if new_tokens else 4096))
    if new_tokens:
        return partial(model.eval().generate, ids, max_new_tokens=new_tokens, do_sample=False, pad_token_id=0)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)

    def step() -> None:
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(it.ru_utime + it.ru_stime for it in usages)


def times() -> Iterator[list[str]]:
    jobs = {
        "8B step": (LLAMA_8B, 0),
        "70B step": (LLAMA_70B, 0),
        "8B, 8 tokens": (LLAMA_8B, 8),
        "8B, 4,096 tokens": (LLAMA_8B, 4096),
    }
    for name, job in jobs.items():
        began = cpu_seconds()
        npumem.torch.estimate(partial(llama, *job))
        yield [name, f"{cpu_seconds() - began:.2f}"]


def main() -> None:
    torch.set_num_threads(1)
    table("Estimated over measured peak, on the CPU", ["Model", "Ratio"], beside_the_cpu())
    table("CPU seconds of an estimate, after imports", ["Job", "Seconds"], times())
    table(
        "Estimated over published peak", ["Case", "Card", "Source", "Allocated", "Reserved"], beside_cards()
    )


if __name__ == "__main__":
    main()
