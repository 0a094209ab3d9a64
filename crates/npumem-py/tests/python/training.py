"""Trains a model with and without `make_fit`, under PyTorch's own profiler."""

import gc
import itertools
import re
from dataclasses import dataclass

import npumem
import pytest
import torch
from npumem.torch import make_fit, plans
from torch import nn


def card(kind=None):
    kind = kind or torch.get_default_device().type
    return None if kind == "cpu" else getattr(torch, kind)


def peak_of(work, kind=None):
    gc.collect()
    if driver := card(kind):
        driver.reset_peak_memory_stats()
        result = work()
        return driver.max_memory_allocated(), result
    # So that a cycle which holds tensors shows every time.
    gc.disable()
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        try:
            result = work()
        finally:
            gc.enable()
    events = (it for it in profile.profiler.kineto_results.events() if it.name() == "[memory]")
    changes = (it.nbytes() for it in sorted(events, key=lambda it: it.start_ns()))
    return max(itertools.accumulate(changes, initial=0)), result


def three_steps(model, loss, optimizer):
    for _ in range(3):
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()


@dataclass
class Run:
    peak: int
    plans: list
    tensors: list
    is_chunked: bool
    random_state: torch.Tensor

    @classmethod
    def of(cls, peak, model, plans):
        """It holds nothing on a card, where that would count in the next run's peak."""
        gradients = [it.grad.to_dense() + 0 for it in model.parameters() if it.grad is not None]
        tensors = [it.cpu() for it in (*model.state_dict().values(), *gradients)]
        is_chunked = getattr(model, "get_output_embeddings", lambda: None)() is not None
        return cls(peak, plans, tensors, is_chunked, (card() or torch).get_rng_state())

    def assert_like(self, eager):
        """To the bit, but for the order of a chunked loss's sums."""
        assert self.random_state.equal(eager.random_state)
        tolerance = {"rtol": 1e-4, "atol": 2e-6} if self.is_chunked else {"rtol": 0, "atol": 0}
        torch.testing.assert_close(self.tensors, eager.tensors, **tolerance)


def sgd(parameters):
    return torch.optim.SGD(parameters, 0.01, momentum=0.9)


def train(build, budget=None, loop=three_steps, optimizer=sgd, **settings):
    def work():
        torch.manual_seed(0)
        model, loss = build()
        if budget:
            assert make_fit(model, budget, **settings) is model
        loop(model, loss, optimizer([it for it in model.parameters() if it.requires_grad]))
        return model

    peak, model = peak_of(work)
    return Run.of(peak, model, plans(model) if budget else [])


def named_budget(error):
    number, unit = re.search(r"A budget of (\d+)([KM])iB works", str(error)).groups()
    return int(number) << {"K": 10, "M": 20}[unit]


def least_budget(build, **settings):
    with pytest.raises(npumem.Error, match="cannot keep to its budget") as raised:
        train(build, 1000, **settings)
    return named_budget(raised.value)


def refusal(build, budget, loop, **settings):
    """The peak up to the error, and the budget that it names."""
    # Most who import this file must not load it.
    from accelerate.utils.memory import should_reduce_batch_size

    def refused(*arguments):
        with pytest.raises(torch.OutOfMemoryError, match="cannot keep to its budget") as raised:
            loop(*arguments)
        assert should_reduce_batch_size(raised.value)
        named.append(named_budget(raised.value))

    named = []
    return train(build, budget, loop=refused, **settings).peak, named[0]


def assert_fits_like_eager(build, shares=(0, 1 / 3), **settings):
    """For budgets between the least that works and eager's peak."""
    eager, least = train(build, **settings), least_budget(build, **settings)
    for share in shares:
        budget = int(least + share * (eager.peak - least))
        run = train(build, budget, **settings)
        assert run.peak <= budget < eager.peak
        run.assert_like(eager)
    return run


def perceptron(layer=nn.GELU, width=128, rows=512):
    model = nn.Sequential(
        *(part for _ in range(6) for part in (nn.Linear(width, width), layer(), nn.Dropout(0.1)))
    )
    return model, lambda model: model(torch.randn(rows, width)).float().square().mean()
