import architectures
import models
import npumem
import pytest
import torch
from npumem.torch import backend
from torch import nn
from training import named_budget, peak_of


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.set_num_threads(1)


def train(build, chosen, calls=({}, {}, {})):
    """The gradients, buffers and next random number after some steps, and the most that one of them added."""
    torch.compiler.reset()
    torch.manual_seed(0)
    model, loss = build()
    compiled = torch.compile(loss, backend=chosen) if chosen else loss
    peaks = []
    for call in calls:
        model.zero_grad()
        peaks.append(peak_of(lambda: compiled(**call).backward())[0])  # noqa: B023
    return [*(it.grad.to_dense() for it in model.parameters()), *model.buffers(), torch.rand(1)], max(peaks)


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("build", [models.gpt2, models.llama, models.resnet])
def test_a_step_keeps_to_its_share_with_the_same_bits(build):
    chosen = backend(0.35)
    results, peak = train(build, chosen)
    [plan] = chosen.plans
    assert peak <= plan.capacity_bytes < 0.36 * plan.plain_bytes and "plans[0] needs" in repr(chosen)
    # Under any compiler, transformers takes other paths, which changes the last bits.
    assert_identical(results, train(build, "eager")[0])


def blocks(between=lambda: None):
    first, second = (
        nn.Sequential(*(part for _ in range(4) for part in (nn.Linear(64, 64), nn.GELU()))) for _ in "ab"
    )
    inputs = torch.randn(2048, 64)

    def loss(rows=1024, step=0):
        hidden = first(inputs[:rows])
        between()
        return second(hidden).square().mean() * (step + 1)

    return nn.ModuleList([first, second]), loss


def test_other_shapes_and_numbers_keep_the_size_and_need_few_plans():
    chosen = backend("3MiB")
    calls = [
        {"rows": rows, "step": step}
        for step, rows in enumerate([1024, 1500, 1400, 1300, 2048, 2000, 1990, 1980])
    ]
    results, peak = train(blocks, chosen, calls)
    assert peak <= 3 << 20 and len(chosen.plans) <= 4
    assert_identical(results, train(blocks, None, calls)[0])


def test_the_parts_of_a_broken_graph_share_the_budget():
    build = lambda: blocks(torch._dynamo.graph_break)
    results, peak = train(build, backend("1.5MiB"))
    eager, plain = train(build, None)
    assert peak <= 1.5 * 2**20 < plain / 2
    assert_identical(results, eager)


class Checking(nn.ModuleList):
    def forward(self, x):
        for layer in self:
            x = layer(x)
            assert not x.isnan().any().tolist()
        return x.mean()


def test_a_model_that_is_not_compiled_is_refused_and_make_fit_is_named():
    with pytest.raises(npumem.Error, match="make_fit"):
        torch.compile(Checking(blocks()[0]), backend=backend("1MiB"))(torch.ones(1024, 64)).backward()

    def recurrent():
        model, loss = architectures.ALL["gru"]()
        return model, lambda: loss(model)

    with pytest.raises(npumem.Error, match="make_fit"):
        train(recurrent, backend("1MiB"))


def test_an_impossible_budget_names_one_that_works():
    with pytest.raises(npumem.Error, match="cannot keep") as raised:
        train(blocks, backend("100KiB"))
    assert train(blocks, backend(named_budget(raised.value)))[1] <= named_budget(raised.value)


def test_a_short_batch_may_use_the_bytes_of_a_longer_one():
    chosen = backend(0.5)
    _, peak = train(blocks, chosen, [{}, {"rows": 4}, {"rows": 4}])
    assert peak <= chosen.plans[0].capacity_bytes


def test_an_output_may_be_edited_and_a_graph_retained():
    def gradients(chosen):
        torch.manual_seed(0)
        model, _ = blocks()
        both = lambda x: ((feature := model[0][:-1](x)), model[1]((feature + 1).sin()).mean())
        both = torch.compile(both, backend=chosen) if chosen else both
        for _ in range(3):
            feature, loss = both(torch.randn(1024, 64))
            feature /= 2
            for is_retained in (True, False):
                (loss + feature.mean()).backward(retain_graph=is_retained)
        return [it.grad for it in model.parameters()]

    assert_identical(gradients(backend(0.5)), gradients(None))


def test_it_takes_no_mode():
    with pytest.raises(Exception, match="takes no `mode`"):
        torch.compile(nn.Linear(4, 4), backend=backend(0.5), mode="reduce-overhead")(torch.ones(4))


def test_a_budget_is_a_share_or_a_size():
    for share in (0.5, "0.5", " 50%"):
        assert "50% of" in repr(backend(share))
    for size in (1 << 20, float(1 << 20), "1048576", "1MiB"):
        assert "1.00 MiB" in repr(backend(size))
    for bad in (1.5, 20, "20", "150%", "x%", "lots", None, -1, float("nan"), float("inf")):
        with pytest.raises(npumem.Error):
            backend(bad)
