"""Tries estimates and `make_fit` on real steps of this machine's card: `python -m npumem.torch.check`."""

import argparse
import gc
import itertools
import math
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from .._native import rough_size
from . import _private, estimate, make_fit

TOLERANCE = 0.03
VOCABULARY = 8192
FITTED, FITTED_SHARE = "transformer", 0.8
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


def _make_step(job: Callable[[str, int], Job], device: str) -> Callable[[], float]:
    model, loss = job(device, 1 if device == "cpu" else 8)
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> float:
        (value := loss()).backward()
        optimizer.step()
        optimizer.zero_grad()
        return value.item()

    return step


def _real_peak(make_step: Callable[[], Callable[[], float]], device: str) -> int:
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


def _fitted(job: Callable[[str, int], Job], budget: int, device: str, scale: int) -> Job:
    model, loss = job(device, scale)
    return make_fit(model, budget), loss


def _last_loss(job: Callable[[str, int], Job], device: str) -> tuple[float, float]:
    """That of a fourth step, and the seconds that it takes."""
    torch.manual_seed(0)
    step = _make_step(job, device)
    for _ in range(3):
        step()
    began = time.perf_counter()
    return step(), time.perf_counter() - began


def _check_make_fit(device: str, plain_bytes: int) -> bool:
    job, budget = JOBS[FITTED], int(FITTED_SHARE * plain_bytes)
    fitted = partial(_fitted, job, budget)
    (plain_loss, plain_seconds), (loss, seconds) = _last_loss(job, device), _last_loss(fitted, device)
    print(f"make_fit, on the {FITTED}, with a budget of {rough_size(budget)}")
    peak = _real_peak(partial(_make_step, fitted, device), device)
    print(
        f"{rough_size(peak):>11}  in {seconds / plain_seconds:.2f} times the time, with a loss of {loss:.5f} for {plain_loss:.5f}"
    )
    return peak <= budget and math.isclose(loss, plain_loss, rel_tol=1e-3)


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
    is_fitted = _check_make_fit(device, estimates[FITTED])
    return int(max(map(abs, errors)) > TOLERANCE or not is_fitted)


if __name__ == "__main__":
    sys.exit(main())
