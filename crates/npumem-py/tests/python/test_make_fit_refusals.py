"""A budget that cannot hold is refused before it is passed, and the error names one that works."""

import gc
import io
import math
import subprocess
import sys
import threading
import weakref
from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from types import MethodType

import architectures
import npumem
import pytest
import safetensors.torch
import torch
from accelerate.utils import convert_outputs_to_fp32
from npumem.torch import _private
from programs import HERE
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from training import least_budget, named_budget, refusal, three_steps, train

pytestmark = pytest.mark.usefixtures("training_device", "one_dry_run")


def large_batch(model, loss, optimizer):
    three_steps(model, partial(loss, rows=64), optimizer)


def late_batch(*job):
    three_steps(*job)
    large_batch(*job)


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


@pytest.mark.parametrize(
    ("build", "loop", "share"),
    [(mixed_precision, late_batch, 2), (architectures.ALL["gpt2"], evaluating, 2), (wide, three_steps, 0.3)],
)
def test_the_error_comes_before_the_budget_is_passed(build, loop, share):
    adam = {"optimizer": torch.optim.Adam}
    budget = int(share * least_budget(build, **adam))
    peak, named = refusal(build, budget, loop, **adam)
    assert peak <= budget and 0.8 * named < train(build, named, loop=loop, **adam).peak <= named


@pytest.mark.parametrize("name", architectures.ALL)
def test_any_architecture_stops_in_time_and_names_the_least_budget(name):
    build = architectures.ALL[name]
    least, weights = least_budget(build), sum(it.nbytes for it in build()[0].parameters())
    budget = (weights + 2 * least) // 3
    peak, named = refusal(build, budget, three_steps)
    assert peak <= budget and least <= named <= 1.07 * least


def embedder(loss, layer=nn.Tanh):
    """`loss` gets a function that embeds a new batch."""

    def build():
        model = nn.Sequential(*(part for _ in range(4) for part in (nn.Linear(256, 256), layer())))
        model[2:].requires_grad_(False)
        return model, lambda model, rows=4: loss(lambda: model(torch.randn(rows * 16, 256)))

    return build


def contrastive(embed):
    both = functional.normalize(torch.cat([embed(), embed()]))
    return functional.cross_entropy(both @ both.T, torch.arange(len(both)).roll(len(both) // 2))


def summed_in_place(embed):
    total = torch.zeros(())
    for _ in range(2):
        total += embed().square().mean()
    return total


def checked_first(embed):
    loss = contrastive(embed)
    assert math.isfinite(loss.item())
    return loss


def of_some_rows(embed):
    rows = embed()
    mask = torch.arange(len(rows)) % 3 == 0
    return functional.cross_entropy(rows[mask], torch.zeros(len(rows), dtype=torch.long)[mask])


LOSSES = {
    "triplet": lambda embed: functional.triplet_margin_loss(embed(), embed(), embed()),
    "contrastive": contrastive,
    "summed in place": summed_in_place,
    "read before its backward pass": checked_first,
    "printed": lambda embed: (loss := embed().mean(), f"{loss:.3f}")[0],
    "of some rows": of_some_rows,
    "that keeps its terms' bytes": lambda embed: functional.mse_loss(rows := embed(), torch.ones_like(rows)),
    "of the entries that it picks": lambda embed: (rows := embed())[rows > -2].mean(),
    "of a distribution": lambda embed: torch.distributions.Normal(embed(), 1).rsample().square().mean(),
    "complex": lambda embed: torch.fft.rfft(embed()).abs().mean(),
    "autocast": torch.autocast("cpu")(contrastive),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_that_the_script_computes_counts_as_it_is(name):
    build = embedder(LOSSES[name])
    peak, named = refusal(build, 3 << 20, late_batch)
    _, by_a_real_step = refusal(build, "0", large_batch)
    assert peak <= 3 << 20 and by_a_real_step <= named <= 1.07 * by_a_real_step
    assert train(build, named, loop=late_batch).peak <= named


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.lock = nn.Linear(256, 4), threading.Lock()
        self.experts = nn.ModuleList(nn.Linear(256, 256) for _ in range(4))

    def forward(self, rows):
        assert torch.isfinite(rows).all()
        choices = self.router(rows).argmax(-1)
        parts = rows[choices.argsort()].split(choices.bincount(minlength=4).tolist())
        return torch.cat([expert(part) for expert, part in zip(self.experts, parts)])


def test_a_model_that_reads_its_values_and_cannot_be_pickled():
    build = embedder(contrastive, Experts)
    peak, named = refusal(build, 8 << 20, late_batch)
    assert peak <= 8 << 20 and train(build, named, loop=late_batch).peak <= named


class Remembering(nn.Module):
    """It changes itself in each of the usual ways, whatever the batch's size."""

    def __init__(self):
        super().__init__()
        for name in ("written", "replaced", "given_data"):
            self.register_buffer(name, torch.zeros(256))
        self.norm, self.calls, self.seen = nn.BatchNorm1d(256), 0, defaultdict(list)

    def forward(self, rows):
        mean = rows.detach().mean(0)
        self.calls += 1
        self.written.lerp_(mean, 0.1)
        self.replaced = self.replaced.lerp(mean, 0.1)
        self.given_data.data = self.given_data.lerp(mean, 0.1)
        self.latest = getattr(self, "latest", 0) + mean
        self.seen["means"].append(mean)
        return (
            self.norm(rows)
            + sum(self.seen["means"])
            + (self.written + self.replaced + self.given_data + self.latest) / self.calls
        )


@pytest.mark.parametrize("name", ["contrastive", "read before its backward pass"])
def test_training_goes_on_as_if_the_refused_batch_had_not_come(name):
    def going_on(model, loss, optimizer, rows):
        loss(model).backward()
        with torch.random.fork_rng(), pytest.raises(npumem.Error) if rows else nullcontext():
            # Its first kernel is over the budget.
            rows and loss(model, rows=rows).backward()
        optimizer.step()
        three_steps(model, loss, optimizer)
        assert all(type(it) is nn.Parameter for it in model.parameters())

    build = embedder(LOSSES[name], Remembering)
    eager = train(build, loop=partial(going_on, rows=0))
    train(build, "4MiB", loop=partial(going_on, rows=160)).assert_like(eager)


TOTAL = torch.zeros(256)
READS = {
    "item": lambda it: it.detach().sum().item(),
    "branch": lambda it: bool(it.argmax() > 0),
    "list": lambda it: it.tolist(),
    "numpy": lambda it: it.detach().cpu().numpy(),
    "saved": lambda it: torch.save(it.detach(), io.BytesIO()),
    "part of a new tensor": lambda it: torch.zeros(256).copy_(it[0].detach()).tolist(),
    "part of an old tensor": lambda it: TOTAL.add_(it[0].detach()),
    "saved as a part": lambda it: torch.save(torch.zeros(256).copy_(it[0].detach()), io.BytesIO()),
    "a number of its own": lambda it: torch.zeros(()).add_(it[0, 0].detach()).numpy(),
    "in a list": lambda it: torch.tensor([it[0, 0].detach()]),
    "a count": lambda it: len(it.argmax(-1).unique()),
    "safetensors": lambda it: safetensors.torch.save({"it": it.detach()}),
}


@pytest.mark.parametrize("name", READS)
def test_the_script_gets_no_value_that_was_not_computed(name):
    model = npumem.torch.make_fit(nn.Linear(256, 256), "1MiB")
    outputs = model(torch.ones(512, 256))
    with pytest.raises(torch.OutOfMemoryError, match="needs at least 1.26 MiB.*before it has a loss"):
        READS[name](outputs)
    with pytest.raises(npumem.Error, match="never computed"):
        READS[name](outputs)
    model(torch.ones(4, 256)).sum().backward()
    assert model.bias.grad.eq(4).all()


def test_nor_does_another_models_optimiser():
    model, critic = npumem.torch.make_fit(nn.Linear(256, 256), "1MiB"), nn.Linear(256, 1)
    optimizer = torch.optim.SGD(critic.parameters(), momentum=0.9)
    critic((outputs := model(torch.ones(512, 256))).detach()).sum().backward()
    with pytest.raises(torch.OutOfMemoryError):
        optimizer.step()
    assert outputs.requires_grad and critic.bias.grad is None and not optimizer.state


@pytest.mark.parametrize(
    "score",
    [
        lambda _, loss: (loss, {"count": (loss > 0).sum().item()}),
        lambda model, loss: setattr(model, "last", loss.item()) or loss,
    ],
)
def test_nor_one_that_the_model_read(score):
    class Scoring(nn.Linear):
        def forward(self, rows):
            loss = super().forward(rows).mean()
            return score(self, loss)

    with pytest.raises(torch.OutOfMemoryError, match="works for the losses that the script had"):
        npumem.torch.make_fit(Scoring(256, 256), "1MiB")(torch.ones(512, 256))


def test_two_models_that_pass_their_budgets_leave_pytorch_as_it_was():
    before = dict(vars(torch.Tensor))
    first, second = (npumem.torch.make_fit(nn.Linear(256, 256), "2MiB") for _ in range(2))
    for join in (lambda rows: second(first(rows)), lambda rows: first(rows) + second(rows)):
        with pytest.raises(torch.OutOfMemoryError):
            join(torch.ones(1024, 256)).sum().backward()
        join(torch.ones(4, 256)).sum().backward()
        assert vars(torch.Tensor) == before


def test_what_a_refused_step_left_in_other_modules_is_taken_back_and_the_rest_says_what_it_is():
    model, criterion = npumem.torch.make_fit(nn.Linear(256, 256), "1MiB"), nn.Module()
    criterion.queue, scale = [], torch.ones(256, requires_grad=True)
    with pytest.raises(torch.OutOfMemoryError):
        criterion.queue.append(state := model(torch.ones(512, 256)))
        (state * scale).sum().backward()
    assert criterion.queue == [] and scale.grad is None
    with pytest.raises(npumem.Error, match="reset what the script kept"):
        state + 1


def test_the_budget_that_is_named_allows_for_gradients_that_are_cleared_late():
    class Checkpointed(nn.Sequential):
        def forward(self, rows):
            for part in self:
                rows = checkpoint(part, rows, use_reentrant=True)
            return rows.square().mean()

    def late(model, _, optimizer):
        for _ in range(2):
            loss = model(torch.randn(2048, 256, requires_grad=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    part = lambda: nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 256))
    build = lambda: (Checkpointed(part(), part()), None)
    assert train(build, budget := least_budget(build, loop=late), loop=late).peak <= budget


def test_a_model_that_the_script_checkpoints_keeps_to_the_budget():
    def checkpointing(model, _, optimizer):
        for _ in range(2):
            rows = torch.randn(2048, 256, requires_grad=True)
            for half in (model[:4], model[4:]):
                rows = checkpoint(half, rows, use_reentrant=True)
            optimizer.zero_grad()
            rows.square().mean().backward()
            optimizer.step()

    build = lambda: (embedder(None)()[0].requires_grad_(), None)
    budget = least_budget(build, loop=checkpointing)
    assert train(build, budget, loop=checkpointing).peak <= budget
    peak, named = refusal(build, budget // 2, checkpointing)
    assert peak <= budget // 2 and budget <= named <= 1.07 * budget


def test_a_step_with_no_backward_pass_is_refused_at_the_next_call():
    model = npumem.torch.make_fit(nn.Linear(256, 256), "1MiB")
    model(torch.ones(512, 256))
    with pytest.raises(torch.OutOfMemoryError, match="no backward pass followed"):
        model(torch.ones(1, 256))
    assert model(torch.zeros(256)).equal(model.bias)


def test_what_the_script_makes_beside_a_step_is_not_held_back():
    model = npumem.torch.make_fit(nn.Linear(256, 256), "1MiB")
    outputs = model(torch.ones(4, 256))
    assert torch.ones(1 << 20).cumsum(0)[-1] == 1 << 20
    with pytest.raises(torch.OutOfMemoryError, match="A budget of 8"):
        outputs.sum().backward()


def test_a_model_whose_backward_pass_never_comes_leaves_others_alone_and_is_freed():
    model, other = npumem.torch.make_fit(nn.Linear(256, 256), "1MiB"), nn.Linear(256, 4096)
    outputs = model(torch.ones(4, 256))
    other(torch.ones(512, 256)).sum().backward()
    assert other.bias.grad.eq(512).all()
    alive = weakref.ref(model)
    del model, outputs
    gc.collect()
    assert alive() is None and str(torch.ones(1) + 1) == "tensor([2.])"
    npumem.torch.make_fit(other, "1GiB")(torch.ones(256)).sum().backward()
    assert not _private.mode_count()


def test_a_kernel_that_needs_an_address_leaves_the_need_unknown_and_a_budget_of_0_finds_it():
    class Raw(nn.Module):
        def forward(self, rows):
            rows = rows.sin()
            assert rows.data_ptr()
            return rows

    build = embedder(contrastive, Raw)
    with pytest.raises(torch.OutOfMemoryError, match="needs at least.*With a budget of 0"):
        train(build, "3MiB", loop=late_batch)
    _, named = refusal(build, "0", large_batch)
    assert train(build, named, loop=large_batch).peak <= named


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
        assert printed.startswith("True this step cannot keep to its budget")
    for budget in {named_budget(as_large), named_budget(smaller)}:
        assert 0.8 * budget < int(run(budget, 1 << 30)) <= budget
