"""The pool under torch_npu."""

import faulthandler
import os
import pickle
import random
import resource
import shlex
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import npumem
import pytest
import torch
from cards import MIB, cann, copy_on, empty, filled, on_card, slow_copies, torch_npu, values
from isolation import in_child
from npumem.torch import install, stats

HAS_ACCELERATOR_MEMORY = torch.__version__ >= "2.13"
# Those of `memory_stats` that do not depend on how an allocator lays memory out.
SHARED_FIGURES = (
    "allocation.",
    "allocated_bytes.",
    "requested_bytes.",
    "active.",
    "active_bytes.",
    "num_ooms",
)


def test_statistics_are_those_of_torch_npus_own_allocator():
    @on_card
    def figures(is_installed):
        if is_installed:
            install("npu")
        seen = []

        def look():
            now = torch.npu.memory_stats()
            seen.append({key: value for key, value in now.items() if key.startswith(SHARED_FIGURES)})
            assert torch.npu.memory_reserved() >= torch.npu.memory_allocated()
            if HAS_ACCELERATOR_MEMORY:
                assert torch.accelerator.memory_allocated() == torch.npu.memory_allocated()

        tensors = [empty(size) for size in (0, 1, 480, 481, 512, 3 * MIB)]
        for change in [
            tensors.pop,
            torch.npu.reset_peak_memory_stats,
            torch.npu.reset_accumulated_memory_stats,
            tensors.clear,
        ]:
            look()
            change()
        look()
        assert "Allocated memory" in torch.npu.memory_summary()
        assert torch.npu.get_allocator_backend() == ("npumem" if is_installed else "native")
        return seen

    ours = figures(True)
    assert ours[0]["allocated_bytes.all.current"] == 2 * 512 + 2 * 1024 + 3 * MIB + 512
    assert ours == figures(False)


def test_statistics_of_waiting_blocks_refusals_and_trims_are_those_of_torch_npus_own_allocator():
    @on_card
    def figures(is_installed):
        if is_installed:
            install("npu")
        side = torch.npu.Stream()
        kept = []

        def free_under_a_copy():
            for source in [filled(50 * MIB, 1), filled(1000, 1)]:
                kept.append(copy_on(side, source))
                source.record_stream(side)

        def run_out():
            with pytest.raises(torch.OutOfMemoryError):
                empty(4 << 30)

        seen = []
        for change in [
            free_under_a_copy,
            lambda: kept.append(empty(50 * MIB)),
            torch.npu.empty_cache,
            run_out,
            kept.clear,
            torch.npu.reset_accumulated_memory_stats,
            npumem.torch.reset_peaks if is_installed else torch.npu.reset_peak_memory_stats,
        ]:
            change()
            now = torch.npu.memory_stats()
            seen.append({key: value for key, value in now.items() if key.startswith(SHARED_FIGURES)})
        return seen

    ours = figures(True)
    assert (ours[1]["active.all.current"], ours[1]["allocation.all.current"]) == (5, 3)
    assert ours == figures(False)


@on_card
def test_reserved_bytes_add_up_between_two_looks():
    def reserved():
        now = torch.npu.memory_stats()
        return [now[f"reserved_bytes.all.{key}"] / MIB for key in ("current", "peak", "allocated", "freed")]

    install("npu")
    for _ in range(2):
        empty(50 * MIB)
        torch.npu.empty_cache()
    kept = empty(9 * MIB)
    assert reserved() == [10, 52, 114, 104]
    torch.npu.reset_accumulated_memory_stats()
    del kept
    torch.npu.empty_cache()
    assert reserved() == [0, 52, 0, 10]


@on_card
def test_tensors_are_padded_and_memory_goes_back():
    install("npu")
    first = empty(512)
    second = empty(512)
    assert abs(first.data_ptr() - second.data_ptr()) == 1024 and stats().live_bytes == 2 * (512 + 32)
    del first, second
    modules = [torch.npu, npumem.torch, *[torch.accelerator] * HAS_ACCELERATOR_MEMORY]
    for empty_cache in [module.empty_cache for module in modules]:
        empty(100 * MIB)
        free, total = (
            torch.accelerator.get_memory_info() if HAS_ACCELERATOR_MEMORY else torch.npu.mem_get_info()
        )
        assert total - free == torch.npu.memory_reserved() == stats().reserved_bytes > 100 * MIB
        empty_cache()
        assert torch.npu.mem_get_info() == (total, total) and torch.npu.max_memory_reserved() > 100 * MIB


@on_card
def test_every_way_to_get_memory_reaches_the_pool(tmp_path):
    torch.save(torch.arange(1000), tmp_path / "weights.pt")
    install("npu")
    loaded = torch.load(tmp_path / "weights.pt", map_location="npu")
    assert loaded.cpu().tolist() == list(range(1000)) and stats().live_blocks == 1
    storage = torch.UntypedStorage(100, device="npu")
    grown = filled(10, 7).resize_(MIB)
    assert values(grown[:10]) == {7} and storage.nbytes() == 100 and stats().live_blocks == 3
    raw = torch.npu.caching_allocator_alloc(4096)
    assert stats().live_blocks == 4
    torch.npu.caching_allocator_delete(raw)
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.npu.caching_allocator_delete(raw)
    aligned = torch_npu.empty_with_format([100], device="npu", acl_format=2, base_addr_aligned_kb=64)
    assert aligned.data_ptr() % (64 << 10) == 0
    del loaded, storage, grown, aligned
    assert stats().live_blocks == 0


@on_card
def test_running_out_is_diagnosed_and_recorded_and_the_job_goes_on(tmp_path):
    install("npu", limit="64MiB", record=tmp_path / "run")
    kept = filled(40 * MIB, 7)
    with pytest.raises(
        torch.OutOfMemoryError,
        match="(?s)^NPU out of memory.*live data leaves no room.*40.0 MiB in 1 block: .*cards.py:.* .filled.",
    ):
        empty(30 * MIB)
    failure = npumem.replay(tmp_path / "run").recorded_out_of_memory
    assert failure.requested_bytes == 30 * MIB + 32 and "cards.py" in failure.requested_by
    with pytest.raises(torch.OutOfMemoryError):
        empty(1 << 62)
    assert values(filled(MIB, 1)) == {1} and values(kept[-MIB:]) == {7}
    assert torch.npu.memory_stats()["num_ooms"] == 2


@pytest.mark.parametrize("declaration", ["recorded", "erased", "none"])
@on_card
def test_a_block_is_not_reused_while_a_recorded_stream_reads_it(declaration):
    install("npu")
    side = torch.npu.Stream()
    source = filled(MIB, 1)
    slow_copies(side)
    target = copy_on(side, source)
    if declaration != "none":
        source[5:].record_stream(side)
    if declaration == "erased":
        torch_npu.erase_stream(source, side)
    del source
    # An event that overtook the queued copy would be complete, and the pool would take the block back.
    later = [empty(MIB) for _ in range(16)]
    for tensor in later:
        tensor.copy_(torch.full((MIB,), 2, dtype=torch.uint8))
    torch.npu.synchronize()
    # Without the declaration the race is real, which shows that this test can see it.
    assert values(target) == ({1} if declaration == "recorded" else {2})


@on_card
def test_a_block_is_reused_at_once_on_its_own_stream_in_the_queues_order():
    install("npu")
    twos = filled(MIB, 2)
    source = filled(MIB, 1)
    target = empty(MIB)
    slow_copies(torch.npu.current_stream())
    target.copy_(source, non_blocking=True)
    address = source.data_ptr()
    waits = stats().waits
    del source
    successor = empty(MIB).copy_(twos, non_blocking=True)
    assert successor.data_ptr() == address and stats().waits == waits
    assert values(target) == {1} and values(successor) == {2}


@pytest.mark.parametrize("card", [0, 1])
@on_card
def test_memory_is_not_unmapped_under_a_queued_copy(card):
    install("npu")
    with torch.npu.device(card):
        target = empty(8 * MIB)
        source = filled(8 * MIB, 1)
        slow_copies(torch.npu.current_stream())
        target.copy_(source, non_blocking=True)
    del source
    torch.npu.empty_cache()
    assert stats(f"npu:{card}").reserved_bytes == 10 * MIB and values(target) == {1}


@on_card
def test_another_stream_gets_a_block_only_after_its_queued_copy():
    install("npu", limit="20MiB")
    side = torch.npu.Stream()
    target = empty(8 * MIB)
    source = filled(8 * MIB, 1)
    slow_copies(torch.npu.current_stream())
    target.copy_(source, non_blocking=True)
    del source
    with torch.npu.stream(side):
        assert values(filled(8 * MIB, 2)) == {2}
    assert values(target) == {1}


@on_card
def test_threads_pass_data_between_streams_under_a_tight_limit():
    install("npu", limit="24MiB")
    streams = [torch.npu.default_stream(), *(torch.npu.Stream() for _ in range(3))]
    cann.standinDelayCopies(1)

    def relay(seed):
        chance = random.Random(seed)
        for value in range(40):
            owner = chance.choice(streams)
            with torch.npu.stream(owner):
                tensor = filled(chance.randrange(1, 3 * MIB), value + 50 * seed)
            for _ in range(chance.randrange(4)):
                reader = chance.choice(streams)
                reader.wait_stream(owner)
                tensor.record_stream(reader)
                tensor = copy_on(reader, tensor)
                owner = reader
                if chance.random() < 0.1:
                    torch.npu.empty_cache()
            with torch.npu.stream(owner):
                assert tensor.cpu().eq(value + 50 * seed).all()
            del tensor

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(relay, range(3)))
    torch.npu.empty_cache()
    assert (stats().reserved_bytes, stats().refusals) == (0, 0)
    assert torch.npu.memory_stats()["active.all.current"] == 0


@on_card
def test_the_failure_of_a_queued_launch_is_not_lost_in_a_free():
    install("npu")
    side = torch.npu.Stream()
    source = filled(MIB, 1)
    source.record_stream(side)
    slow_copies(side)
    cann.standinFailNextCopy()
    target = copy_on(side, source)
    del source
    with pytest.raises(RuntimeError, match="Inner error"):
        npumem.torch.empty_cache()
    assert stats().live_bytes == target.numel() + 32


def test_a_recording_guides_another_card(tmp_path):
    @on_card
    def run(card, steps, **settings):
        install("npu", **settings)
        torch.npu.set_device(card)
        for _ in range(steps):
            first = empty(20 * MIB)
            second = empty(10 * MIB)
            del first
            third = empty(30 * MIB)
            del second, third
        return stats()

    plain = run(0, 3, record=tmp_path / "run")
    guided = run(1, 8, guide=tmp_path / "run")
    assert guided.followed_requests == 24
    assert guided.peak_reserved_bytes == 42 * MIB <= plain.peak_reserved_bytes


def test_torch_npus_own_snapshot_guides_the_pool_as_replay_previews(tmp_path):
    def train(steps):
        for _ in range(steps):
            first = empty(20 * MIB - 32)
            second = empty(10 * MIB - 32)
            del first
            third = empty(30 * MIB - 32)
            del second, third

    @on_card
    def record_natively():
        torch.npu.memory._record_memory_history()
        train(3)
        (tmp_path / "snapshot").write_bytes(pickle.dumps(torch.npu.memory._snapshot()))

    @on_card
    def follow():
        install("npu", guide=tmp_path / "snapshot", record=tmp_path / "run")
        train(8)
        return stats().followed_requests, stats().peak_reserved_bytes

    record_natively()
    assert follow() == (24, 40 * MIB)
    # One more padding would take another page.
    preview = npumem.replay(tmp_path / "run", guide=tmp_path / "snapshot")
    assert (preview.guide.followed_requests, preview.peak_reserved_bytes) == (24, 40 * MIB)
    assert preview.recorded_device == "npu:0"


def test_each_card_has_its_own_pool_and_recording(tmp_path):
    @on_card
    def run():
        install("npu", record=tmp_path / "run", limit="16MiB")
        kept = [filled(10 * MIB, 1, "npu:1"), filled(12 * MIB, 2, "npu:0")]
        assert [stats(tensor.device).live_bytes - 32 for tensor in kept] == [10 * MIB, 12 * MIB]
        assert stats("npu:1").limit == 16 * MIB and [values(tensor) for tensor in kept] == [{1}, {2}]
        with pytest.raises(npumem.Error, match="sees 2 cards"):
            stats("npu:2")

    run()
    assert npumem.replay(tmp_path / "run").peak_live_bytes // MIB == 10
    assert npumem.replay(tmp_path / "run.npu0").peak_live_bytes // MIB == 12


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@on_card
def test_running_out_names_the_card_and_its_recording(order, tmp_path):
    install("npu", record=tmp_path / "my run", limit="16MiB")
    for card in order:
        size = (20 + card) * MIB
        with pytest.raises(
            torch.OutOfMemoryError, match=f"^NPU out of memory. npumem on npu:{card}:"
        ) as raised:
            empty(size, f"npu:{card}")
        (file,) = shlex.split(str(raised.value).partition("npumem replay")[2].splitlines()[0])
        assert npumem.replay(file).recorded_out_of_memory.requested_bytes == size + 32


def test_each_card_follows_its_own_recording_or_warns(tmp_path):
    @on_card
    def run(order, **settings):
        install("npu", **settings)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for card in order * 4:
                tensors = [empty(size * (1 + 3 * card) * MIB, f"npu:{card}") for size in (2, 1, 3)]
                tensors.clear()
        warned = [str(warning.message) for warning in caught if "npumem" in str(warning.message)]
        return [stats(f"npu:{card}").followed_requests for card in (0, 1)], warned

    run([0, 1], record=tmp_path / "run")
    for order in ([0, 1], [1, 0]):
        assert run(order, guide=tmp_path / "run") == ([12, 12], [])
    stale = (tmp_path / "run.npu1").read_bytes()
    run([0, 1], record=tmp_path / "run")
    (tmp_path / "run.npu1").write_bytes(stale)
    assert run([0, 1], guide=tmp_path / "run")[0][1] < 12
    (tmp_path / "run.npu1").unlink()
    followed, (warning,) = run([0, 1], guide=tmp_path / "run")
    assert followed[0] == 12 and "run.npu1" in warning


@pytest.mark.parametrize(("limit", "mebibytes"), [(None, 1024), ("513MiB", 512), ("8GiB", 1024)])
@pytest.mark.skipif(not hasattr(torch.npu, "get_per_process_memory_fraction"), reason="not in this torch_npu")
@on_card
def test_reading_the_memory_fraction_does_not_fix_it(limit, mebibytes):
    install("npu", limit=limit)
    fraction = torch.npu.get_per_process_memory_fraction()
    torch.npu.set_per_process_memory_fraction(fraction / 2)
    halved = torch.npu.get_per_process_memory_fraction()
    empty(1)
    empty(1, "npu:1")
    assert stats("npu:1").limit == fraction * 1024 * MIB == mebibytes * MIB
    assert stats("npu:0").limit == halved * 1024 * MIB == mebibytes // 4 * 2 * MIB


@on_card
def test_sending_a_tensor_to_another_process_is_refused_with_a_remedy():
    install("npu")
    kept = filled(MIB, 1)
    with pytest.raises(NotImplementedError, match="other processes.*use_mem_pool"):
        kept.untyped_storage()._share_npu_()
    assert values(kept) == {1} and values(filled(MIB, 2)) == {2}


@on_card
def test_installing_after_the_first_tensor_is_refused():
    kept = filled(MIB, 1)
    with pytest.raises(npumem.Error, match="before the first use"):
        install("npu")
    assert values(kept) == {1} and torch.npu.get_allocator_backend() == "native"


@on_card
def test_a_forked_worker_can_drop_the_cards_tensors():
    install("npu")
    install("cpu")
    kept = [filled(MIB, 1)]
    kept[0].record_stream(torch.npu.Stream())
    in_child(kept.clear)
    assert values(kept[0]) == {1} and stats("cpu").peak_live_bytes >= MIB


@on_card
def test_a_snapshot_of_torch_npus_own_failure_is_explained(tmp_path):
    torch.npu.memory._record_memory_history()
    empty(900 * MIB)
    kept = [empty(100 * MIB) for _ in range(8)]
    del kept[::2]
    with pytest.raises(torch.OutOfMemoryError):
        empty(300 * MIB)
    (tmp_path / "oom.pickle").write_bytes(pickle.dumps(torch.npu.memory._snapshot()))
    answer = npumem.replay(tmp_path / "oom.pickle")
    failure = answer.recorded_out_of_memory
    assert (answer.recorded_device, failure.cause) == ("npu:0", "fragmentation")
    assert (failure.requested_bytes // MIB, failure.live_bytes) == (300, 400 * MIB)
    assert failure.reserved_bytes == torch.npu.memory_reserved()
    assert failure.device_free_bytes // MIB == torch.npu.mem_get_info()[0] // MIB
    assert "cards.py" in failure.requested_by
    assert answer.growth is None and "keeps" not in answer.advice


def test_a_kernel_ends_the_process_loudly(capfd):
    def run_a_kernel():
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        torch.zeros(4, device="npu").cpu()

    with pytest.raises(pytest.fail.Exception, match="exit status -6"):
        in_child(run_a_kernel)
    assert "the CANN stand-in does not implement acl" in capfd.readouterr().err


@pytest.mark.parametrize("queue", [{"TASK_QUEUE_ENABLE": "0"}, {"PER_STREAM_QUEUE": "1"}])
def test_exit_is_clean_with_live_tensors_and_other_kinds_of_queue(queue, tmp_path):
    script = """
import test_pool_npu as tests, torch
tests.test_a_block_is_not_reused_while_a_recorded_stream_reads_it("recorded")
tests.test_memory_is_not_unmapped_under_a_queued_copy(1)
tests.install("npu", record="run")
kept = [tests.filled(1 << 20, 1), tests.filled(1 << 20, 2)]
side = torch.npu.Stream()
kept.append(tests.copy_on(side, kept[0]))
kept[0].record_stream(side)
"""
    path = os.pathsep.join([os.path.dirname(__file__), os.environ["PYTHONPATH"]])
    environment = {**os.environ, **queue, "PYTHONPATH": path}
    command = [sys.executable, "-B", "-c", script]
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert ran.returncode == 0 and "stand-in" not in ran.stderr and "npumem" not in ran.stderr, ran.stderr
    assert npumem.replay(tmp_path / "run").peak_live_bytes // MIB == 3
