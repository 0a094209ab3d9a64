"""Trains a model with and without `make_fit`, under PyTorch's own profiler."""

import gc
import itertools
import re
from dataclasses import dataclass

import npumem
import pytest
import torch
from npumem.torch import make_fit, plans


def peak_of(work):
    gc.collect()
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
    model: torch.nn.Module
    plans: list
    random_state: torch.Tensor

    def tensors(self):
        gradients = [it.grad.to_dense() + 0 for it in self.model.parameters() if it.grad is not None]
        return [*self.model.state_dict().values(), *gradients]

    def assert_like(self, eager):
        """To the bit, but for the order of a chunked loss's sums."""
        assert self.random_state.equal(eager.random_state)
        is_chunked = getattr(self.model, "get_output_embeddings", lambda: None)() is not None
        tolerance = {"rtol": 1e-4, "atol": 2e-6} if is_chunked else {"rtol": 0, "atol": 0}
        torch.testing.assert_close(self.tensors(), eager.tensors(), **tolerance)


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
    return Run(peak, model, plans(model) if budget else [], torch.get_rng_state())


def named_budget(error):
    number, unit = re.search(r"A budget of (\d+)([KM])iB works", str(error)).groups()
    return int(number) << {"K": 10, "M": 20}[unit]


def least_budget(build, **settings):
    with pytest.raises(npumem.Error, match="cannot keep to its budget") as raised:
        train(build, 1000, **settings)
    return named_budget(raised.value)
