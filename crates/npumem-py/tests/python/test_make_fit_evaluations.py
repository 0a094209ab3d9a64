"""Evaluation and generation keep to the budget, with what they give the script."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import architectures
import npumem.torch
import pytest
import torch
from npumem.torch import _private
from torch import nn
from training import least_budget, refusal, three_steps, train

pytestmark = pytest.mark.usefixtures("training_device", "one_dry_run")


cached_llama = architectures.causal("llama")
cached_llama.keywords["use_cache"] = True


def generating(model, *_, tokens, **choice):
    prompts = torch.ones(32, 2, dtype=torch.long)
    model.eval().generate(prompts, min_new_tokens=tokens, max_new_tokens=tokens, **choice)


def peak_until_refused(build, budget, loop):
    def refused(*job):
        with pytest.raises(torch.OutOfMemoryError, match="cannot keep to its budget"):
            loop(*job)

    return train(build, budget, loop=refused).peak


def test_generation_is_refused_when_its_cache_outgrows_the_budget():
    loop = partial(generating, tokens=200)
    eager = train(cached_llama, loop=loop).peak
    assert peak_until_refused(cached_llama, 4 << 20, loop) <= 4 << 20 < eager / 2
    assert train(cached_llama, int(1.1 * eager), loop=loop).peak <= 1.1 * eager


@pytest.mark.xfail(
    strict=True, raises=AttributeError, reason="between two calls, it names only a lower bound"
)
def test_a_refused_generation_names_a_budget():
    assert refusal(cached_llama, 4 << 20, partial(generating, tokens=200))[1] > 4 << 20


@pytest.mark.parametrize(
    "choice",
    [
        {"do_sample": True, "top_p": 0.9},
        {"num_beams": 3},
        {"use_cache": False, "do_sample": True},
        {"output_scores": True, "return_dict_in_generate": True},
    ],
)
def test_what_generation_makes_between_its_calls_counts(choice):
    loop, modes = partial(generating, tokens=8, **choice), _private.mode_count()
    eager = train(cached_llama, loop=loop)
    assert peak_until_refused(cached_llama, int(0.8 * eager.peak), loop) <= 0.8 * eager.peak
    run = train(cached_llama, int(1.1 * eager.peak), loop=loop)
    assert run.peak <= 1.1 * eager.peak and _private.mode_count() == modes
    run.assert_like(eager)


def test_a_module_that_borrows_a_generate_can_be_copied_and_saved():
    npumem.torch.make_fit(cached_llama()[0], "1GiB")
    wrapper, prompts = nn.Module(), torch.ones(1, 2, dtype=torch.long)
    wrapper.inner = cached_llama()[0].eval()
    wrapper.generate = wrapper.inner.generate
    for twin in (copy.deepcopy(wrapper), pickle.loads(pickle.dumps(wrapper))):
        assert twin.generate(prompts, max_new_tokens=3).equal(wrapper.generate(prompts, max_new_tokens=3))


def test_frozen_weights_make_room_for_what_generation_makes():
    def build():
        model, loss = cached_llama()
        model.model.layers.requires_grad_(False)
        return model, loss

    loop = partial(generating, tokens=8, do_sample=True, top_p=0.9)
    eager, frozen = train(build, loop=loop), sum(it.nbytes for it in build()[0].model.layers.parameters())
    run = train(build, budget := eager.peak - frozen // 2, loop=loop)
    assert run.peak <= budget
    run.assert_like(eager)


def test_a_call_from_another_thread_gets_no_mode_of_a_generation():
    model, prompts = (
        npumem.torch.make_fit(cached_llama()[0].eval(), "1GiB"),
        torch.ones(1, 2, dtype=torch.long),
    )
    counts, modes_after_a_call = [], torch.no_grad()(lambda: model(prompts) and _private.mode_count())
    with ThreadPoolExecutor(1) as other:
        process = lambda _, scores: counts.append(other.submit(modes_after_a_call).result()) or scores
        model.generate(prompts, min_new_tokens=2, max_new_tokens=2, logits_processor=[process])
    assert counts == [0, 0]


def test_an_evaluation_may_need_more_than_a_step_on_the_same_batch():
    def with_a_cache(model, loss, optimizer):
        three_steps(model, loss, optimizer)
        with torch.no_grad():
            model.config.output_hidden_states = model.config.use_cache = True
            loss(model)

    build = architectures.causal("llama")
    build.keywords["num_hidden_layers"] = 12
    budget = least_budget(build)
    assert refusal(build, budget, with_a_cache)[0] <= budget


def widening():
    return nn.Linear(16, 1024), lambda model: model(torch.randn(256, 16)).square().mean()


@torch.no_grad()
def keeping_the_last(model, *_):
    for _ in range(3):
        outputs = model(torch.randn(1024, 16))
    return outputs


@torch.no_grad()
def keeping_all(model, *_):
    return [model(torch.randn(256, 16)) for _ in range(12)]


def training_beside_them(model, loss, optimizer):
    three_steps(model, loss, optimizer)
    with torch.no_grad():
        outputs = model(torch.randn(1024, 16))
    three_steps(model, loss, optimizer)
    return outputs


def evaluating_like_a_step(*job):
    three_steps(*job)
    keeping_all(*job)


@pytest.mark.parametrize(
    "loop", [keeping_the_last, keeping_all, training_beside_them, evaluating_like_a_step]
)
def test_an_evaluations_results_count_while_the_script_holds_them(loop):
    peak, named = refusal(widening, 7 << 20, loop)
    assert peak <= 7 << 20 < named
    budget = int(1.2 * train(widening, loop=loop).peak)
    assert train(widening, budget, loop=loop).peak <= budget


def test_the_budget_that_an_evaluation_names_holds_for_a_loop():
    _, named = refusal(widening, 2 << 20, keeping_the_last)
    assert 0.9 * named < train(widening, named, loop=keeping_the_last).peak <= named


def test_a_buffer_that_the_model_gives_counts_once():
    class Giving(nn.Linear):
        def __init__(self):
            super().__init__(16, 16)
            self.register_buffer("table", torch.ones(1 << 20))

        def forward(self, rows):
            return super().forward(rows), self.table

    def loop(model, _, optimizer):
        for _ in range(3):
            model(torch.ones(4, 16))[0].sum().backward()
            with torch.no_grad():
                model(torch.ones(4, 16))

    assert train(lambda: (Giving(), None), "5MiB", loop=loop).peak <= 5 << 20


def test_results_that_pile_up_do_not_cost_a_search_each():
    def loop(model, loss, _, steps):
        kept = []
        for _ in range(steps):
            with torch.no_grad():
                kept.append(model(torch.ones(8, 16)))
            loss(model).backward()

    few, many = (train(widening, "1GiB", loop=partial(loop, steps=it)).plans for it in (2, 40))
    assert len(few) == len(many)


def test_frozen_weights_make_room_for_results_that_come_later():
    def build():
        frozen = [nn.Linear(512, 512).requires_grad_(False) for _ in range(4)]
        return nn.Sequential(*frozen, nn.Linear(512, 512)), lambda model: model(torch.ones(16, 512)).sum()

    def loop(model, *others):
        three_steps(model, *others)
        with torch.no_grad():
            kept = [model(torch.ones(16, 512)) for _ in range(32)]
        three_steps(model, *others)
        return kept

    budget = int(0.9 * train(build, loop=loop).peak)
    assert train(build, budget, loop=loop).peak <= budget
