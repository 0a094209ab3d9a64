"""Compares estimates with real steps on this machine's card: `python -m npumem.torch.check`."""

import argparse
import gc
import itertools
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from .._native import rough_size
from . import _private, estimate

TOLERANCE = 0.03
VOCABULARY = 8192
Job = tuple[nn.Module, Callable[[], torch.Tensor]]


class Decoder(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, width)
        layers = (
            nn.TransformerEncoderLayer(width, width // 64, 4 * width, dropout, batch_first=True)
            for _ in range(4)
        )
        self.layers = nn.Sequential(*layers)
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        logits = self.head(self.layers(self.words(tokens)))
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def _perceptron(device: str, scale: int) -> Job:
    model = nn.Sequential(
        *(part for _ in range(4) for part in (nn.Linear(512 * scale, 512 * scale), nn.GELU()))
    ).to(device)
    rows = torch.randn(512 * scale, 512 * scale, device=device)
    return model, lambda: model(rows).square().mean()


def _convolutions(device: str, scale: int) -> Job:
    blocks = (
        part for _ in range(4) for part in (nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU())
    )
    model = nn.Sequential(*blocks).to(device)
    images = torch.randn(4 * scale, 32, 32 * scale, 32 * scale, device=device)
    return model, lambda: model(images).square().mean()


def _transformer(device: str, scale: int, dropout: float = 0.0, autocast: bool = False) -> Job:
    model = Decoder(128 * scale, dropout).to(device)
    tokens = torch.randint(VOCABULARY, (scale, 128 * scale), device=device)
    return model, torch.autocast(device, torch.bfloat16, enabled=autocast)(lambda: model(tokens))


JOBS: dict[str, Callable[[str, int], Job]] = {
    "perceptron": _perceptron,
    "convolutions": _convolutions,
    "transformer": _transformer,
    "the same, with dropout and autocast": partial(_transformer, dropout=0.1, autocast=True),
}


def _make_step(job: Callable[[str, int], Job], device: str) -> Callable[[], None]:
    model, loss = job(device, 1 if device == "cpu" else 8)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _real_peak(make_step: Callable[[], Callable[[], None]], device: str) -> int:
    def work() -> None:
        step = make_step()
        step()
        step()

    gc.collect()
    if device == "cpu":
        _private.start_watching_memory()
        work()
        return max(itertools.accumulate(_private.stop_watching_memory()))
    card: Any = getattr(torch, device)
    card.reset_peak_memory_stats()
    work()
    return int(card.max_memory_allocated())


def main(arguments: Sequence[str] | None = None) -> int:
    found = next(
        (name for name in ("npu", "cuda") if hasattr(torch, name) and getattr(torch, name).is_available()),
        "cpu",
    )
    parser = argparse.ArgumentParser("python -m npumem.torch.check", description=__doc__)
    parser.add_argument("--device", choices=sorted({found, "cpu"}), default=found)
    device = parser.parse_args(arguments).device
    steps = {name: partial(_make_step, job, device) for name, job in JOBS.items()}
    estimates = {name: estimate(step, device).needed_bytes for name, step in steps.items()}
    print(f"On {device}, with torch {torch.__version__}\n{'real':>11} {'estimated':>11} {'error':>7}")
    errors = []
    for name, step in steps.items():
        real = _real_peak(step, device)
        errors.append(estimates[name] / real - 1)
        print(f"{rough_size(real):>11} {rough_size(estimates[name]):>11} {errors[-1]:>+7.1%}  {name}")
    return int(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
