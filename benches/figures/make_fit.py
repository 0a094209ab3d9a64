"""`make_fit` beside checkpointing and a chunked loss, under transformers' Trainer on the CPU. It needs the Python package."""

import importlib
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import npumem.torch
import torch
from harness import BENCHES, table
from torch.utils.checkpoint import checkpoint

sys.path.insert(0, str(BENCHES.parent / "crates/npumem-py/tests/python"))
training: Any = importlib.import_module("training")
transformers: Any = importlib.import_module("transformers")
peft: Any = importlib.import_module("peft")

SIZES = {
    "hidden_size": 128,
    "intermediate_size": 352,
    "num_hidden_layers": 8,
    "num_attention_heads": 4,
    "vocab_size": 16000,
}
BATCH, LENGTH, CHUNK_ROWS = 4, 256, 128
# The first surveys, and the second proves its repeats.
WARM_STEPS, TIMED_STEPS, ROUNDS = 2, 3, 2

Way = Callable[[Any, Any], object]


def checkpointing(_model: Any, base: Any) -> None:
    base.gradient_checkpointing_enable({"use_reentrant": False})


def recipe(model: Any, base: Any) -> None:
    """Checkpointing, and a loss whose chunks are checkpointed too, as TRL's is."""

    def chunk(hidden: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(base.lm_head(hidden), labels, reduction="sum")

    def forward(input_ids: Any, labels: Any, **_: Any) -> Any:
        hidden, wanted = base.model(input_ids)[0][:, :-1].flatten(0, 1), labels[:, 1:].flatten()
        parts = zip(hidden.split(CHUNK_ROWS), wanted.split(CHUNK_ROWS))
        return {"loss": sum(checkpoint(chunk, *part, use_reentrant=False) for part in parts) / len(wanted)}

    checkpointing(model, base)
    base.forward = forward


def fitted(budget: int) -> Way:
    return lambda model, _: npumem.torch.make_fit(model, budget)


def train(way: Way, has_lora: bool, steps: int) -> tuple[int, list[float]]:
    """The bytes of the weights, and the CPU time at the end of each step."""
    torch.manual_seed(0)
    model = base = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, use_cache=False))
    if has_lora:
        model = peft.get_peft_model(
            base, peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
        )
    way(model, base)
    rows = [{"input_ids": it, "labels": it} for it in torch.randint(SIZES["vocab_size"], (BATCH, LENGTH))]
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
        clock.on_step_end = lambda *_, **__: ends.append(time.process_time())
        trainer = transformers.Trainer(
            model, transformers.TrainingArguments(folder, **settings), train_dataset=rows, callbacks=[clock]
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return sum(it.nbytes for it in model.parameters()), ends


def compare(has_lora: bool) -> Iterator[list[str]]:
    def peak(way: Way) -> int:
        return int(training.peak_of(lambda: train(way, has_lora, WARM_STEPS + 1))[0])

    ways: dict[str, Way] = {
        "plain": lambda *_: None,
        "checkpointing": checkpointing,
        "checkpointing and a chunked loss": recipe,
    }
    peaks = {name: peak(way) for name, way in ways.items()}
    weights = train(ways["plain"], has_lora, 1)[0]
    budgets = {
        "where it fits anyway": 2 * peaks["plain"],
        "at that peak": peaks["checkpointing and a chunked loss"],
        "at a quarter of checkpointing's": weights + (peaks["checkpointing"] - weights) // 4,
    }
    for name, budget in budgets.items():
        ways[f"`make_fit` {name}"] = fitted(budget)
        peaks[f"`make_fit` {name}"] = peak(fitted(budget))
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _, (name, way) in itertools.product(range(ROUNDS), ways.items()):
        ends = train(way, has_lora, WARM_STEPS + TIMED_STEPS)[1][WARM_STEPS - 1 :]
        seconds[name] += (after - before for before, after in itertools.pairwise(ends))
    for name in ways:
        ratio = statistics.median(seconds[name]) / statistics.median(seconds["plain"])
        yield ["LoRA" if has_lora else "Full", name, f"{(peaks[name] - weights) / 2**20:.0f}", f"{ratio:.2f}"]


def main() -> None:
    torch.set_num_threads(1)
    header = ["Training", "Way", "MiB beyond the weights", "CPU time over plain"]
    table(
        "A Llama with a large vocabulary",
        header,
        (row for has_lora in (False, True) for row in compare(has_lora)),
    )


if __name__ == "__main__":
    main()
