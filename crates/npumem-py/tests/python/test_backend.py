import models
import npumem
import pytest
import torch
from npumem.torch import backend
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
    with torch.no_grad():
        # Hugging Face's first call settles the kind of loss, which would change the graph.
        loss()
    for _ in range(2):
        compiled().backward()
        model.zero_grad()
    peak = max(models.profiled_totals(lambda: compiled().backward()))
    return [*(parameter.grad for parameter in model.parameters()), *model.buffers(), torch.rand(1)], peak


def are_identical(first, second):
    return all(torch.equal(one, other) for one, other in zip(first, second, strict=True))


@pytest.mark.parametrize("build", [models.gpt2, models.llama, models.resnet])
def test_a_step_keeps_to_its_budget_with_the_same_bits(build):
    # Llama's SiLU is decomposed under any AOT backend, which changes its last bits.
    plain, _ = train(build, "aot_eager" if build is models.llama else None)
    chosen = backend(0.35)
    results, peak = train(build, chosen)
    [plan] = chosen.plans
    assert plan.recomputed_kernels > 0 and peak <= plan.capacity_bytes
    assert are_identical(results, plain)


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
    with pytest.warns(UserWarning, match="each part alone"):
        found = gradients(model, torch.compile(loss, backend=backend("50%")), inputs)
    assert are_identical(found, gradients(model, loss, inputs))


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
