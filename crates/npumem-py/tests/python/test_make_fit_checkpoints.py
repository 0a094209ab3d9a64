"""A checkpoint runs code again in the backward pass. Wherever it is, the gradients are eager's and the budget holds."""

from functools import partial

import architectures
import npumem
import pytest
import torch
from torch import nn
from torch.distributed._composable import checkpoint as by_hooks
from torch.nn import functional
from torch.utils.checkpoint import checkpoint, checkpoint_sequential, create_selective_checkpoint_contexts
from training import least_budget, train

pytestmark = pytest.mark.usefixtures("training_device", "one_dry_run")
either_kind = pytest.mark.parametrize("is_reentrant", [False, True])


def layers():
    """All of its tensors have one shape, so a checkpoint cannot tell if it mistakes one for another."""
    return nn.Sequential(*(part for _ in range(4) for part in (nn.Linear(256, 256), nn.Tanh())))


def rows():
    return torch.randn(256, 256, requires_grad=True)


def assert_like_eager(build):
    eager, least = train(build), least_budget(build)
    for budget in (least, 2 * eager.peak):
        run = train(build, budget)
        assert run.peak <= budget
        run.assert_like(eager)


AROUND = {
    "the model": lambda model, **kind: checkpoint(model, rows(), **kind),
    "more than the model": lambda model, **kind: checkpoint(lambda it: model(it * 2).sin(), rows(), **kind),
    "its parts": lambda model, **kind: checkpoint_sequential(model, 3, rows(), **kind),
    "one of two calls": lambda model, **kind: checkpoint(model, model(rows()), **kind).sin(),
    "a checkpoint": lambda model, **kind: checkpoint(partial(checkpoint, model, **kind), rows(), **kind),
}


@either_kind
@pytest.mark.parametrize("name", AROUND)
def test_the_scripts_checkpoint(name, is_reentrant):
    loss = lambda model: AROUND[name](model, use_reentrant=is_reentrant).square().mean()
    assert_like_eager(lambda: (layers(), loss))


class Calling(nn.Module):
    def forward(self, model, rows):
        return model(rows).sin()


def selectively(model):
    keeping = partial(create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])
    return checkpoint(Calling(), model, rows(), use_reentrant=False, context_fn=keeping)


def in_half_precision(model):
    with torch.autograd.graph.saved_tensors_hooks(lambda it: it.detach().half(), torch.Tensor.float):
        return model(rows())


@pytest.mark.parametrize(
    "call", [selectively, lambda model: by_hooks(Calling())(model, rows()), in_half_precision]
)
def test_the_scripts_other_ways_to_save(call):
    assert_like_eager(lambda: (layers(), lambda model: call(model).square().mean()))


@either_kind
@pytest.mark.parametrize("is_in_model", [False, True])
def test_a_checkpoint_around_the_head_and_its_loss(is_reentrant, is_in_model):
    class Scoring(nn.Linear):
        def __init__(self):
            super().__init__(256, 256)
            self.head = nn.Linear(256, 1024)

        def forward(self, rows):
            return self.loss(super().forward(rows)) if is_in_model else super().forward(rows)

        def loss(self, hidden):
            score = lambda it: functional.cross_entropy(self.head(it), torch.arange(256)).square()
            return checkpoint(score, hidden, use_reentrant=is_reentrant)

    loss = lambda model: model(rows()) if is_in_model else model.loss(model(rows()))
    assert_like_eager(lambda: (Scoring(), loss))


@either_kind
def test_a_checkpoint_around_a_loss_that_uses_the_logits_twice(is_reentrant):
    def build():
        model = nn.Sequential(nn.Linear(256, 32), nn.Linear(32, 1024))
        model.get_output_embeddings = lambda: model[1]
        score = lambda it: functional.cross_entropy(it, torch.arange(256)) + it.square().mean()
        return model, lambda model: checkpoint(score, model(rows()), use_reentrant=is_reentrant)

    assert_like_eager(build)


class Rerunning(torch.autograd.Function):
    """Its `forward` has no context to show that a backward pass will come."""

    forward = staticmethod(lambda model, rows: model(rows))

    @staticmethod
    def setup_context(context, inputs, _):
        context.model, context.rows = inputs[0], inputs[1].detach()

    @staticmethod
    def backward(context, gradient):
        with torch.enable_grad():
            context.model(context.rows).backward(gradient)
        return None, None


def test_a_function_that_runs_the_model_again():
    build = lambda: (layers(), lambda model: Rerunning.apply(model, rows()).sum())
    eager = train(build)
    run = train(build, int(0.7 * eager.peak))
    assert run.peak <= 0.7 * eager.peak
    run.assert_like(eager)


@either_kind
def test_a_language_model_under_the_scripts_checkpoint(is_reentrant):
    def loss(model):
        ids = architectures.tokens()["input_ids"]
        score = lambda it: model(inputs_embeds=it, labels=ids).loss.exp()
        return checkpoint(score, model.get_input_embeddings()(ids), use_reentrant=is_reentrant) / 1000

    assert_like_eager(lambda: (architectures.ALL["llama"]()[0], loss))


@either_kind
def test_the_error_says_that_the_checkpoint_is_in_the_way(is_reentrant):
    model = npumem.torch.make_fit(layers(), "2MiB")
    with pytest.raises(torch.OutOfMemoryError, match="this step.*less may without the checkpoint"):
        checkpoint(model, rows(), use_reentrant=is_reentrant).sum().backward()


@torch.no_grad()
def test_a_checkpoint_with_no_gradient_is_an_evaluation():
    model = npumem.torch.make_fit(layers(), "1.5MiB")
    with pytest.raises(torch.OutOfMemoryError, match="this evaluation"):
        checkpoint(model, rows(), use_reentrant=True)


@either_kind
def test_a_compiled_model_under_the_scripts_checkpoint(is_reentrant):
    def build(budget):
        torch.compiler.reset()
        model = layers()
        called = torch.compile(model, backend=npumem.torch.backend(budget)) if budget else model
        return model, lambda _: checkpoint(Calling(), called, rows(), use_reentrant=is_reentrant).mean()

    train(partial(build, "1GiB")).assert_like(train(partial(build, None)))
    with pytest.raises(npumem.Error, match="cannot keep to a budget"):
        train(partial(build, "1MiB"))


@either_kind
def test_a_compiled_models_own_checkpoint_draws_the_same_numbers_again(is_reentrant):
    class Dropping(nn.Sequential):
        def forward(self, rows):
            return checkpoint(self[0], rows, use_reentrant=is_reentrant).square().mean()

    def build(is_compiled):
        torch.compiler.reset()
        model = Dropping(layers().insert(1, nn.Dropout(0.5)).insert(1, nn.BatchNorm1d(256)))
        called = torch.compile(model, backend=npumem.torch.backend("1GiB")) if is_compiled else model
        return model, lambda _: called(rows())

    train(partial(build, True)).assert_like(train(partial(build, False)))
