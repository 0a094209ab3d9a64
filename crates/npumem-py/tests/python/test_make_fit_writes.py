"""What code writes, draws or holds unseen gives eager's results under `make_fit`, or an error."""

import random
from functools import partial

import npumem
import pytest
import torch
from npumem.torch import make_fit
from npumem.torch._fit import samples
from torch import nn
from training import (
    assert_fits_like_eager,
    least_budget,
    perceptron,
    three_steps,
    train,
)

pytestmark = pytest.mark.usefixtures("training_device")


class RawWrite(nn.Module):
    """As a Triton kernel would."""

    def forward(self, x):
        y = x * 2
        y.detach().numpy()[:] += 1
        return y.sin()


class StraightThrough(nn.Module):
    def forward(self, x):
        y = x.tanh()
        y.data.mul_(0.5)
        return y * y


class RawNoise(nn.Module):
    def forward(self, x):
        noise = torch.zeros_like(x)
        noise.numpy()[:] = random.Random(int(torch.randint(1000, ()))).random()
        return (x + noise).sin()


class MovingBook(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("first", torch.randn(128))
        self.register_buffer("second", torch.randn(128))

    def forward(self, x):
        y = (x + self.first + self.second).sin()
        self.first.data = self.first * 0.5
        self.second.data.mul_(0.5)
        return y


@torch.library.custom_op("test::noise", mutates_args=())
def noise(x: torch.Tensor) -> torch.Tensor:
    return x + torch.randn_like(x)


noise.register_fake(torch.empty_like)
noise.register_autograd(lambda _, gradient: gradient)


class UntaggedNoise(nn.Module):
    def forward(self, x):
        return noise(x).sin()


@pytest.mark.parametrize("layer", [RawWrite, StraightThrough, RawNoise, MovingBook, UntaggedNoise])
def test_a_kernel_that_cannot_be_repeated_is_found_out(layer, slow_link):
    assert_fits_like_eager(partial(perceptron, layer))


def test_an_output_that_is_written_unseen_from_a_later_step_on(slow_link):
    class Giving(nn.Sequential):
        def forward(self, rows):
            early = self[0](rows).repeat(1, 32).tanh()
            return self[1](early).sum(), early

    def loop(model, _, optimizer):
        for step in range(4):
            optimizer.zero_grad()
            value, early = model(torch.randn(512, 128))
            early.data.mul_(1 if step < 3 else 0.5)
            del early
            value.backward()
            optimizer.step()

    assert_fits_like_eager(
        lambda: (Giving(nn.Linear(128, 4), perceptron()[0]), None), shares=[0.2, 0.3], loop=loop
    )


def test_a_weight_that_is_changed_unseen_before_the_backward_pass_is_an_error_and_then_works(slow_link):
    def loop(model, loss, optimizer):
        def negate():
            for weight in model.parameters():
                weight.data.neg_()

        def noisy():
            optimizer.zero_grad()
            value = loss(model)
            negate()
            try:
                value.backward()
            finally:
                negate()

        three_steps(model, loss, optimizer)
        if vars(model).get("forward"):
            with torch.random.fork_rng(), pytest.raises(npumem.Error, match="run this step again"):
                noisy()
        noisy()

    assert_fits_like_eager(perceptron, shares=[0.2], loop=loop)


@pytest.mark.parametrize("held", [lambda it: it, torch.Tensor.detach, torch.Tensor.flatten])
def test_the_script_may_hold_on_to_the_gradients(held):
    def loop(model, loss, optimizer):
        loss(model).backward()
        gradients = [held(it.grad) for it in model.parameters()]
        for is_training in (True, False, True):
            optimizer.zero_grad(set_to_none=False)
            # A new kind of step sends the gradients to the host.
            loss(model.train(is_training)).backward()
            for gradient in gradients:
                gradient.clamp_(-1e-6, 1e-6)
            optimizer.step()

    build = partial(perceptron, width=256, rows=16)
    eager = train(build, loop=loop)
    for budget in (least_budget(build, loop=loop), 2 * eager.peak):
        run = train(build, budget, loop=loop)
        assert run.peak <= budget
        run.assert_like(eager)


AHEAD_OF_THE_MODEL = pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="the script's zeros pass the least budget before the model is called",
)


@pytest.mark.parametrize("held", [lambda it: it, torch.Tensor.detach, torch.Tensor.flatten])
def test_the_script_may_make_the_gradients_itself(held, request):
    def loop(model, loss, optimizer):
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        gradients = [held(it.grad) for it in model.parameters()]
        for _ in range(3):
            optimizer.zero_grad(set_to_none=False)
            loss(model).backward()
            for gradient in gradients:
                gradient.clamp_(-1e-6, 1e-6)
            optimizer.step()

    build = partial(perceptron, width=256, rows=16)
    eager, least = train(build, loop=loop), least_budget(build, loop=loop)
    tight, roomy = (train(build, it, loop=loop) for it in (least, 2 * eager.peak))
    tight.assert_like(eager)
    roomy.assert_like(eager)
    assert roomy.peak <= 2 * eager.peak
    if held not in (torch.Tensor.detach, torch.Tensor.flatten):
        request.applymarker(AHEAD_OF_THE_MODEL)
    assert tight.peak <= least


@pytest.mark.parametrize("is_hooked_first", [True, False])
def test_a_hook_may_hold_on_to_a_gradients_data(is_hooked_first):
    def loop(model, loss, optimizer):
        held = []
        for _ in range(3):
            optimizer.zero_grad()
            value = None if is_hooked_first else loss(model)
            hook = lambda it: held.append(it.grad.data)
            handles = [it.register_post_accumulate_grad_hook(hook) for it in model.parameters()]
            (loss(model) if is_hooked_first else value).backward()
            while held:
                held.pop().mul_(0.1)
                handles.pop().remove()
            optimizer.step()

    assert_fits_like_eager(perceptron, loop=loop)


def test_an_empty_weight(slow_link):
    class WithNoTokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens = nn.Parameter(torch.zeros(0, 128))

        def forward(self, x):
            return torch.cat([self.tokens, x.sin()]).sin()

    assert_fits_like_eager(partial(perceptron, WithNoTokens), shares=(0.2, 0.4))
    assert samples.sample_of(torch.zeros(1, 0, 32)).shape == (0,)


def test_a_saved_tensor_that_is_changed_fails_as_in_eager():
    model = make_fit(nn.Sequential(nn.Linear(8, 8), nn.Sigmoid()), "1GiB")
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        model(torch.ones(4, 8)).mul_(2).sum().backward()
