import re
import warnings
from functools import cache, partial

import models
import npumem
import pytest
import torch
from npumem.torch import backend, estimate
from torch import nn
from torch.utils.checkpoint import checkpoint


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def train(build, chosen):
    """The gradients, buffers and next random number after three steps, and the peak of the last."""
    torch.compiler.reset()
    torch.manual_seed(0)
    model, loss = build()
    compiled = torch.compile(loss, backend=chosen) if chosen else loss
    for _ in range(2):
        compiled().backward()
        model.zero_grad()
    peak = max(models.profiled_totals(lambda: compiled().backward()))
    return [*(parameter.grad for parameter in model.parameters()), *model.buffers(), torch.rand(1)], peak


def are_identical(first, second):
    return all(torch.equal(one, other) for one, other in zip(first, second, strict=True))


@cache
def without_recomputation(build):
    """The backend's results, which must be eager's wherever those of `aot_eager` are."""
    chosen = backend(1.0)
    own, _ = train(build, chosen)
    assert chosen.plans[0].recomputed_kernels == 0
    eager, _ = train(build, None)
    if are_identical(own, eager):
        return own
    traced, _ = train(build, "aot_eager")
    assert not are_identical(traced, eager) and are_identical(own, traced)
    return own


@pytest.mark.filterwarnings("error:npumem")
@pytest.mark.parametrize("share", [0.5, 0.35])
@pytest.mark.parametrize("build", [models.gpt2, models.llama, models.resnet])
def test_a_step_keeps_to_its_budget_with_the_same_bits(build, share):
    chosen = backend(share)
    results, peak = train(build, chosen)
    [plan] = chosen.plans
    assert plan.recomputed_kernels > 0 and peak <= plan.capacity_bytes
    assert are_identical(results, without_recomputation(build))


def blocks():
    return nn.Sequential(
        *(part for _ in range(6) for part in (nn.Linear(32, 32), nn.GELU(), nn.Dropout(0.2)))
    )


def gradients(model, loss, inputs):
    model.zero_grad()
    torch.manual_seed(1)
    loss(inputs).backward()
    return [parameter.grad for parameter in model.parameters()]


def test_each_new_shape_is_planned_within_the_same_size():
    model = blocks()
    loss = lambda inputs: model(inputs).square().mean()
    chosen = backend("600KiB")
    compiled = torch.compile(loss, backend=chosen)
    for rows in (512, 600, 700, 600):
        inputs = torch.randn(rows, 32)
        assert are_identical(gradients(model, compiled, inputs), gradients(model, loss, inputs))
        model.zero_grad()
        assert max(models.profiled_totals(lambda: compiled(inputs).backward())) <= 600 << 10  # noqa: B023
    assert len(chosen.plans) == 3
    with torch.no_grad():
        assert compiled(inputs).shape == ()


def test_a_graph_break_warns_and_stays_right():
    model = blocks()

    def loss(inputs):
        hidden = model(inputs)
        torch._dynamo.graph_break()
        return hidden.square().mean()

    inputs = torch.randn(512, 32)
    with pytest.warns(match="the graph breaks"), pytest.warns(match="a share holds for each part alone"):
        found = gradients(model, torch.compile(loss, backend=backend("50%")), inputs)
    assert are_identical(found, gradients(model, loss, inputs))


def run_in_parts(parts, budget):
    """The measured peak of a step with a graph break after each part, and the sizes that it is warned of."""
    inputs = torch.randn(512, 32)
    chosen = backend(budget)
    compiled = [torch.compile(part, backend=chosen) for part in parts]

    def step():
        hidden = inputs
        for part in compiled:
            hidden = part(hidden)
        hidden.backward()
        nn.ModuleList(parts).zero_grad()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        step()
        peak = max(models.profiled_totals(step))
    sizes = re.findall(
        r"together need up to ([\d.]+ \w+), which is over", str([str(w.message) for w in caught])
    )
    return peak, [npumem._native.parse_size(size.replace(" ", "")) for size in sizes]


class Loss(nn.Module):
    def forward(self, hidden):
        return hidden.square().mean()


def test_a_later_part_takes_what_the_earlier_ones_leave():
    peak, warned = run_in_parts([blocks()[:6], blocks(), Loss()], "1MiB")
    assert peak <= 1 << 20 and not warned


def test_parts_that_exceed_the_budget_together_say_by_how_much():
    peak, [warned] = run_in_parts([blocks(), blocks(), Loss()], "600KiB")
    assert 600 << 10 < peak <= warned < 1.2 * peak


@pytest.mark.parametrize("batches", [1, 2])
def test_the_budget_that_an_estimate_advises_makes_the_step_fit(batches):
    def make_step(wrap=lambda loss: loss):
        model = nn.Sequential(*(part for _ in range(6) for part in (nn.Linear(128, 128), nn.GELU())))
        inputs = torch.randn(1024, 128)
        loss = wrap(lambda: model(inputs).square().mean())
        optimizer = torch.optim.AdamW(model.parameters())

        def step():
            for _ in range(batches):
                loss().backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    capacity = int(0.65 * models.real_peak(make_step))
    [budget] = re.findall(r'backend\("(\w+)"\)', estimate(make_step, "cpu", capacity=capacity).verdict_text)
    chosen = backend(budget)
    compiled = lambda: make_step(lambda loss: torch.compile(loss, backend=chosen))
    # Compiling measures kernels on another thread, where the profiler would miss the frees.
    compiled()()
    assert 0.85 * capacity < models.real_peak(compiled) <= capacity


def test_a_share_of_a_checkpointed_model_warns():
    model = blocks()
    loss = lambda inputs: checkpoint(model, inputs, use_reentrant=False).sum()
    with pytest.warns(UserWarning, match="own checkpointing"):
        torch.compile(loss, backend=backend(1.0))(torch.randn(512, 32))


def test_an_impossible_budget_names_the_least_one():
    with pytest.raises(Exception, match="no schedule needs less than"):
        torch.compile(blocks(), backend=backend("4KiB"))(torch.randn(512, 32))
    with pytest.raises(npumem.Error, match="holds nothing"):
        backend(0)


@pytest.mark.filterwarnings("error:npumem")
def test_a_short_batch_may_use_the_bytes_of_a_longer_one():
    model = blocks()
    chosen = backend(0.5)
    loss = lambda inputs: model(inputs).sum()
    compiled = torch.compile(loss, backend=chosen)
    for inputs in (torch.randn(512, 32), torch.randn(5, 32)):
        assert are_identical(gradients(model, compiled, inputs), gradients(model, loss, inputs))
    long, short = chosen.plans
    assert short.needed_bytes < long.needed_bytes and short.recomputed_kernels == 0
    assert "50% of the plain peak" in repr(chosen) and "plans[1] needs" in repr(chosen)
    assert str(long).startswith("step: ") and "L['" not in str(long) + str(long.to_dict())


def test_a_share_that_is_missed_stops_only_the_first_step():
    wide = nn.Linear(512, 512)
    chosen = backend(0.5)
    with pytest.raises(Exception, match="run the largest first"):
        torch.compile(lambda: wide(torch.ones(2, 512)).sum(), backend=chosen)()
    torch.compile(blocks(), backend=chosen)(torch.randn(512, 32)).sum().backward()
    with pytest.warns(UserWarning, match="within the share of 0.5"):
        torch.compile(lambda: wide(torch.ones(3, 512)).sum(), backend=chosen)().backward()
    assert wide.weight.grad.eq(3).all()


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "nearest"])
def test_upsampling_keeps_eagers_bits_and_memory(mode):
    model = nn.Sequential(nn.Conv2d(4, 4, 1), nn.Upsample(scale_factor=2, mode=mode))
    loss = lambda images: model(images).square().mean()
    compiled = torch.compile(loss, backend=backend(1.0))
    formulas = dict(torch.ops.aten.upsample_bilinear2d.vec.py_kernels)
    for images in (torch.randn(2, 4, 64, 64), torch.randn(3, 4, 64, 64)):
        assert are_identical(gradients(model, compiled, images), gradients(model, loss, images))
        ours = max(models.profiled_totals(partial(gradients, model, compiled, images)))
        assert ours <= 1.02 * max(models.profiled_totals(partial(gradients, model, loss, images)))
    assert torch.ops.aten.upsample_bilinear2d.vec.py_kernels == formulas


def test_a_recurrent_layer_is_said_to_be_outside_the_budget():
    model = nn.LSTM(4, 4)
    chosen = backend("1MiB")
    with pytest.warns(UserWarning, match="does not cover them"):
        torch.compile(lambda inputs: model(inputs + 1)[0], backend=chosen)(torch.ones(2, 4))
    assert "planned nothing" in repr(chosen)
    with pytest.warns(UserWarning, match="does not cover them"):
        torch.compile(nn.Sequential(nn.Linear(4, 4), model), backend=backend(0.5))(torch.ones(2, 4))


def test_what_cannot_be_planned_gets_a_clear_error():
    model = nn.Linear(4, 4)
    inputs = torch.randn(8, 4)
    with pytest.raises(Exception, match="takes no `mode`"):
        torch.compile(model, backend=backend(0.5), mode="reduce-overhead")(inputs)
    masked = lambda: model(inputs)[inputs[:, 0] > 0].sum()
    with pytest.raises(Exception, match="depends on data, so its memory cannot be planned"):
        torch.compile(masked, backend=backend("1MiB"), fullgraph=True)()


def test_a_budget_is_a_share_or_a_size():
    for share in (0.5, "0.5", " 50%"):
        assert "50% of" in repr(backend(share))
    for size in (1 << 20, float(1 << 20), "1048576", "1MiB"):
        assert "1.00 MiB" in repr(backend(size))
    for bad in (1.5, 20, "20", "150%", "x%", "lots", None, -1, float("nan"), float("inf")):
        with pytest.raises(npumem.Error):
            backend(bad)


@torch.library.custom_op("npumem_tests::noise", mutates_args=())
def noise(x: torch.Tensor) -> torch.Tensor:
    return x + torch.randn_like(x)


noise.register_fake(torch.empty_like)
noise.register_autograd(lambda _, gradient: gradient)


def with_untagged_noise():
    layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(4))
    inputs = torch.randn(1024, 64)

    def loss():
        x = inputs
        for layer in layers:
            x = nn.functional.gelu(noise(layer(x))).sin()
        return x.square().mean()

    return layers, loss


def with_a_reassigned_codebook():
    model = nn.Sequential(blocks(), blocks())
    model.register_buffer("book", torch.randn(16, 32))
    inputs = torch.randn(1024, 32)

    def loss():
        z = model[0](inputs)
        index = (z.detach() @ model.book.t()).argmax(1)
        code = nn.functional.embedding(index, model.book)
        model.book.data = 0.9 * model.book + 0.1 * z.detach()[:16]
        return model[1](z + (code - z).detach()).square().mean() + (z - code).square().mean()

    return model, loss


@pytest.mark.parametrize("build", [with_untagged_noise, with_a_reassigned_codebook])
def test_a_repeat_gives_the_values_of_the_first_run(build):
    chosen = backend(0.5)
    results, _ = train(build, chosen)
    assert chosen.plans[0].recomputed_kernels > 0
    torch.testing.assert_close(results, train(build, None)[0])
