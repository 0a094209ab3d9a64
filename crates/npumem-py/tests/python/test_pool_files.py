"""What becomes of a pool's recording, however its job ends and however many processes it has."""

import multiprocessing
import os
import re
import resource
import shlex
import signal
import time
import warnings

import npumem
import pytest
import torch
from isolation import in_child, isolated, start
from npumem.torch import install, stats

MIB = 1 << 20


def block(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8)


def train(steps, scale=1):
    """Its peak is `scale` times 4 MiB."""
    for _ in range(steps):
        first = block(2 * scale)
        second = block(scale)
        del first
        third = block(3 * scale)
        del second, third


def run(steps, scale=1, rank=None, **settings):
    """How many requests followed the guide, and the warnings."""
    if rank is not None:
        os.environ.update(RANK=str(rank), WORLD_SIZE="3")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        install("cpu", **settings)
    train(steps, scale)
    return stats().followed_requests, [str(warning.message) for warning in caught]


def peaks(folder):
    return {file.name: npumem.replay(file).peak_live_bytes // MIB for file in folder.iterdir()}


def named_file(error):
    (file,) = shlex.split(str(error).partition("npumem replay")[2].splitlines()[0])
    return file


def test_tensors_from_before_the_pool_leave_a_tight_fit_unknown(tmp_path):
    def job():
        weight = torch.zeros(8 * MIB, requires_grad=True)
        weight.sum().backward()
        others = [
            weight[1:],
            torch.eye(2).to_sparse(),
            torch.empty(MIB, device="meta"),
            torch.nn.LazyLinear(1),
        ]
        run(4, record=tmp_path / "run")
        return len(others)

    in_child(job)
    for ask in (npumem.replay, npumem.plan):
        verdicts = [ask(tmp_path / "run", capacity=size * MIB, reserve=0).fits for size in (2, 60, 90)]
        assert verdicts == [False, None, True]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_job_leaves_all_but_its_last_second_and_still_guides(number, tmp_path):
    def job():
        run(4, record=tmp_path / "run")
        time.sleep(0.4)
        train(4)
        time.sleep(1)
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        os.kill(os.getpid(), number)

    with pytest.raises(pytest.fail.Exception, match=f"exit status -{number}"):
        in_child(job)
    assert npumem.replay(tmp_path / "run").allocations == 24
    followed, (warning,) = in_child(run, 9, guide=tmp_path / "run")
    assert followed == 27 and re.search("run is cut short", warning)


def test_a_crash_does_not_replace_its_own_guide_and_a_good_run_does(tmp_path):
    path = tmp_path / "run"
    in_child(run, 9, record=path)
    good = path.read_bytes()
    in_child(run, 0, record=path)
    in_child(run, 0, record=path, guide=path)

    def run_out():
        run(1, record=path, guide=path, limit="8MiB")
        with pytest.raises(torch.OutOfMemoryError) as raised:
            block(9)
        return named_file(raised.value)

    assert npumem.replay(in_child(run_out)).recorded_out_of_memory.requested_bytes == 9 * MIB
    assert path.read_bytes() == good
    in_child(run, 4, 2, record=path, guide=path)
    assert npumem.replay(path).peak_live_bytes == 8 * MIB
    in_child(run, 5, 3, record=path, guide=path)
    assert peaks(tmp_path) == {"run": 12, "run.partial": 4}


def test_an_empty_guide_is_refused_by_name(tmp_path):
    in_child(run, 0, record=tmp_path / "run")
    with pytest.raises(pytest.fail.Exception, match="run: this recording is empty"):
        in_child(run, 1, guide=tmp_path / "run")


def test_a_symbolic_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    for scale in (1, 2):
        in_child(run, 3, scale, record=tmp_path / "link")
        assert (tmp_path / "link").is_symlink() and peaks(tmp_path) == {"link": 4 * scale, "real": 4 * scale}


@isolated
def test_a_failed_save_is_said_in_the_error_and_is_tried_again(tmp_path):
    in_child(run, 3, record=tmp_path / "run")
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    install("cpu", record=tmp_path / "run", limit="8MiB")
    for size in (9, 10):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
        with pytest.raises(torch.OutOfMemoryError, match="could not be saved.*too large") as raised:
            block(20)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert "npumem replay" not in str(raised.value)
        with pytest.raises(torch.OutOfMemoryError) as raised:
            block(size)
        assert npumem.replay(named_file(raised.value)).recorded_out_of_memory.requested_bytes == size * MIB


def test_each_rank_has_its_own_file_and_guide_and_a_stale_one_is_not_taken(tmp_path):
    path = tmp_path / "run"
    for rank in range(3):
        in_child(run, 4, 1 + rank, rank, record=path)
    assert peaks(tmp_path) == {"run": 4, "run.rank1": 8, "run.rank2": 12}
    for rank in range(3):
        assert in_child(run, 5, 1 + rank, rank, guide=path) == (15, [])

    in_child(run, 4, 5, record=path)
    assert peaks(tmp_path)["run"] == 20
    followed, (warning,) = in_child(run, 5, 5, 1, guide=path)
    assert followed == 15 and "run.rank1 is from an earlier job" in warning


def test_ranks_that_were_given_their_own_names_keep_them(tmp_path):
    for wait in [start(run, 3, 1, rank, record=tmp_path / name) for rank, name in enumerate("abc")]:
        wait()
    assert peaks(tmp_path) == dict.fromkeys("abc", 4)


@pytest.mark.parametrize("overlap", [True, False])
def test_spawned_ranks_have_a_file_each(overlap, tmp_path):
    turn = multiprocessing.get_context("fork").Barrier(2)

    def rank(number):
        turn.wait()
        # Without an overlap, the first has ended before the second records.
        time.sleep(0 if overlap else 0.05 + 2 * number)
        run(3, 1 + number, record=tmp_path / "run")
        time.sleep(0.5 if overlap else 0)

    in_child(torch.multiprocessing.start_processes, rank, nprocs=2, start_method="fork")
    assert peaks(tmp_path) in ({"run": 4, "run.rank1": 8}, {"run": 8, "run.rank0": 4})


def test_ranks_that_are_forked_after_install_have_a_file_each(tmp_path):
    def job():
        run(3, record=tmp_path / "run")
        torch.multiprocessing.start_processes(lambda rank: train(3, 2 + rank), nprocs=2, start_method="fork")

    in_child(job)
    assert peaks(tmp_path) == {"run": 4, "run.rank0": 8, "run.rank1": 12}


def test_a_leak_is_found_with_its_bytes_and_the_true_count_of_steps(tmp_path):
    def job(leak):
        install("cpu", record=tmp_path / "run")
        model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(32, 2, 64), 3)
        optimiser = torch.optim.AdamW(model.parameters())
        kept = []
        for length in lengths:
            model(torch.randn(length, 4, 32)).sum().backward()
            optimiser.step()
            optimiser.zero_grad()
            kept.append(torch.empty(leak, dtype=torch.uint8))

    for lengths in ([16] * 4, [40, 12, 33, 25, 47, 9, 30]):
        for leak in (0, 3000):
            in_child(job, leak)
            growth = npumem.replay(tmp_path / "run").growth
            assert growth.steps == len(lengths)
            assert [owner.bytes_per_step for owner in growth.owners] == ([leak] if leak else [])
            assert all("test_pool_files.py" in owner.name for owner in growth.owners)


def test_a_snapshot_and_a_profile_guide_as_replay_previews(tmp_path):
    def profile():
        with torch.profiler.profile(profile_memory=True) as profiler:
            train(3, 10)
        profiler.export_chrome_trace(str(tmp_path / "profile"))

    def guided(guide):
        run(20, 10, guide=guide, record=tmp_path / "run")
        return stats().followed_requests, stats().peak_reserved_bytes

    in_child(profile)
    npumem.replay(tmp_path / "profile", snapshot=tmp_path / "snapshot")
    for guide in (tmp_path / "profile", tmp_path / "snapshot"):
        assert in_child(guided, guide) == (60, 40 * MIB)
        preview = npumem.replay(tmp_path / "run", guide=guide)
        assert (preview.guide.followed_requests, preview.peak_reserved_bytes) == (60, 40 * MIB)
