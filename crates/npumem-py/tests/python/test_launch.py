"""`launch` on scripts as they are, and `make_fit` on real ranks."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from programs import HERE, LOOPS, SPREAD, TRAINER, command_line, real_run, small_llama


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.mark.parametrize(("flags", "file", "budget"), [([], "model", 42), (["--lora"], "adapter_model", 30)])
def test_trainer_keeps_to_the_budget_with_the_same_results(flags, file, budget):
    def run(*launch):
        peak, printed = real_run(*launch, TRAINER, model, *flags)
        return (
            peak,
            float(re.findall(r"^loss (.*)", printed, re.MULTILINE)[-1]),
            safetensors.torch.load_file(f"out/{file}.safetensors"),
        )

    model = small_llama("model")
    plain, ours = run(), run("npumem", "launch", "--budget", f"{budget}MiB")
    assert ours[0] <= budget << 20 < plain[0] / 3
    torch.testing.assert_close(ours[1:], plain[1:], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("way", ["accelerate", "lightning"])
def test_other_loops_keep_to_it(way):
    # On a card, the script's data would be on the host.
    data = (sum(range(16, 80)) - 66 + 256) * 128 * 4
    assert real_run("npumem", "launch", "--budget", "24MiB", LOOPS, way)[0] - data <= 24 << 20


def test_a_job_that_runs_out_says_why(tmp_path):
    message = (
        "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 79.15 GiB of which 1.00 GiB is free. "
        "Including non-PyTorch memory, this process has 78.15 GiB memory in use. Of the allocated memory 60.00 GiB is "
        "allocated by PyTorch, and 17.50 GiB is reserved by PyTorch but unallocated."
    )
    (tmp_path / "dies.py").write_text(f"import torch\nraise torch.OutOfMemoryError({message!r})")
    status, _, printed = command_line("launch", "dies.py")
    assert status == 1 and "expandable_segments" in printed.partition("Traceback")[0]


def test_the_pool_is_guided_by_a_dry_run(tmp_path):
    ending = "import npumem.torch\nprint(npumem.torch.stats().peak_live_bytes, npumem.torch.stats().peak_reserved_bytes)"
    (tmp_path / "train.py").write_text(Path(LOOPS).read_text() + ending)
    status, printed, errors = command_line("launch", "--pool", "train.py", "plain")
    live, reserved = map(int, printed.split()[-2:])
    assert status == 0 and "will learn" not in errors
    # The dry run printed its own figures.
    assert live == pytest.approx(int(errors.split()[-1]), rel=0.1) and live <= reserved


BEFORE_TRAINING = """
import sys, torch
sys.path.append({tests!r})
import architectures, training

def loop(model, *others):
    with torch.no_grad():
        {first}
    training.three_steps(model, *others)

try:
    print(training.train(architectures.ALL["llama"], loop=loop).peak)
except torch.OutOfMemoryError as error:
    print(error)
"""


def test_the_budget_holds_before_the_first_step(tmp_path):
    def printed(first):
        (tmp_path / "train.py").write_text(BEFORE_TRAINING.format(tests=str(HERE), first=first))
        return command_line("launch", "--budget", "6MiB", "train.py")[1]

    assert int(printed("others[0](model, rows=8)")) <= 6 << 20
    sampling = "model.generate(torch.ones(128, 1).long(), max_new_tokens=2, do_sample=True, top_p=0.9)"
    assert "this generation cannot keep to its budget" in printed(sampling)


def test_bad_input_gets_a_clear_error():
    status, _, printed = command_line("launch", "missing.py")
    assert status == 2 and "missing.py: cannot read it" in printed
    status, _, printed = command_line("launch", "--budget", "1MiB", LOOPS, "plain")
    assert status == 2 and "A budget of" in printed
    status, _, printed = command_line("launch", "--budget", "20", LOOPS, "plain")
    assert status == 2 and "20 is no size for the budget" in printed


def on_two_ranks(*command):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*torchrun, *command], check=True, timeout=600)


def test_ranks_stop_a_batch_that_is_too_large_in_time_and_train_on():
    on_two_ranks(SPREAD, "own", "ddp:", "fsdp2:", "ddp:5MiB:32", "fsdp2:6MiB:32")
    for own in map(torch.load, ("own.0", "own.1")):
        for way, budget in (("ddp", 5), ("fsdp2", 6)):
            peak, weights = own[f"{way}:{budget}MiB:32"]
            assert peak <= budget << 20
            torch.testing.assert_close(weights, own[f"{way}:"][1], rtol=1e-4, atol=2e-6)


def test_ddps_buckets_count_before_they_are_used_and_where_they_hold_the_gradients():
    ways = ("ddp without sync", "ddp with views")
    on_two_ranks(SPREAD, "own", *(f"{way}:{budget}" for way in ways for budget in ("", "5MiB", "7MiB")))
    for own, way, budget in itertools.product(map(torch.load, ("own.0", "own.1")), ways, (5, 7)):
        peak, weights = own[f"{way}:{budget}MiB"]
        assert peak <= budget << 20
        torch.testing.assert_close(weights, own[f"{way}:"][1], rtol=1e-4, atol=2e-6)


def test_ddp_and_fsdp2_keep_to_the_budget_with_the_same_results():
    on_two_ranks(SPREAD, "own", "ddp:", "fsdp2:", "ddp:5MiB", "fsdp2:6MiB", "by hand:", "by hand:2900KiB")
    on_two_ranks("-m", "npumem", "launch", "--budget", "6MiB", SPREAD, "launched", "ddp:", "fsdp2:")
    for rank in (0, 1):
        own, launched = torch.load(f"own.{rank}"), torch.load(f"launched.{rank}")
        torch.testing.assert_close(own["by hand:2900KiB"][1], own["by hand:"][1], rtol=1e-4, atol=2e-6)
        for way, budget in (("ddp", 5), ("fsdp2", 6)):
            plain = own[f"{way}:"]
            for (peak, weights), most in ((own[f"{way}:{budget}MiB"], budget), (launched[f"{way}:"], 6)):
                assert peak <= most << 20 < plain[0] / 2
                torch.testing.assert_close(weights, plain[1], rtol=1e-4, atol=2e-6)
