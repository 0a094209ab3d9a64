"""Estimates beside real runs, and the recomputing backend beside PyTorch's own ways. It needs the Python package."""

import importlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import npumem.torch
import torch
from harness import BENCHES, table
from npumem.torch._backend.parts import Part
from torch.utils.checkpoint import checkpoint

# Ahead of this folder, which has a models.py too.
sys.path.insert(0, str(BENCHES.parent / "crates/npumem-py/tests/python"))
models: Any = importlib.import_module("models")

ROUNDS = 5
BUILDS: dict[str, Callable[[], Any]] = {
    "GPT-2": lambda: models.gpt2(8, 256),
    "Llama": lambda: models.llama(8, 256),
    "ResNet": lambda: models.resnet(64),
}
LAYERS = ("GPT2Block", "LlamaDecoderLayer", "ResNetBottleNeckLayer")


def estimates() -> Iterator[list[str]]:
    for name, build in {"MLP": models.mlp, **BUILDS}.items():
        step = models.training(build)
        yield [name, f"{npumem.torch.estimate(step, 'cpu').needed_bytes / models.real_peak(step):.4f}"]


def checkpointed(forward: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: checkpoint(forward, *args, use_reentrant=False, **kwargs)


def prepare(
    build: Callable[[], Any], backend: Any = None, checkpoints: bool = False
) -> tuple[Callable[[], None], int]:
    """A step that has been warmed up, and its peak."""
    model, loss = build()
    # Otherwise GPT-2 logs a warning, which breaks the graph under PyTorch's own backend.
    if getattr(model, "loss_type", "") is None:
        model.loss_type = "ForCausalLM"
    loss()
    for layer in model.modules():
        if checkpoints and type(layer).__name__ in LAYERS:
            layer.forward = checkpointed(layer.forward)
    if backend:
        loss = torch.compile(loss, backend=backend)

    def step() -> None:
        loss().backward()
        model.zero_grad()

    step()
    return step, max(models.profiled_totals(step))


def compare(name: str) -> Iterator[list[str]]:
    torch.compiler.reset()
    build = BUILDS[name]
    ways = {"plain": prepare(build), "checkpoint each layer": prepare(build, checkpoints=True)}
    with importlib.import_module("torch._functorch.config").patch(activation_memory_budget=0.3):
        ways["`activation_memory_budget=0.3`"] = prepare(build, "aot_eager")
    ways["npumem at checkpointing's peak"] = prepare(
        build, npumem.torch.backend(ways["checkpoint each layer"][1])
    )
    ways["npumem at 50%"] = prepare(build, npumem.torch.backend(0.5))
    seconds: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(ROUNDS):
        for way, (step, _) in ways.items():
            started = time.process_time()
            step()
            seconds[way].append(time.process_time() - started)
    plain = statistics.median(seconds["plain"])
    for way, (_, peak) in list(ways.items())[1:]:
        yield [name, way, f"{peak / ways['plain'][1]:.2f}", f"{statistics.median(seconds[way]) / plain:.2f}"]


def under_inductor(name: str) -> list[str]:
    """Our schedule as Inductor's partitioner, which the package does not offer."""
    backend = npumem.torch.backend(0.5)

    class Partitioner(importlib.import_module("torch._inductor.custom_graph_pass").CustomPartitionerFn):  # type: ignore[misc]
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            return backend._partition(Part(backend._ledger), *args, **kwargs)

        def uuid(self) -> None:
            """Only caches need one."""

    torch.compiler.reset()
    settings = importlib.import_module("torch._inductor.config")
    with settings.patch(custom_partitioner_fn=Partitioner(), fallback_random=True, force_disable_caches=True):
        _, peak = prepare(BUILDS[name], "inductor")
    [plan] = backend.plans
    return [name, f"{peak / plan.capacity_bytes:.2f}"]


def main() -> None:
    torch.set_num_threads(1)
    table("Estimated over measured peak", ["Model", "Ratio"], estimates())
    table(
        "Over a plain eager step",
        ["Model", "Way", "Peak", "CPU time"],
        (row for name in BUILDS for row in compare(name)),
    )
    table("As Inductor's partitioner, at 50%", ["Model", "Peak over budget"], map(under_inductor, BUILDS))


if __name__ == "__main__":
    main()
