"""The shortcut through a long `generate` changes no byte."""

from dataclasses import replace
from functools import partial

import pytest
import torch
import transformers
from npumem._estimate import explore
from npumem.torch import estimate

SIZES = {
    "hidden_size": 512,
    "intermediate_size": 1024,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "vocab_size": 512,
}
CASES = {
    "greedy": (transformers.LlamaConfig(**SIZES, num_key_value_heads=2), {}),
    "sampling": (transformers.LlamaConfig(**SIZES), {"do_sample": True, "top_p": 0.9}),
    "beams": (transformers.LlamaConfig(**SIZES), {"num_beams": 3}),
    "no cache": (transformers.LlamaConfig(**SIZES), {"use_cache": False}),
    "scores that grow with the square": (
        transformers.LlamaConfig(**SIZES, attn_implementation="eager"),
        {"use_cache": False},
    ),
    "a window that fills": (transformers.MistralConfig(**SIZES, sliding_window=80), {}),
    "positions": (
        transformers.GPT2Config(n_embd=256, n_layer=2, n_head=4, vocab_size=512, eos_token_id=0),
        {},
    ),
    "an encoder": (
        transformers.T5Config(d_model=128, num_layers=2, vocab_size=512, decoder_start_token_id=0),
        {},
    ),
}


def generating(config, settings, tokens):
    kind = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    model = kind.from_config(config).eval()
    prompt = torch.randint(3, 512, (8, 48))
    mask = (torch.arange(48) >= torch.arange(8)[:, None]).long()
    passes = []
    model.register_forward_hook(lambda *_: passes.append(1))

    def step():
        passes.clear()
        text = model.generate(prompt, attention_mask=mask, max_new_tokens=tokens, pad_token_id=0, **settings)
        print(text.shape[1], len(passes))

    return step


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_long_ways_bytes(name, monkeypatch, capsys):
    make_step = partial(generating, *CASES[name], 60)
    short = estimate(make_step, "cuda")
    length, passes = capsys.readouterr().out.split()[-2:]
    worst_case = explore.worst_case
    monkeypatch.setattr(
        explore, "worst_case", lambda run, trial: worst_case(run, replace(trial, is_long_way=True))
    )
    long = estimate(make_step, "cuda")
    assert capsys.readouterr().out.split()[-2:] == [length, "60"] and int(passes) <= 8
    for key in ("peak_live_bytes", "needed_bytes", "peak_reserved_bytes"):
        assert short[key] == long[key], key


def test_4096_tokens_take_no_more_passes_than_8(capsys):
    config, settings = CASES["greedy"]
    answer = estimate(partial(generating, config, settings, 4096), "cuda")
    assert capsys.readouterr().out.split()[-2:] == ["4144", "7"]
    cache = 2 * 2 * 8 * 4143 * 128 * 4
    assert (
        answer.by_category.activations > cache
        and answer.replay.peak_live_bytes >= answer.peak_live_bytes - 4096
    )
