"""What the pool's bookkeeping costs a small model, whose kernels are short. The settings take turns, step by step."""

import multiprocessing
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import npumem.torch
import torch
from harness import table
from transformers import GPT2Config, GPT2LMHeadModel

# Width, layers and tokens.
MODELS = [(64, 2, 32), (128, 4, 256)]
WARM_UP_STEPS = 20
STEPS = 150


def train(turns: Connection, sizes: tuple[int, int, int], settings: dict[str, Any] | None) -> None:
    width, layers, tokens = sizes
    torch.set_num_threads(1)
    if settings is not None:
        npumem.torch.install("cpu", **settings)
    shape = {"n_embd": width, "n_layer": layers, "n_head": 2, "vocab_size": 512}
    model: Any = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0, use_cache=False))
    optimiser = torch.optim.AdamW(model.parameters())
    batch = torch.randint(512, (2, tokens // 2))
    # The time of the recording's thread counts too, also between the steps.
    started = time.process_time()
    while turns.recv():
        model(input_ids=batch).logits.square().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
        turns.send(time.process_time() - started)
        started = time.process_time()


def compare(sizes: tuple[int, int, int], recording: Path) -> list[str]:
    context = multiprocessing.get_context("fork")
    workers = []
    for settings in (None, {}, {"record": recording}):
        ours, theirs = context.Pipe()
        process = context.Process(target=train, args=(theirs, sizes, settings))
        process.start()
        workers.append((ours, process))
    seconds: list[list[float]] = [[] for _ in workers]
    for turn in range(WARM_UP_STEPS + STEPS):
        for place in range(len(workers)):
            index = (turn + place) % len(workers)
            workers[index][0].send(True)
            seconds[index].append(workers[index][0].recv())
    for turns, process in workers:
        turns.send(False)
        process.join()
    default, pool, recorded = (statistics.fmean(run[WARM_UP_STEPS:]) for run in seconds)
    name = "Width {}, {} layers, {} tokens".format(*sizes)
    return [name, f"{default * 1e3:.1f} ms", f"{pool / default:.3f}", f"{recorded / default:.3f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare(sizes, Path(folder, "run")) for sizes in MODELS]
    table("Mean CPU time of a step, and over that", ["GPT-2", "glibc", "Pool", "Pool, recording"], rows)


if __name__ == "__main__":
    main()
