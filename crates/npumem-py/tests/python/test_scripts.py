"""Estimates of whole scripts and of models by name, beside real runs."""

import os
from dataclasses import replace

import npumem
import pytest
import torch
import transformers
from npumem._estimate import explore
from programs import LOOPS, RANKS, TRAINER, command_line, real_run, small_llama

WEIGHTS = 16 * 1024 * 1024


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("way", ["plain", "accelerate", "lightning"])
def test_a_loop_is_within_three_percent_of_its_real_run(way):
    answer = npumem.estimate(LOOPS, way, "--epochs", 1000, device="cpu")
    assert not os.listdir() and {"loading", "passes", "optimizer"} <= set(answer.by_phase)
    assert answer.needed_bytes == pytest.approx(real_run(LOOPS, way)[0], rel=0.03)


def test_trainer_with_lora_is_within_three_percent_and_needs_no_weights():
    answer = npumem.estimate(
        TRAINER, small_llama("config", has_weights=False), "--lora", "--steps", 1000, device="cpu"
    )
    assert os.listdir() == ["config"] and {"evaluation", "saving"} <= set(answer.by_phase)
    real = real_run(TRAINER, small_llama("model"), "--lora", "--steps", 8)[0]
    assert answer.needed_bytes == pytest.approx(real, rel=0.03)


def test_cutting_a_loop_short_changes_no_byte(monkeypatch):
    ask = lambda: npumem.estimate(LOOPS, "plain", "--keep", "--epochs", 40, card="H100")
    short, worst_case = ask(), explore.worst_case
    monkeypatch.setattr(
        explore, "worst_case", lambda run, trial: worst_case(run, replace(trial, is_long_way=True))
    )
    assert short.fits and short.needed_bytes == ask().needed_bytes


@pytest.mark.parametrize(
    "line",
    [
        "kept += [result] * (step % 100 == 0)",
        "rows = schedule.get(step, rows)",
        "rows = 1 << 22 if step in [3000, 3001] else 1024",
    ],
)
def test_what_comes_rarely_or_by_a_schedule_counts(line, tmp_path):
    (tmp_path / "rare.py").write_text(f"""
import torch
model = torch.nn.Linear(8192, 8192).cuda()
optimizer = torch.optim.SGD(model.parameters())
kept, rows, schedule = [], 1024, {{10: 2048, 3000: 1 << 22, 6000: 1024}}
for step in range(200_000):
    result = model(torch.ones(rows, 8192, device="cuda"))
    result.mean().backward()
    optimizer.step()
    {line}
""")
    assert npumem.estimate("rare.py", card="A100-40GB").fits is False


def test_a_no_comes_with_remedies_in_the_scripts_own_flags():
    flags = ["estimate", "--json", "--device", "cuda", "--capacity", "160MiB", "--reserve", "0"]
    status, answer, _ = command_line(*flags, LOOPS, "plain", "--batch-size", 32)
    remedies = {it["name"]: it for it in answer["remedies"]}
    assert status == 1 and {"batch", "checkpointing", "make_fit", "card"} <= remedies.keys()
    assert remedies["batch"]["fits"] and remedies["batch"]["change"].startswith("--batch-size=")
    assert (
        remedies["make_fit"]["needed_bytes"] <= 150 << 20
        and "npumem launch" in remedies["make_fit"]["change"]
    )


def test_the_largest_value_of_a_flag():
    memory = {"device": "cuda", "capacity": "160MiB", "reserve": 0}
    found = npumem.estimate(LOOPS, "plain", max="--batch-size", **memory)
    assert found.fits and found.limited_by == "capacity" and 8 <= found.max < 32


def test_a_script_that_fails_shows_its_traceback_and_one_that_never_trains_is_answered(tmp_path):
    (tmp_path / "broken.py").write_text("import torch\ntorch.ones(2).cuda() @ torch.ones(3).cuda()\n")
    status, _, printed = command_line("estimate", "--card", "910B", "broken.py")
    assert status == 2 and 'broken.py", line 2' in printed
    (tmp_path / "idle.py").write_text("import torch_npu, torch\nkept = torch.ones(1 << 30).npu()\n")
    assert npumem.estimate("idle.py", card="910B").needed_bytes == 4 << 30


# Bytes for each weight, on one of 8 ranks: what it holds whole, and what it shares.
@pytest.mark.parametrize(
    ("way", "whole", "shared"),
    [("ddp", 20, 0), ("fsdp1", 0, 16), ("fsdp2", 0, 16), ("zero2", 2, 14), ("zero3", 0, 16)],
)
def test_a_rank_holds_what_its_way_of_sharding_leaves_it(way, whole, shared):
    answer = npumem.estimate(RANKS, way, "--width", 4096, card="A100-80GB", ranks=8)
    lasting = (whole + shared / 8) * 16 * WEIGHTS
    # A few layers at a time are whole, with their gradients.
    assert answer.fits and lasting <= answer.needed_bytes <= lasting + 24 * WEIGHTS


def test_a_model_by_name_is_the_step_that_peft_would_run():
    import peft

    name = small_llama("config", has_weights=False, hidden_size=512, intermediate_size=1408)
    answer = npumem.estimate(model=name, train="lora", seq=512, batch=2, device="cuda")

    def make_step():
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(name)
        ).bfloat16()
        model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear")).train()
        optimizer = torch.optim.AdamW([it for it in model.parameters() if it.requires_grad], fused=True)
        ids = torch.ones(2, 512, dtype=torch.int64)

        def step():
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(input_ids=ids, labels=ids, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    assert answer.needed_bytes == pytest.approx(
        npumem.torch.estimate(make_step, "cuda").needed_bytes, rel=0.02
    )
    assert "AdamW" in answer.assumed_recipe


def test_serving_counts_the_cache_by_vllms_layout():
    sizes = {
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
    }
    name = small_llama("config", has_weights=False, **sizes, num_key_value_heads=8, vocab_size=128256)
    answer = npumem.estimate(model=name, serve=True, context=2048, ranks=2, card="A100-80GB")
    assert answer.kv_cache_bytes_per_token == 2 * 32 * 4 * 128 * 2 and answer.kv_cache_tokens % 16 == 0
    assert answer.weight_bytes == pytest.approx(8.03e9, rel=0.01)
    assert 0.7 < answer.kv_cache_tokens * answer.kv_cache_bytes_per_token / (80 << 30) < 0.82
