"""Under `make_fit`, a loss never holds all the logits, and whatever else reads them gets eager's."""

from functools import partial

import architectures
import npumem
import pytest
import torch
from npumem.torch import make_fit
from torch import nn
from torch.nn import functional
from training import least_budget, named_budget, three_steps, train

LLAMA = architectures.ALL["llama"]
pytestmark = pytest.mark.usefixtures("training_device")


def test_logits_are_there_for_metrics_even_after_the_step():
    def seen(budget):
        found = []

        def loop(model, _, optimizer):
            for _ in range(3):
                optimizer.zero_grad()
                outputs = model(**architectures.tokens())
                outputs.loss.backward()
                found.append(outputs.logits.argmax(-1))
                optimizer.step()
                found.extend(
                    [outputs.logits[:, -1].detach() + 0, torch.from_numpy(outputs.logits.detach().numpy())]
                )

        train(architectures.ALL["gemma2"], budget, loop=loop)
        return found

    torch.testing.assert_close(seen("9MiB"), seen(None), rtol=1e-4, atol=1e-5)


def test_a_metric_that_reads_the_logits_in_parts_needs_no_more():
    def loop(model, _, optimizer):
        for _ in range(2):
            optimizer.zero_grad()
            outputs = model(**architectures.tokens())
            with torch.no_grad():
                parts = outputs.logits[:, :-1].contiguous().flatten(0, 1).split(32)
                entropies.append(sum(-(it.softmax(-1) * it.log_softmax(-1)).sum() for it in parts))
            outputs.loss.backward()
            optimizer.step()

    entropies = []
    budget, all_logits = least_budget(LLAMA, loop=loop), 4 * 96 * 1200 * 4
    entropies.clear()
    assert train(LLAMA, budget, loop=loop).peak <= budget < least_budget(LLAMA) + all_logits / 4
    train(LLAMA, loop=loop)
    torch.testing.assert_close(entropies[:2], entropies[2:])


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, gradient: -gradient)


def hooked(logits, labels):
    logits.register_hook(lambda gradient: 3 * gradient)
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def watched_late(watch):
    def loss(logits, labels):
        value = functional.cross_entropy((logits / 2).transpose(1, 2), labels)
        return watch(value, logits)

    return loss


def with_new_data(logits, labels):
    logits.data = logits.data.clamp(-0.1, 0.1)
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def by_their_gradient(value, logits, place=lambda it: it):
    [gradient] = torch.autograd.grad(value + logits.square().mean(), [place(logits)])
    return (gradient * logits).sum()


def masked_in_place(logits, labels):
    losses = functional.cross_entropy(logits.transpose(1, 2), labels, reduction="none")
    losses *= labels > 500
    return losses.mean()


CHUNKED = {
    "masked in place": masked_in_place,
    "shifted": lambda z, y: functional.cross_entropy(
        z[:, :-1].contiguous().view(-1, 2000), y[:, 1:].reshape(-1)
    ),
    "classes second": lambda z, y: nn.CrossEntropyLoss(label_smoothing=0.1, ignore_index=7)(
        z.transpose(1, 2), y
    ),
    "each": lambda z, y: (
        functional.cross_entropy((z / 2).flatten(0, 1), y.flatten(), reduction="none") * y.flatten() / 1e3
    ).mean(),
}
WHOLE = {
    "own": lambda z, y: z.log_softmax(-1).gather(-1, y[..., None]).mean(),
    "both": lambda z, y: (
        functional.cross_entropy(z.flatten(0, 1), y.flatten()) + z.logsumexp(-1).square().mean() / 100
    ),
    "reversed": lambda z, y: functional.cross_entropy(Reverse.apply(z).flatten(0, 1), y.flatten()),
    "hooked": hooked,
    "hooked late": watched_late(lambda value, z: z.register_hook(lambda it: 3 * it) and value),
    "by their gradient": watched_late(by_their_gradient),
    "by their edge's": watched_late(partial(by_their_gradient, place=torch.autograd.graph.get_gradient_edge)),
    "with new data": with_new_data,
    "reshaped in place": lambda z, y: z.clone().transpose_(1, 2).log_softmax(1).gather(1, y[:, None]).mean(),
    "in place": lambda z, y: functional.cross_entropy(z.mul_(2).flatten(0, 1), y.flatten()),
}


@pytest.mark.parametrize("name", [*CHUNKED, *WHOLE])
def test_a_loss_outside_the_model(name):
    def build():
        model = nn.Sequential(nn.Embedding(2000, 32), nn.Tanh(), nn.Linear(32, 2000))
        model.get_output_embeddings = lambda: model[-1]
        ids = torch.randint(2000, (4, 256))
        return model, lambda model: {**CHUNKED, **WHOLE}[name](model(ids), ids)

    eager, least = train(build), least_budget(build)
    run = train(build, least)
    run.assert_like(eager)
    assert run.peak <= least and (least < eager.peak / 4) == (name in CHUNKED)


def headed():
    model = nn.Sequential(nn.Embedding(2000, 32), nn.Tanh(), nn.Linear(32, 2000))
    model[2].weight = model[0].weight
    model.get_output_embeddings = lambda: model[-1]
    ids = torch.randint(2000, (512,))
    return (
        model,
        lambda model, more=lambda _: 0: functional.cross_entropy(logits := model(ids), ids) + more(logits),
    )


def test_a_chunked_loss_can_be_differentiated_twice():
    def loop(model, loss, _):
        gradients = torch.autograd.grad(loss(model), list(model.parameters()), create_graph=True)
        sum(it.square().sum() for it in gradients).backward()

    train(headed, "1GiB", loop=loop).assert_like(train(headed, loop=loop))


def test_the_logits_gradient_may_be_kept_after_the_loss_or_changed_by_the_heads_hook():
    def keeping(model, loss, _):
        loss(model, lambda logits: found.append(logits) or logits.retain_grad() or 0).backward()

    def hooking(model, loss, _):
        model[2].register_backward_hook(lambda _, gradients, __: tuple(it / 2 for it in gradients))
        loss(model).backward()

    found = []
    for loop in (keeping, hooking):
        train(headed, "1GiB", loop=loop).assert_like(train(headed, loop=loop))
    torch.testing.assert_close(found[0].grad, found[1].grad)


@pytest.mark.parametrize("is_in_place", [False, True])
def test_a_loss_is_never_that_of_weights_which_were_swapped_in_since(is_in_place):
    def loss(budget):
        torch.manual_seed(0)
        model, _ = headed()
        model = make_fit(model, budget) if budget else model
        optimizer, ids = torch.optim.SGD(model.parameters()), torch.arange(512)
        with torch.no_grad():
            logits = model(ids)
        [weight, _] = optimizer.param_groups[0]["params"]
        weight.data = weight.data.mul_(3) if is_in_place else 3 * weight.data
        return functional.cross_entropy(logits, ids)

    if is_in_place:
        with pytest.raises(npumem.Error, match="read them before the weights change"):
            loss("16MiB")
    else:
        torch.testing.assert_close(loss("16MiB"), loss(None))


def test_a_head_that_changes_unseen_before_the_backward_pass_is_an_error_unless_by_rounding():
    def step(factor):
        model, loss = headed()
        value = loss(make_fit(model, "16MiB"))
        model[2].weight.data.mul_(factor)
        value.backward()

    step(1 + 2**-23)
    with pytest.raises(npumem.Error, match="change it afterwards"):
        step(1.001)


def test_a_loss_that_needs_all_the_logits_late_is_refused_before_it_runs():
    def loop(model, loss, optimizer):
        for step in range(4):
            optimizer.zero_grad()
            loss(model, lambda logits: logits.logsumexp(-1).mean() if step > 1 else 0).backward()  # noqa: B023
            optimizer.step()

    with pytest.raises(npumem.Error) as raised:
        train(headed, least_budget(headed), loop=loop)
    assert train(headed, named_budget(raised.value), loop=loop).peak <= named_budget(raised.value)


def test_a_row_of_the_logits_may_be_read_with_no_detach():
    def loop(model, loss, optimizer):
        for _ in range(3):
            optimizer.zero_grad()
            loss(model, lambda logits: rows.append(logits[-1].max().item()) or 0).backward()
            optimizer.step()

    rows, budget = [], least_budget(headed)
    assert train(headed, int(1.05 * budget), loop=loop).peak <= 1.05 * budget
    train(headed, loop=loop)
    torch.testing.assert_close(rows[:3], rows[3:], rtol=1e-4, atol=0)


def test_a_loss_on_a_part_of_the_logits_has_its_gradient():
    def loop(model, loss, optimizer):
        three_steps(model, lambda model: loss(model, lambda logits: logits[:8].square().mean()), optimizer)

    run = train(headed, budget := least_budget(headed, loop=loop), loop=loop)
    run.assert_like(train(headed, loop=loop))
    assert run.peak <= budget


def test_logits_stay_as_they_were_when_their_operands_are_written():
    def seen(budget):
        torch.manual_seed(0)
        model, _ = headed()
        model = make_fit(model, budget) if budget else model
        hidden, ids = torch.randn(512, 32), torch.arange(512)
        with torch.no_grad():
            early = model[2](hidden)
            hidden += 1
            early = early + 0
        functional.cross_entropy(late := model(ids), ids).backward()
        model[2].weight.data.add_(1)
        return early, late.detach() + 0

    torch.testing.assert_close(seen("16MiB"), seen(None))
