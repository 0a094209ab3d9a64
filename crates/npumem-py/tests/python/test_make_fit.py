"""Under `make_fit`, training keeps to its budget by PyTorch's own count, and has eager's results.

With NPUMEM_TEST_CARD=cuda or npu, they run on that card.
"""

import copy
import io
import random
from functools import partial

import architectures
import npumem
import peft
import pytest
import safetensors.torch
import torch
from npumem.torch import make_fit, plans
from npumem.torch._fit import host, link
from torch import nn
from training import (
    assert_fits_like_eager,
    least_budget,
    named_budget,
    peak_of,
    perceptron,
    three_steps,
    train,
)

LLAMA, GPT2 = architectures.ALL["llama"], architectures.ALL["gpt2"]
pytestmark = pytest.mark.usefixtures("training_device")


@pytest.mark.parametrize("name", architectures.ALL)
def test_any_architecture(name, monkeypatch):
    build = architectures.ALL[name]
    eager, least = train(build), least_budget(build)
    assert least < 0.5 * eager.peak
    for budget, speed in ((least, 3e9), ((3 * least + eager.peak) // 4, 1e6)):
        monkeypatch.setattr(link.Link, "speed", lambda *_, speed=speed: speed)
        run = train(build, budget)
        assert run.peak <= budget
        run.assert_like(eager)


def late_long_batch(model, loss, optimizer):
    for length in (48, 48, 50, 30, 8, 96, 90, 96):
        optimizer.zero_grad()
        loss(model, length=length).backward()
        optimizer.step()


def accumulating_and_clipping(model, loss, optimizer):
    for foreach in (None, True):
        optimizer.zero_grad()
        for _ in range(3):
            (loss(model) / 3).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=foreach)
        optimizer.step()


def evaluating(model, loss, optimizer):
    for _ in range(2):
        optimizer.zero_grad()
        loss(model.train()).backward()
        optimizer.step()
        with torch.no_grad():
            assert loss(model.eval(), rows=8) > 1


def retaining(model, loss, optimizer):
    for _ in range(3):
        optimizer.zero_grad()
        value = loss(model)
        value.backward(retain_graph=True)
        value.backward()
        del value
        optimizer.step()


def two_calls_a_step(model, loss, optimizer):
    for _ in range(3):
        optimizer.zero_grad()
        (loss(model) - 0.5 * loss(model)).backward()
        optimizer.step()


def by_closure(model, loss, optimizer):
    def closure():
        optimizer.zero_grad()
        (value := loss(model)).backward()
        return value

    assert all(optimizer.step(closure) > 1 for _ in range(3))


def scaling(model, loss, optimizer):
    scaler = torch.amp.GradScaler("cpu", 64.0)
    for _ in range(3):
        optimizer.zero_grad()
        scaler.scale(loss(model)).backward()
        scaler.step(optimizer)
        scaler.update()


@pytest.mark.parametrize(
    "loop", [accumulating_and_clipping, retaining, two_calls_a_step, by_closure, scaling]
)
def test_any_loop(loop, slow_link):
    assert_fits_like_eager(GPT2, loop=loop)


def test_an_evaluation_with_a_larger_batch():
    with pytest.raises(npumem.Error, match="this evaluation") as raised:
        train(GPT2, least_budget(GPT2), loop=evaluating)
    budget = named_budget(raised.value)
    run = train(GPT2, budget, loop=evaluating)
    assert run.peak <= budget
    run.assert_like(train(GPT2, loop=evaluating))


def test_a_longer_batch_that_comes_late():
    budget = int(1.3 * least_budget(LLAMA))
    run = train(LLAMA, budget, loop=late_long_batch)
    assert run.peak <= budget
    run.assert_like(train(LLAMA, loop=late_long_batch))


def test_new_lengths_do_not_cost_a_search_each():
    def lengths(model, loss, _):
        for length in random.Random(0).sample(range(60, 97), 30):
            loss(model, length=length).backward()

    budget = 2 * least_budget(LLAMA)
    run = train(LLAMA, budget, loop=lengths)
    assert run.peak <= budget and len(run.plans) <= 8


def test_a_gradient_penalty():
    def loss(model):
        inputs = torch.randn(512, 128, requires_grad=True)
        outputs = model(inputs)
        [slope] = torch.autograd.grad(outputs.sum(), inputs, create_graph=True)
        return outputs.mean() + slope.square().mean()

    build = lambda: (perceptron(nn.Tanh)[0], loss)
    run = train(build, budget := least_budget(build))
    assert run.peak <= budget
    run.assert_like(train(build))


def test_autocast_keeps_its_bits(slow_link):
    def build():
        model, loss = perceptron()
        model.append(model[0])
        return model, torch.autocast("cpu", torch.bfloat16)(loss)

    assert assert_fits_like_eager(build).plans[-1].recomputed_kernels


@pytest.mark.parametrize(
    "optimizer",
    [
        torch.optim.AdamW,
        partial(torch.optim.Adam, amsgrad=True, weight_decay=0.1, foreach=True),
        partial(torch.optim.AdamW, fused=True),
        torch.optim.Adafactor,
    ],
)
def test_gradients_and_state_on_the_host_keep_their_bits(optimizer):
    run = assert_fits_like_eager(partial(perceptron, width=256, rows=16), shares=[0], optimizer=optimizer)
    assert run.plans[-1].on_host == "gradients"


def test_an_optimiser_may_know_its_parameters_by_their_places():
    """As bitsandbytes does, for those that Trainer keeps in 32 bits."""

    class ByPlace(torch.optim.Optimizer):
        __module__ = "bitsandbytes.optim"

        def __init__(self, parameters):
            super().__init__(parameters, {})

        def step(self):
            for place, parameter in enumerate(self.param_groups[0]["params"]):
                if parameter.grad is not None:
                    parameter.data.sub_(parameter.grad, alpha=place)

    run = assert_fits_like_eager(partial(perceptron, width=256, rows=16), shares=[0], optimizer=ByPlace)
    assert run.plans[-1].on_host == "gradients"


def test_an_optimiser_that_cannot_be_split_steps_whole():
    class Normalised(torch.optim.Optimizer):
        def __init__(self, parameters):
            super().__init__(parameters, {})

        def step(self):
            parameters = self.param_groups[0]["params"]
            norm = sum(it.grad.norm() for it in parameters)
            for parameter in parameters:
                parameter.data -= parameter.grad / norm

    assert assert_fits_like_eager(perceptron, optimizer=Normalised).plans[-1].on_host == "nothing"


class Skipping(nn.Sequential):
    def forward(self, x):
        for layer in self:
            x = layer(x) if torch.rand(()) < 0.6 else x
        return x


def test_layers_skipped_at_random(slow_link):
    def ten_steps(model, loss, optimizer):
        for _ in range(10):
            optimizer.zero_grad()
            loss(model).backward()
            optimizer.step()

    def build():
        model, loss = perceptron()
        return Skipping(*(model[at : at + 3] for at in range(0, 18, 3))), loss

    assert_fits_like_eager(build, shares=(0.05, 0.3, 0.6, 0.9), loop=ten_steps)


def test_an_empty_view_keeps_nothing_alive(slow_link):
    class Rotary(nn.Module):
        def forward(self, x):
            wide = x.repeat(1, 4)
            return torch.cat([wide[:, :128] * 2, wide[:, :0]], 1).sin().sin()

    assert_fits_like_eager(partial(perceptron, Rotary), shares=(0.2, 0.4))


def test_a_reference_pass_may_switch_the_adapters_off():
    def build(is_first=False):
        model = peft.get_peft_model(
            perceptron()[0], peft.LoraConfig(target_modules=["0", "6"], init_lora_weights=False)
        )

        def loss(model):
            rows = torch.randn(512, 128)
            policy = None if is_first else model(rows)
            with torch.no_grad(), model.disable_adapter():
                reference = model(rows)
            return ((model(rows) if is_first else policy) - reference).square().mean()

        return model, loss

    budget = least_budget(build) + (1 << 19)
    for order in (build, partial(build, is_first=True)):
        run, eager = train(order, budget), train(order)
        assert run.peak <= budget < eager.peak
        run.assert_like(eager)


def thawing_before_an_evaluation(model, loss, optimizer):
    model[:9].requires_grad_(False)
    three_steps(model, loss, optimizer)
    model.requires_grad_(True)
    with torch.no_grad():
        model(torch.ones(640, 256))
    three_steps(model, loss, optimizer)


def thawing_within_a_step(model, loss, optimizer):
    model[:9].requires_grad_(False)
    for _ in range(3):
        optimizer.zero_grad()
        first = loss(model)
        (first + loss(model.requires_grad_(True))).backward()
        optimizer.step()
        model[:9].requires_grad_(False)


def freezing_before_an_evaluation(model, loss, optimizer):
    three_steps(model, loss, optimizer)
    with torch.no_grad():
        model.requires_grad_(False)(torch.ones(640, 256))


def taking_turns(model, loss, _):
    """As a GAN's halves do."""
    halves = [(half, torch.optim.Adam(half.parameters())) for half in (model[:9], model[9:])]
    for half, optimizer in halves * 3:
        model.requires_grad_(False)
        half.requires_grad_(True)
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()


@pytest.mark.parametrize(
    "loop", [thawing_before_an_evaluation, thawing_within_a_step, freezing_before_an_evaluation, taking_turns]
)
def test_layers_may_be_frozen_and_thawed(loop):
    build = partial(perceptron, width=256)
    eager = train(build, loop=loop)
    for budget in (int(share * eager.peak) for share in (0.55, 0.7, 0.9, 3)):
        run = train(build, budget, loop=loop)
        assert run.peak <= budget
        run.assert_like(eager)


def test_a_mask_beside_other_indices_takes_only_what_it_picks():
    class Picking(nn.Linear):
        def forward(self, rows):
            mask = torch.ones(len(rows), dtype=torch.bool)
            return super().forward(rows)[mask, torch.zeros(len(rows), dtype=torch.long)].sum()

    loop = torch.no_grad()(lambda model, *_: model(torch.ones(2048, 16)))
    build = lambda: (Picking(16, 512), None)
    assert train(build, "5MiB", loop=loop).peak <= 5 << 20


def test_a_sparse_embedding():
    def build():
        model, _ = perceptron()
        model.insert(0, nn.Embedding(100, 128, sparse=True))
        return model, lambda model: model(torch.randint(100, (512,))).mean()

    assert_fits_like_eager(build, shares=[0.1], optimizer=partial(torch.optim.SGD, lr=0.1))


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_the_models_own_checkpointing_stays(is_reentrant):
    def build():
        model, loss = GPT2()
        model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
        return model, loss

    assert_fits_like_eager(build)


def test_frozen_weights_wait_on_the_host_and_are_saved_whole():
    def loop(model, loss, optimizer):
        nonlocal peak
        for _ in range(2):
            loss(model).backward()
        peak = sum(it.untyped_storage().nbytes() for it in model.parameters() if type(it) is nn.Parameter)
        peak += peak_of(lambda: (loss(model).backward(), optimizer.step()))[0]

    def run(budget):
        torch.manual_seed(0)
        model, loss = perceptron(width=512, rows=16)
        model[3:].requires_grad_(False)
        model[0].weight.requires_grad_(False)
        if budget:
            make_fit(model, budget)
        loop(model, loss, torch.optim.SGD(model.parameters(), 0.1))
        return safetensors.torch.load(safetensors.torch.save(model.state_dict()))

    peak = 0
    eager = run(None)
    torch.testing.assert_close(run(3 << 20), eager, rtol=0, atol=0)
    assert peak <= 3 << 20


@pytest.mark.parametrize(("spare", "stay_away"), [(2 << 20, False), (-1 << 19, True), (-2 << 20, True)])
def test_frozen_weights_come_back_as_far_as_there_is_room(spare, stay_away):
    def build():
        model, loss = perceptron(width=512, rows=16)
        for layer in model[::3]:
            layer.weight.requires_grad_(False)
        return model, loss

    def loop(model, *others):
        with torch.inference_mode():
            model(torch.ones(16, 512))
        three_steps(model, *others)
        away.append(sum(type(it) is not nn.Parameter for it in model.parameters()))

    away = []
    eager = train(build, loop=loop)
    train(build, eager.peak + spare, loop=loop).assert_like(eager)
    assert (0 < away[-1] < 6) if stay_away else away[-1] == 0


def test_a_budget_that_cannot_hold_fails_before_any_weight_changes():
    model, loss = perceptron()
    before = copy.deepcopy(model.state_dict())
    optimizer = torch.optim.AdamW(make_fit(model, "100KiB").parameters())
    for _ in range(2):
        with pytest.raises(npumem.Error, match=r"A budget of \d+KiB works"):
            loss(model).backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_job_that_fits_anyway_runs_as_it_is():
    def loop(model, *others):
        three_steps(model, *others)
        model.zero_grad()
        assert type(model(**architectures.tokens()).logits) is torch.Tensor

    run = train(LLAMA, "1GiB", loop=loop)
    assert [(it.orders, it.chunks_loss, it.on_host) for it in run.plans] == [(None, False, "nothing")]


def test_a_gradient_on_the_host_can_be_given_new_data():
    def loop(model, loss, optimizer):
        for _ in range(2):
            optimizer.zero_grad()
            loss(model).backward()
            for parameter in model.parameters():
                parameter.grad.data = parameter.grad.data.clamp(-1e-6, 1e-6)
            optimizer.step()

    run = assert_fits_like_eager(partial(perceptron, width=256, rows=16), shares=[0], loop=loop)
    assert run.plans[-1].on_host == "gradients"


def test_a_script_may_call_only_the_models_parts():
    class Task(nn.Module):
        def __init__(self, body):
            super().__init__()
            self.body = body

    def build():
        model, loss = perceptron()
        return Task(model), lambda task: loss(task.body)

    assert_fits_like_eager(build)


def test_a_size_that_the_data_decides():
    class Masked(nn.Sequential):
        def forward(self, rows, mask):
            return super().forward(rows[mask]).square().mean()

    def loop(model, _, optimizer):
        for count in (100, 100, 1000, 1000, 1000):
            optimizer.zero_grad()
            model(torch.randn(1000, 128), torch.arange(1000) < count).backward()
            optimizer.step()

    build = lambda: (Masked(*perceptron()[0]), None)
    run, eager = train(build, "6MiB", loop=loop), train(build, loop=loop)
    assert run.peak <= 6 << 20 < eager.peak / 1.5
    run.assert_like(eager)


def test_saving_and_resuming():
    def steps(budget, checkpoint):
        torch.manual_seed(0)
        model, loss = perceptron(width=256, rows=16)
        optimizer = torch.optim.AdamW(model.parameters())
        if budget:
            make_fit(model, budget)
        for owner, state in zip((model, optimizer), torch.load(io.BytesIO(checkpoint)) if checkpoint else ()):
            owner.load_state_dict(state)
        for _ in range(2):
            optimizer.zero_grad()
            loss(model).backward()
            optimizer.step()
        torch.save([model.state_dict(), optimizer.state_dict()], file := io.BytesIO())
        return file.getvalue()

    ours, eager = (torch.load(io.BytesIO(steps(it, steps(it, None)))) for it in ("3.5MiB", None))
    torch.testing.assert_close([ours[0], ours[1]["state"]], [eager[0], eager[1]["state"]], rtol=0, atol=0)


def test_a_copy_of_the_model_is_an_ordinary_one():
    model = make_fit(nn.Linear(4, 4), "1MiB")
    model(torch.ones(4)).sum().backward()
    torch.save(model, file := io.BytesIO())
    for twin in (copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        nn.init.zeros_(twin.weight)
        assert twin(torch.ones(4)).equal(twin.bias)


@pytest.mark.parametrize("share", [0, 1 << 20, 8 << 20])
def test_the_hosts_share_holds_from_the_first_step(share, monkeypatch):
    def new_bytes(self, size, place):
        nonlocal most
        most = max(most, self.used_bytes + size * (place != "file"))
        return real(self, size, place)

    eager, most, real = train(perceptron), 0, host.Host.new_bytes
    budget = (least_budget(perceptron) + eager.peak) // 2
    monkeypatch.setattr(host.Host, "new_bytes", new_bytes)
    monkeypatch.setattr(link.Link, "speed", lambda *_: 3e9)
    run = train(perceptron, budget, host=share)
    assert run.peak <= budget and max(most, run.plans[-1].host_bytes) <= share
    run.assert_like(eager)


def test_a_share_of_the_host_that_is_too_small_names_one_that_works():
    budget = least_budget(perceptron)
    with pytest.raises(npumem.Error, match="give host=") as raised:
        train(perceptron, budget, host="100KiB")
    assert train(perceptron, budget, host=str(raised.value).split("'")[-2]).peak <= budget
    larger = named_budget(raised.value)
    assert train(perceptron, larger, host="100KiB").peak <= larger < train(perceptron).peak


def test_bad_arguments_get_a_clear_error():
    for model, budget, words in [
        (len, "1GiB", "takes a torch.nn.Module"),
        (nn.Linear(1, 1), 0.5, "is no size"),
        (nn.Linear(1, 1), "much", "is no size"),
        (make_fit(nn.Linear(1, 1)), None, "already"),
    ]:
        with pytest.raises(npumem.Error, match=words):
            make_fit(model, budget)
    with pytest.raises(npumem.Error, match="has not been applied"):
        plans(nn.Linear(1, 1))
