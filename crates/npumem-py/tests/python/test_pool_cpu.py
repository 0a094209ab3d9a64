import copy
import gc
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import npumem
import pytest
import torch
import torch._dynamo  # An optimiser imports this, which every child would otherwise do again.
from isolation import in_child, isolated, start
from npumem.torch import empty_cache, install, reset_peaks, stats
from torch import nn

MIB = 1 << 20


def block(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8)


def convolutional():
    layers = [nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, 2), nn.Dropout()]
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(8)), torch.randn(8, 3, 64, 64)


def transformer():
    layer = nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
    return nn.TransformerEncoder(layer, 2), torch.randn(8, 96, 128)


def train(make, steps, wrap=lambda model: model):
    """The losses and the last weights, as bytes."""
    torch.manual_seed(0)
    model, batch = make()
    model(batch)
    model = wrap(model)
    optimiser = torch.optim.AdamW(model.parameters())
    seen = []
    for _ in range(steps):
        loss = model(batch).sin().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        seen.append(loss.detach().numpy().tobytes())
    return seen + [weight.detach().numpy().tobytes() for weight in model.parameters()]


@pytest.mark.parametrize(("make", "threads"), [(convolutional, 2), (transformer, 1)])
def test_training_is_bit_identical_plain_recorded_and_guided(make, threads, tmp_path):
    def run(steps, **settings):
        torch.set_num_threads(threads)
        if not settings:
            return train(make, steps)
        install("cpu", **settings)
        return train(make, steps), stats()

    expected = in_child(run, 6)
    result, plain = in_child(run, 6, limit="1GiB")
    assert result == expected and plain.peak_live_bytes > 10 * MIB and plain.limit == 1 << 30
    in_child(run, 3, record=tmp_path / "run")
    result, guided = in_child(run, 6, guide=tmp_path / "run")
    assert result == expected
    assert guided.followed_requests > 0.9 * guided.guided_requests
    assert guided.peak_live_bytes <= guided.peak_reserved_bytes <= plain.peak_reserved_bytes


def wasteful_step():
    """Best fit cannot use the first block's hole again."""
    first, kept = block(40), block(20)
    del first
    return block(60).numel() + kept.numel() + sum(block(2 + size).numel() for size in range(8))


@isolated
def test_the_pool_plans_its_own_steps_and_then_calls_no_driver():
    install("cpu")
    deadline = time.monotonic() + 60
    wasteful_step()
    while stats().reserved_bytes > 80 * MIB or stats().followed_requests < 30:
        assert time.monotonic() < deadline, stats()
        wasteful_step()
    before = stats()
    for _ in range(100):
        wasteful_step()
    assert (before.peak_reserved_bytes, stats().reserved_bytes) == (120 * MIB, 80 * MIB)
    assert stats().driver_calls == before.driver_calls


@isolated
def test_an_estimate_guides_from_the_first_step():
    estimate = npumem.torch.estimate(lambda: wasteful_step, "cpu")
    with pytest.raises(npumem.Error, match="leave `learn` out"):
        install("cpu", guide=estimate, learn=False)
    install("cpu", guide=estimate)
    for _ in range(20):
        wasteful_step()
    assert stats().peak_live_bytes == 80 * MIB and stats().peak_reserved_bytes <= 92 * MIB


@isolated
def test_a_failure_and_its_recording_name_the_lines_and_modules_that_hold_the_memory(tmp_path):
    class Hoarder(nn.Module):
        def forward(self, x):
            return x.repeat(10 * MIB).exp()

    install("cpu", limit="100MiB", record=tmp_path / "run")
    with pytest.raises(torch.OutOfMemoryError) as failure:
        torch.cat([nn.Sequential(Hoarder())(torch.ones(1, requires_grad=True)) for _ in range(2)])
    place = f"test_pool_cpu.py:{Hoarder.forward.__code__.co_firstlineno + 1} (forward)"
    for text in (str(failure.value), str(npumem.replay(tmp_path / "run"))):
        assert place in text and "Hoarder" in text and "no stack" not in text, text


@isolated
def test_running_out_is_diagnosed_and_recorded_and_the_job_goes_on(tmp_path):
    install("cpu", limit=64 * MIB, record=tmp_path / "run")
    kept = block(40).fill_(7)
    with pytest.raises(torch.OutOfMemoryError, match="(?s)live data leaves no room.*live 40.*npumem replay"):
        block(30)
    assert npumem.replay(tmp_path / "run").recorded_out_of_memory.requested_bytes == 30 * MIB
    with pytest.raises(torch.OutOfMemoryError):
        block(1 << 42)
    assert block(20).fill_(1).min() == 1 and kept.min() == 7 and stats().refusals == 2


def test_running_out_anywhere_in_a_step_leaks_nothing():
    def squeeze():
        torch.set_num_threads(2)
        install("cpu", limit=64 * MIB)
        for taken in range(63, 0, -1):
            ballast = block(taken)
            try:
                return train(convolutional, 2), stats().refusals
            except torch.OutOfMemoryError:
                pass
            del ballast
            gc.collect()
            assert stats().live_bytes < MIB

    result, refusals = in_child(squeeze)
    assert refusals > 10
    assert result == in_child(lambda: torch.set_num_threads(2) or train(convolutional, 2))


@isolated
def test_tensors_made_earlier_stay_usable():
    plain = torch.arange(1000.0)
    blocked = torch.ones(64, 64).to_mkldnn()
    install("cpu")
    later = blocked + blocked
    assert stats().live_bytes >= 64 * 64 * 4 and later.to_dense().min() == 2
    assert plain.resize_(MIB)[999] == 999
    del plain, blocked, later
    assert stats().live_blocks == 0


@isolated
def test_statistics_follow_tensors_and_memory_goes_back():
    install(torch.device("cpu"))
    first = block(30)
    nothing = torch.empty(0)
    assert first.data_ptr() % 64 == 0 and nothing.data_ptr() == 0
    assert (stats().live_bytes, stats("cpu").live_blocks) == (30 * MIB, 1)
    assert torch._lazy_clone(first.fill_(3)).add_(1).min() == 4 and first.max() == 3
    del first
    empty_cache()
    assert stats().reserved_bytes == 0 and stats().peak_live_bytes >= 60 * MIB
    reset_peaks()
    assert stats().peak_live_bytes == stats().peak_reserved_bytes == 0


@isolated
def test_loaded_and_copied_tensors_are_counted(tmp_path):
    saved = torch.randn(MIB)
    torch.save(saved, tmp_path / "weights.pt")
    install("cpu")
    loaded = torch.load(tmp_path / "weights.pt")
    assert stats().live_bytes == 4 * MIB and torch.equal(loaded, saved)
    twin = copy.deepcopy(loaded)
    assert stats().live_bytes == 8 * MIB and torch.equal(twin, saved)
    unpickled = pickle.loads(pickle.dumps(loaded))
    assert stats().live_bytes == 12 * MIB and torch.equal(unpickled, saved)
    assert torch.UntypedStorage([1, 2]).tolist() == [1, 2] and torch.UntypedStorage().nbytes() == 0
    assert torch.UntypedStorage(1 << 40, device="meta").device.type == "meta"
    assert torch.equal(twin.share_memory_(), saved) and stats().live_bytes == 8 * MIB


@isolated
def test_threads_free_each_others_tensors():
    install("cpu", limit="128MiB")
    # The tensors add up to more than the limit, so the makers must not get all the way ahead.
    room = threading.Semaphore(800)

    def check(pair):
        try:
            return bool((pair.pop() == pair[0]).all())
        finally:
            room.release()

    def make(n):
        room.acquire()
        return checkers.submit(check, [n, torch.full((1 + n * 37 % 20_000,), n)])

    with ThreadPoolExecutor(4) as checkers, ThreadPoolExecutor(4) as makers:
        assert all(checked.result() for checked in makers.map(make, range(2000)))
    assert stats().live_blocks == 0


class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 32

    def __getitem__(self, index):
        return torch.full((50_000,), float(index)).square()


@isolated
def test_workers_are_forked_while_another_thread_allocates(tmp_path):
    install("cpu", record=tmp_path / "run")
    done = threading.Event()

    def churn():
        while not done.is_set():
            block(3)

    threading.Thread(target=churn, daemon=True).start()
    for _ in range(4):
        batches = torch.utils.data.DataLoader(Squares(), batch_size=4, num_workers=2)
        assert torch.cat(list(batches))[:, -1].tolist() == [n * n for n in range(32)]
    done.set()
    assert {file.name for file in tmp_path.iterdir()} <= {"run"}


def test_the_profiler_sees_what_it_sees_by_default():
    def profile(is_installed):
        if is_installed:
            install("cpu")
        with torch.profiler.profile(profile_memory=True) as profiler:
            train(transformer, 1)
        # Which operator gets an event depends on clocks in some versions.
        events = profiler.profiler.kineto_results.events()
        return sorted(event.nbytes() for event in events if event.name() == "[memory]")

    expected = in_child(profile, False)
    assert expected[0] < -MIB and expected[-1] > MIB and in_child(profile, True) == expected


def test_two_ranks_train_alike_on_loopback(tmp_path):
    def rank(number, store, is_installed):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        if is_installed:
            install("cpu", record=tmp_path / f"rank{number}")
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=number, world_size=2)

        def make():
            model, batch = convolutional()
            return model, batch + number

        result = train(make, 3, nn.parallel.DistributedDataParallel)
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
        return result

    def job(store, is_installed):
        ranks = [start(rank, number, store, is_installed) for number in range(2)]
        return [wait() for wait in ranks]

    first, second = job(tmp_path / "ours", True)
    assert [first, second] == job(tmp_path / "default", False)
    assert first[0] != second[0] and first[-1] == second[-1]
    assert all(npumem.replay(tmp_path / f"rank{number}").peak_live_bytes > MIB for number in range(2))


def test_exit_is_clean_with_live_tensors_and_completes_the_recording(tmp_path):
    script = """
import atexit, os, torch, npumem
atexit.register(lambda: print(int(torch.ones(5).sum())))
early = torch.ones(8, 8).to_mkldnn()
npumem.torch.install("cpu", record="run")
os.chdir("/")
kept = [torch.ones(1 << 20), torch.ones(8, 8).to_mkldnn()]
kept.append(kept)
"""
    ran = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "5\n", "")
    assert 4 * MIB < npumem.replay(tmp_path / "run").peak_live_bytes < 5 * MIB


@isolated
def test_bad_calls_are_refused_and_leave_nothing_behind(tmp_path):
    (tmp_path / "notes.txt").write_text("no recording")
    for arguments, complaint in [
        ({"device": "cuda"}, '"cpu", or "npu"'),
        ({"limit": "lots"}, "no size"),
        ({"limit": -1}, "no limit"),
        ({"limit": 0.5}, "no limit"),
        ({"limit": 16}, "no limit"),
        ({"record": tmp_path}, "is a directory"),
        ({"record": tmp_path / "absent/run"}, "absent/run"),
        ({"guide": tmp_path / "absent", "limit": "8MiB"}, "absent"),
        ({"guide": tmp_path / "notes.txt"}, "notes.txt"),
    ]:
        with pytest.raises(npumem.Error, match=complaint):
            install(**{"device": "cpu", **arguments})
    with pytest.raises(npumem.Error, match="not installed"):
        stats()
    install("cpu")
    assert block(16).numel() == stats().peak_live_bytes
    with pytest.raises(npumem.Error, match="already installed"):
        install("cpu")


@isolated
def test_a_missing_or_failing_compiler_is_explained(tmp_path):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path)
    for compiler, complaint in [(tmp_path / "absent", "install g"), ("false", "cannot build")]:
        os.environ["CXX"] = str(compiler)
        with pytest.raises(npumem.Error, match=complaint):
            install("cpu")
    assert not list((tmp_path / "npumem").iterdir())
