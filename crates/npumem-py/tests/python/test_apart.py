"""A dry run loses nothing: the caller's files, objects and PyTorch stay as they were, and nothing is published."""

import faulthandler
import http.server
import mmap
import os
import shutil
import sqlite3
import subprocess
import threading
import time
import urllib.request
from pathlib import Path

import models
import npumem
import numpy
import pytest
import torch
from isolation import in_child
from npumem import _apart, _native
from npumem._apart import files, patience
from npumem.torch import _private, estimate
from safetensors.torch import load_file, save_file
from torch import nn


def contents(folder):
    return {str(path): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def precious(tmp_path, monkeypatch):
    (tmp_path / "checkpoint").mkdir()
    for name in [*"abcdefghi", "checkpoint/weights"]:
        (tmp_path / name).write_text(f"precious {name}")
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    yield tmp_path
    assert contents(tmp_path) == before


def clobber_in_python():
    Path("a").write_text("new")
    with open("b", "a") as file:
        file.write("!")
    os.replace("c", "d")
    os.remove("e")
    shutil.rmtree("checkpoint")
    shutil.copy("a", "f")
    os.symlink("a", "latest")
    os.truncate("g", 1)
    numpy.save("h.npy", numpy.zeros(3))
    return [Path(name).read_text() for name in ("latest", "b", "d", "f", "g")], sorted(os.listdir())


SEEN = (["new", "precious b!", "precious c", "new", "p"], [*"abdfgh", "h.npy", "i", "latest"])


def clobber_natively():
    ways = [
        lambda: subprocess.run(["cp", "a", "i"], check=True, capture_output=True),
        lambda: sqlite3.connect("new.db").execute("create table t(a)"),
    ]
    done = 0
    for way in ways:
        try:
            way()
            done += 1
        except (OSError, subprocess.SubprocessError, sqlite3.Error):
            pass
    return done


def test_the_code_sees_its_own_writes_and_the_user_none(precious):
    assert _apart.run(clobber_in_python, time_limit=60) == SEEN
    _apart.run(clobber_natively, time_limit=60)


def test_without_mount_namespaces_writes_are_redirected_or_refused(precious, monkeypatch):
    monkeypatch.setattr(files, "_cover", lambda _: False)
    if not in_child(_native.forbid_writes, []):
        pytest.skip("this kernel has no Landlock")
    assert _apart.run(clobber_in_python, time_limit=60) == SEEN
    # SQLite is redirected, and the other program refused.
    assert _apart.run(clobber_natively, time_limit=60) == 1


def test_with_no_guard_at_all_it_refuses_to_run(precious, monkeypatch):
    monkeypatch.setattr(files, "_cover", lambda _: False)
    monkeypatch.setattr(_native, "forbid_writes", lambda _: False)
    with pytest.raises(npumem.Error, match="NPUMEM_UNGUARDED"):
        _apart.run(clobber_in_python, time_limit=60)


def test_files_that_were_open_or_mapped_before_stay_as_they_were(precious):
    with open("a", "a") as log, open("b", "r+b") as data, mmap.mmap(data.fileno(), 0) as mapped:

        def write():
            print("made up", file=log, flush=True)
            mapped[:4] = b"lost"
            mapped.flush()
            os.write(data.fileno(), b"gone")
            return mapped[:4]

        assert _apart.run(write, time_limit=60) == b"lost"
        assert data.tell() == 0


def test_a_step_saves_renames_and_loads_its_checkpoints(precious, capsys):
    def make_step():
        model, _ = models.llama(layers=1)

        def step():
            torch.save(model.state_dict(), "draft")
            os.replace("draft", "a")
            model.load_state_dict(torch.load("a"))
            save_file({"head": model.lm_head.weight}, "b")
            model.save_pretrained("checkpoint")
            print(list(load_file("b")["head"].shape), "config.json" in os.listdir("checkpoint"))

        return step

    assert "saving" in estimate(make_step).by_phase
    assert capsys.readouterr().out.splitlines() == ["[512, 128] True"] * 2


def test_the_callers_objects_are_as_they_were():
    model, loss = models.mlp(8)
    batch, cache = torch.ones(1000), {}
    before = [weight.clone() for weight in model.parameters()]

    def prepare(model):
        cache["mask"] = torch.ones(8, 8)
        batch.mul_(2).requires_grad_()
        model[0].weight.data = torch.zeros(1024, 256)
        model[-1].requires_grad_(False)

    assert estimate(models.training(lambda: (model, loss), prepare)).by_category.optimizer_state > 0
    assert not cache and batch.eq(1).all() and not batch.requires_grad
    for weight, value in zip(model.parameters(), before):
        assert (
            type(weight) is nn.Parameter
            and weight.grad is None
            and weight.requires_grad
            and weight.equal(value)
        )


def test_pytorch_is_as_it_was():
    def real_loss():
        torch.manual_seed(0)
        return models.training(lambda: models.gpt2(layers=1), autocast="cpu")()()

    before, names = real_loss(), dict(vars(torch.cuda))
    estimate(models.training(models.gpt2, autocast="cpu"))
    assert real_loss() == before and vars(torch.cuda) == names and not hasattr(torch, "npu")


def test_a_process_whose_forks_cannot_run_autograd_gets_a_fresh_one(monkeypatch):
    step = models.training(models.mlp)
    forked = estimate(step).needed_bytes
    monkeypatch.setattr(_private, "can_run_backward", lambda: False)
    assert estimate(step).needed_bytes == forked
    lock = threading.Lock()
    with pytest.raises(npumem.Error, match="inside make_step"):
        estimate(lambda: lock.locked)


def test_the_codes_own_error_comes_back_with_its_traceback():
    def make_step():
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine") as raised:
        estimate(make_step)
    assert "in make_step" in str(raised.value.__cause__)
    with pytest.raises(npumem.Error, match="SIGABRT"):
        _apart.run(lambda: (faulthandler.disable(), os.abort()), time_limit=60)


def test_code_that_waits_for_ever_or_runs_too_long_is_stopped(monkeypatch):
    def spin():
        while True:
            pass

    assert estimate(lambda: spin, card="910B", time_limit=1).fits is None
    monkeypatch.setattr(patience, "IDLE_SECONDS", 0.5)
    answer = estimate(lambda: lambda: time.sleep(1e6), card="910B")
    assert answer.fits is None and "test_apart.py" in answer.verdict_text


def test_it_may_fetch_and_publishes_nothing():
    heard = []

    class Tracker(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.command)
            self.send_response(200)
            self.end_headers()

        do_POST = do_GET

    server = http.server.HTTPServer(("127.0.0.1", 0), Tracker)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    ask = urllib.request.build_opener(urllib.request.ProxyHandler({})).open

    def make_step():
        ask(address)
        ask(address, b"config")
        return lambda: ask(address, b"loss")

    assert estimate(make_step, card="910B")
    server.shutdown()
    assert heard == ["GET"]
