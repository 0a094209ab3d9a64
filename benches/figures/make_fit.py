"""`make_fit` beside checkpointing and a chunked loss, under transformers' Trainer. It needs the Python package.

The model is small on the CPU. Where there is a card, it has Llama 3.2 1B's sizes, and needs 48 GiB.
"""

import gc
import importlib
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import npumem.torch
import torch
from harness import BENCHES, table
from torch.utils.checkpoint import checkpoint

sys.path.insert(0, str(BENCHES.parent / "crates/npumem-py/tests/python"))
training: Any = importlib.import_module("training")
transformers: Any = importlib.import_module("transformers")
peft: Any = importlib.import_module("peft")


@dataclass
class Scale:
    sizes: dict[str, int]
    dtype: torch.dtype
    length: int
    chunk_rows: int
    rounds: int


SMALL = {"hidden_size": 128, "intermediate_size": 352, "num_hidden_layers": 8, "num_attention_heads": 4}
LARGE = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}
DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
SCALE = (
    Scale({**SMALL, "vocab_size": 16000}, torch.float32, length=256, chunk_rows=128, rounds=3)
    if DEVICE.type == "cpu"
    else Scale(
        {**LARGE, "vocab_size": 128256, "tie_word_embeddings": True},
        torch.bfloat16,
        length=2048,
        chunk_rows=1024,
        rounds=1,
    )
)
BATCH = 4
# The first surveys, and the second proves its repeats.
WARM_STEPS, TIMED_STEPS = 2, 3

Way = Callable[[Any, Any], object]


def checkpointing(_model: Any, base: Any) -> None:
    base.gradient_checkpointing_enable({"use_reentrant": False})


def recipe(model: Any, base: Any) -> None:
    """Checkpointing, and a loss whose chunks are checkpointed too, as TRL's is."""

    def chunk(hidden: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(base.lm_head(hidden).float(), labels, reduction="sum")

    def forward(input_ids: Any, labels: Any, **_: Any) -> Any:
        hidden, wanted = base.model(input_ids)[0][:, :-1].flatten(0, 1), labels[:, 1:].flatten()
        parts = zip(hidden.split(SCALE.chunk_rows), wanted.split(SCALE.chunk_rows))
        return {"loss": sum(checkpoint(chunk, *part, use_reentrant=False) for part in parts) / len(wanted)}

    checkpointing(model, base)
    base.forward = forward


def fitted(budget: int) -> Way:
    return lambda model, _: npumem.torch.make_fit(model, budget)


def now() -> float:
    if DEVICE.type == "cpu":
        return time.process_time()
    torch.accelerator.synchronize()
    return time.perf_counter()


def train(way: Way, has_lora: bool, steps: int) -> tuple[int, list[float]]:
    """The bytes of the weights, and the time of each step."""
    torch.manual_seed(0)
    with DEVICE:
        config = transformers.LlamaConfig(**SCALE.sizes, use_cache=False)
        model = base = transformers.AutoModelForCausalLM.from_config(config, dtype=SCALE.dtype)
    if has_lora:
        model = peft.get_peft_model(
            base, peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
        )
    way(model, base)
    rows = [{"input_ids": it, "labels": it} for it in torch.randint(config.vocab_size, (BATCH, SCALE.length))]
    ends: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "per_device_train_batch_size": BATCH,
            "max_steps": steps,
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }
        clock = transformers.TrainerCallback()
        clock.on_train_begin = clock.on_step_end = lambda *_, **__: ends.append(now())
        trainer = transformers.Trainer(
            model, transformers.TrainingArguments(folder, **settings), train_dataset=rows, callbacks=[clock]
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return sum(it.nbytes for it in model.parameters()), [b - a for a, b in itertools.pairwise(ends)]


def timed(way: Way, has_lora: bool) -> list[float]:
    gc.collect()
    return train(way, has_lora, WARM_STEPS + TIMED_STEPS)[1]


def compare(has_lora: bool) -> Iterator[list[str]]:
    ways: dict[str, Way] = {}
    peaks: dict[str, int] = {}
    runs: dict[str, list[list[float]]] = {}

    def measure(name: str, way: Way) -> int:
        ways[name] = way
        peaks[name], seconds = training.peak_of(lambda: timed(way, has_lora), DEVICE.type)
        # On the CPU, the profiler has slowed this run.
        runs[name] = [] if DEVICE.type == "cpu" else [seconds]
        return peaks[name]

    weights = train(lambda *_: None, has_lora, 1)[0]
    plain = measure("plain", lambda *_: None)
    checkpointed = measure("checkpointing", checkpointing)
    chunked = measure("checkpointing and a chunked loss", recipe)
    budgets = {
        "where it fits anyway": 2 * plain,
        "at checkpointing's peak": checkpointed,
        "at the peak with a chunked loss": chunked,
        "at a quarter of checkpointing's": weights + (checkpointed - weights) // 4,
    }
    for name, budget in budgets.items():
        measure(f"`make_fit` {name}", fitted(budget))
    for _, (name, way) in itertools.product(range(SCALE.rounds - len(runs["plain"])), ways.items()):
        runs[name].append(timed(way, has_lora))
    # Other work on the machine only ever adds time.
    steady = {name: min(it for run in runs[name] for it in run[WARM_STEPS:]) for name in ways}
    for name in ways:
        yield [
            "LoRA" if has_lora else "Full",
            name,
            f"{(peaks[name] - weights) / 2**20:.0f}",
            f"{steady[name] / steady['plain']:.2f}",
            f"{sum(runs[name][0][:WARM_STEPS]):.1f} s",
        ]


def main() -> None:
    torch.set_num_threads(1)
    header = ["Training", "Way", "MiB beyond the weights", "A steady step over plain", "The first two steps"]
    table(
        f"A Llama with a large vocabulary, on {DEVICE}",
        header,
        (row for has_lora in (False, True) for row in compare(has_lora)),
    )


if __name__ == "__main__":
    main()
