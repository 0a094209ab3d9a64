"""`launch` on scripts as they are, and `make_fit` on real ranks."""

import re
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from programs import LOOPS, SPREAD, TRAINER, command_line, real_run, small_llama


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
    assert real_run("npumem", "launch", "--budget", "24MiB", LOOPS, way)[0] <= 24 << 20


def test_bad_input_gets_a_clear_error():
    status, _, printed = command_line("launch", "missing.py")
    assert status == 2 and "missing.py: cannot read it" in printed
    status, _, printed = command_line("launch", "--budget", "1MiB", LOOPS, "plain")
    assert status == 2 and "A budget of" in printed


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


def test_ddp_and_fsdp2_keep_to_the_budget_with_the_same_results():
    on_two_ranks(SPREAD, "own", "ddp:", "fsdp2:", "ddp:5MiB", "fsdp2:6MiB")
    on_two_ranks("-m", "npumem", "launch", "--budget", "6MiB", SPREAD, "launched", "ddp:", "fsdp2:")
    for rank in (0, 1):
        own, launched = torch.load(f"own.{rank}"), torch.load(f"launched.{rank}")
        for way, budget in (("ddp", 5), ("fsdp2", 6)):
            plain = own[f"{way}:"]
            for (peak, weights), most in ((own[f"{way}:{budget}MiB"], budget), (launched[f"{way}:"], 6)):
                assert peak <= most << 20 < plain[0] / 2
                torch.testing.assert_close(weights, plain[1], rtol=1e-4, atol=2e-6)
