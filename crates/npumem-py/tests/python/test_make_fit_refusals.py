"""A budget that cannot hold is refused before it is passed, and the error names one that works."""

import subprocess
import sys
from functools import partial
from types import MethodType

import architectures
import npumem
import pytest
import torch
from accelerate.utils import convert_outputs_to_fp32
from accelerate.utils.memory import should_reduce_batch_size
from programs import HERE
from torch import nn
from training import least_budget, named_budget, three_steps, train


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    torch.set_num_threads(1)


def late_batch(model, loss, optimizer):
    three_steps(model, loss, optimizer)
    three_steps(model, partial(loss, rows=64), optimizer)


def evaluating(model, loss, optimizer):
    three_steps(model, loss, optimizer)
    with torch.no_grad():
        loss(model.eval(), rows=64)


class Wide(nn.Module):
    """Adam's state for its one layer is much of what a step needs."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(1024, 1024)

    def forward(self, rows):
        return self.layer(torch.randn(rows * 16, 1024)).tanh().mean()


def wide():
    return Wide(), lambda model, rows=4: model(rows)


def mixed_precision():
    model, loss = architectures.ALL["llama"]()
    model.forward = MethodType(convert_outputs_to_fp32(torch.autocast("cpu")(type(model).forward)), model)
    return model, loss


def refusal(build, budget, loop, **settings):
    """The peak up to the error, and the budget that it names."""

    def refused(*arguments):
        with pytest.raises(torch.OutOfMemoryError, match="cannot keep to its budget") as raised:
            loop(*arguments)
        assert should_reduce_batch_size(raised.value)
        named.append(named_budget(raised.value))

    named = []
    return train(build, budget, loop=refused, **settings).peak, named[0]


@pytest.mark.parametrize(
    ("build", "loop", "share"),
    [(mixed_precision, late_batch, 2), (architectures.ALL["gpt2"], evaluating, 2), (wide, three_steps, 0.3)],
)
def test_the_error_comes_before_the_budget_is_passed(build, loop, share):
    adam = {"optimizer": torch.optim.Adam}
    budget = int(share * least_budget(build, **adam))
    peak, named = refusal(build, budget, loop, **adam)
    assert peak <= budget and 0.8 * named < train(build, named, loop=loop, **adam).peak <= named


def test_a_loss_that_the_script_computes_is_not_guessed_and_training_goes_on():
    def build():
        model = nn.Sequential(*(part for _ in range(4) for part in (nn.Linear(256, 256), nn.Tanh())))
        model[2:].requires_grad_(False)
        triplet = lambda model, rows=4: [model(torch.randn(rows * 16, 256)) for _ in range(3)]
        return model, lambda *args, **sizes: nn.functional.triplet_margin_loss(*triplet(*args, **sizes))

    def going_on(model, *others):
        with pytest.raises(npumem.Error) as raised:
            late_batch(model, *others)
        named.append(named_budget(raised.value))
        three_steps(model, *others)
        assert all(type(it) is nn.Parameter for it in model.parameters())

    named = []
    train(build, "4MiB", loop=going_on)
    assert train(build, named[0], loop=late_batch).peak <= named[0]


RUNS_OUT = """
import sys, npumem.torch, torch, architectures
npumem.torch.install("cpu", limit=int(sys.argv[3]))
model, loss = architectures.ALL[sys.argv[1]]()
npumem.torch.make_fit(model, int(sys.argv[2]))
optimizer = torch.optim.AdamW(model.parameters())
try:
    for _ in range(2):
        optimizer.zero_grad()
        (loss(model, rows=256) if sys.argv[1] == "llama" else model(torch.randn(256, 64, 32)).square().mean()).backward()
        optimizer.step()
except torch.OutOfMemoryError as error:
    print(isinstance(error, npumem.Error), error)
else:
    print(npumem.torch.stats().peak_live_bytes)
"""


@pytest.mark.parametrize("name", ["llama", "encoder"])
def test_a_device_that_runs_out_in_the_first_step_still_names_a_budget(name):
    def run(budget, device_bytes):
        command = [sys.executable, "-c", RUNS_OUT, name, str(budget), str(device_bytes)]
        return subprocess.run(command, cwd=HERE, capture_output=True, text=True, check=True).stdout

    as_large, smaller = run(32 << 20, 32 << 20), run(32 << 20, 24 << 20)
    for printed in (as_large, smaller):
        assert printed.startswith("True this step cannot keep to its budget") and "by a dry run" in printed
    # Only a device that has run out makes the dry run guess.
    assert "with a usual loss" in smaller
    for budget in {named_budget(as_large), named_budget(smaller)}:
        assert 0.8 * budget < int(run(budget, 1 << 30)) <= budget
