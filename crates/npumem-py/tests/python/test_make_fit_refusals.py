"""A budget that cannot hold is refused before it is passed, and the error names one that works."""

import subprocess
import sys
from functools import partial

import architectures
import npumem
import pytest
import torch
from programs import HERE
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


def own_loss():
    model, _ = architectures.ALL["encoder"]()
    return model, lambda model, rows=4: (model(torch.randn(rows, 64, 32)) - 1).abs().mean()


@pytest.mark.parametrize(
    ("build", "loop"),
    [
        (architectures.ALL["llama"], late_batch),
        (architectures.ALL["gpt2"], evaluating),
        (own_loss, late_batch),
    ],
)
def test_the_error_comes_before_the_budget_is_passed(build, loop):
    def refused(*arguments):
        with pytest.raises(npumem.Error, match="cannot keep to its budget") as raised:
            loop(*arguments)
        named.append(named_budget(raised.value))

    named, budget = [], 2 * least_budget(build)
    assert train(build, budget, loop=refused).peak <= budget
    assert 0.8 * named[0] < train(build, named[0], loop=loop).peak <= named[0]


def test_a_model_that_cannot_be_sent_to_a_dry_run_is_still_refused():
    def build():
        model, loss = own_loss()
        model.rows = (it for it in range(3))
        return model, loss

    with pytest.raises(npumem.Error, match="cannot keep to its budget") as raised:
        train(build, 2 * least_budget(build), loop=late_batch)
    assert train(build, named_budget(raised.value), loop=late_batch).peak <= named_budget(raised.value)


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

    printed = run(32 << 20, 24 << 20)
    assert printed.startswith("True this step cannot keep to its budget") and "by a dry run" in printed
    assert "out of memory" in printed
    budget = named_budget(printed)
    assert 0.8 * budget < int(run(budget, 1 << 30)) <= budget
