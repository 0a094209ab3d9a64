"""Whatever runs on torch_npu's own allocator runs on ours. Most tests here do the same on both, and compare."""

import contextlib
import ctypes
import functools
import gc
import os
import pickle
import random
import subprocess
import sys
import time
import warnings
from pathlib import Path

import npumem
import pytest
import torch
from cards import (
    MIB,
    SLOW_COPY_MILLISECONDS,
    cann,
    copy_on,
    empty,
    filled,
    on_card,
    slow_copies,
    torch_npu,
    values,
)
from npumem.torch import install

GIB = 1 << 30
MARK_BYTES = 64


def on_both(test):
    """Runs a test on each allocator. What it returns must be the same."""

    @on_card
    def run(is_ours, *arguments, **keywords):
        if is_ours:
            install("npu")
        return test(*arguments, **keywords)

    @functools.wraps(test)
    def compare(*arguments, **keywords):
        expected = run(False, *arguments, **keywords)
        assert run(True, *arguments, **keywords) == expected

    return compare


def fits(size):
    try:
        return empty(size) is not None
    except torch.OutOfMemoryError:
        return False


def capture(work, pool=None):
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph, pool=pool):
        return graph, work()


def clone(source):
    return empty(source.numel()).copy_(source, non_blocking=True)


class Program:
    """Random requests, copies between streams, private pools and graphs. Each tensor has a mark at both ends."""

    def __init__(self, seed, capacity, refused_natively):
        self.chance = random.Random(seed)
        self.capacity = capacity
        self.refused_natively = refused_natively
        self.refused = set()
        self.streams = [torch.npu.default_stream(), *(torch.npu.Stream() for _ in range(seed % 3))]
        self.pool = torch.npu.MemPool()
        # Each with its stream and its mark.
        self.tensors = []
        self.graphs = []

    def run(self, steps):
        actions = [self.make] * 20 + [self.drop] * 12 + [self.pass_on] * 6 + [self.make_in_pool]
        actions += [self.drop_many, self.make_huge, self.use_graph]
        for self.step in range(steps):
            action = self.chance.choice(actions if self.step % 100 else [torch.npu.empty_cache])
            action()
        while self.tensors:
            self.drop()
        return self.refused

    def request(self, size):
        """Goes on as the native run did, so that both hold the same tensors."""
        try:
            tensor = empty(size)
        except torch.OutOfMemoryError:
            assert self.refused_natively is None or self.step in self.refused_natively, "only we refuse"
            self.refused.add(self.step)
            return None
        assert size + sum(held.numel() for held, *_ in self.tensors) < self.capacity
        return None if self.step in (self.refused_natively or ()) else tensor

    def make(self, size=None):
        largest = self.chance.choice([4096, MIB, self.capacity // 64, self.capacity // 16])
        size = size or self.chance.randrange(2 * MARK_BYTES, largest)
        stream, mark = self.chance.choice(self.streams), self.chance.randrange(256)
        with torch.npu.stream(stream):
            if (tensor := self.request(size)) is not None:
                for end in ends(tensor):
                    end.copy_(torch.full((MARK_BYTES,), mark, dtype=torch.uint8))
                self.tensors.append((tensor, stream, mark))

    def make_huge(self):
        free = self.capacity - sum(held.numel() for held, *_ in self.tensors)
        self.make(int(free * self.chance.uniform(0.3, 1.05)) + 2 * MARK_BYTES)

    def make_in_pool(self):
        with torch.npu.use_mem_pool(self.pool):
            self.make(self.chance.randrange(2 * MARK_BYTES, self.capacity // 64))

    def take(self):
        return self.tensors.pop(self.chance.randrange(len(self.tensors)))

    def drop(self):
        if self.tensors:
            tensor, stream, mark = self.take()
            with torch.npu.stream(stream):
                assert [values(end) for end in ends(tensor)] == [{mark}, {mark}]

    def drop_many(self):
        for _ in range(len(self.tensors) // 2):
            self.take()

    def pass_on(self):
        """The source is freed while another stream has yet to read it."""
        if not self.tensors:
            return
        source, owner, mark = self.take()
        reader = self.chance.choice(self.streams)
        reader.wait_stream(owner)
        with torch.npu.stream(reader):
            if (target := self.request(source.numel())) is not None:
                for to, since in zip(ends(target), ends(source), strict=True):
                    to.copy_(since, non_blocking=True)
                source.record_stream(reader)
                self.tensors.append((target, reader, mark))

    def use_graph(self):
        mark = self.chance.randrange(256)
        if len(self.graphs) < 2 and self.step < 50:
            source = empty(1000)
            self.graphs.append((source, *capture(lambda: clone(clone(source)))))
        for source, graph, result in self.graphs:
            source.copy_(torch.full((1000,), mark, dtype=torch.uint8))
            graph.replay()
            assert values(result) == {mark}


def ends(tensor):
    return tensor[:MARK_BYTES], tensor[-MARK_BYTES:]


@pytest.mark.parametrize("capacity", [256 * MIB, GIB, 61 * GIB])
@pytest.mark.parametrize("seed", range(int(os.environ.get("NPUMEM_SEEDS", "4"))))
def test_random_programs_give_the_same_data_and_fail_no_sooner(seed, capacity):
    @on_card
    def run(refused_natively):
        cann.standinSetCapacity(capacity)
        if refused_natively is not None:
            install("npu")
        return Program(seed, capacity, refused_natively).run(600)

    refused_natively = run(None)
    assert refused_natively, "it never came near the limit"
    assert run(refused_natively) <= refused_natively


@on_both
def test_the_default_limit_is_the_whole_card():
    return [fits(mebibytes * MIB) for mebibytes in (980, 1022, 1024)]


@pytest.mark.parametrize(("kept", "dropped", "count"), [(1000, 3 * MIB, 300), (600_000, 12 * MIB, 60)])
@pytest.mark.parametrize("scale", [1, 61])
@on_both
def test_small_tensors_between_large_ones_hold_no_memory_back(kept, dropped, count, scale):
    cann.standinSetCapacity(scale * GIB)
    tensors = [empty(size) for _ in range(count) for size in (kept, dropped * scale)]
    del tensors[1::2]
    assert fits(scale * GIB - 2 * count * kept - 4 * MIB)


@on_card
def test_replay_knows_the_default_limit_on_a_known_card(tmp_path):
    (card,) = [card for card in npumem.cards().cards if card.name == "910B4"]
    cann.standinSetCapacity(card.total_bytes)
    install("npu", record=tmp_path / "run")
    torch.npu.current_stream()
    assert cann.aclrtMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(card.runtime_bytes), 0) == 0
    for spare, is_enough in [(3 * MIB, True), (-MIB, False)]:
        assert fits(card.usable_bytes - spare) == is_enough
        time.sleep(0.6)
        assert npumem.replay(tmp_path / "run", card="910B4").fits_default_limit == is_enough


@on_both
def test_a_memory_fraction_may_change_at_any_time_and_covers_private_pools():
    kept = [empty(100 * MIB)]
    seen = []
    for fraction in (0.25, 0.5, 0.05, 1.0):
        torch.npu.set_per_process_memory_fraction(fraction)
        seen.append([fits(mebibytes * MIB) for mebibytes in (100, 300, 800)])
    torch.npu.empty_cache()
    torch.npu.set_per_process_memory_fraction(0.5)
    pool = torch.npu.MemPool()
    with torch.npu.use_mem_pool(pool):
        kept.append(empty(200 * MIB))
        seen.append(fits(250 * MIB))
    return [*seen, fits(250 * MIB), fits(150 * MIB)]


@pytest.mark.parametrize("is_950", [False, True])
@on_both
def test_tensors_are_padded_only_where_the_chip_needs_it(is_950):
    if is_950:
        cann.standinPlay950()
    kept = empty(512)
    return torch.npu.memory_allocated(), torch.npu.max_memory_allocated(), kept.numel()


@on_card
def test_a_chip_that_cannot_map_pages_is_left_to_torch_npu():
    cann.standinRefuseMapping()
    install("npu")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert fits(1000 * MIB) and values(filled(MIB, 1)) == {1}
    assert any("cannot map pages" in str(warning.message) for warning in caught)


@on_both
def test_freeing_a_tensor_of_two_streams_does_not_wait_for_the_task_queue():
    side = torch.npu.Stream()
    slow_copies(side)
    kept = []
    for _ in range(8):
        # As a dropout makes its mask.
        with torch.npu.stream(side):
            mask = empty(MIB)
        mask.record_stream(torch.npu.current_stream())
        kept.append(clone(mask))
        del mask
    # Each copy takes that long to leave the queue, and nothing has had to wait for one.
    assert cann.standinCopiesBegun() < 6, f"of copies of {SLOW_COPY_MILLISECONDS} ms"


@on_both
def test_a_stream_of_another_card_may_use_a_tensor():
    source = filled(MIB, 1)
    address = source.data_ptr()
    other = torch.npu.Stream(1)
    with torch.npu.stream(other):
        target = empty(MIB, "npu:1")
        sizes = [ctypes.c_size_t(number) for number in (target.data_ptr(), MIB, address, MIB)]
        assert cann.aclrtMemcpyAsync(*sizes, 3, ctypes.c_size_t(other.npu_stream)) == 0
    source.record_stream(other)
    del source
    assert values(filled(MIB, 2)) == {2} and torch.npu.current_device() == 0
    torch.npu.empty_cache()
    other.synchronize()
    return values(target), torch.npu.memory_reserved(0)


def test_the_cache_of_workspaces_is_given_back():
    script = """
import ctypes, torch, npumem
from cards import MIB, empty, torch_npu
npumem.torch.install("npu")
library = ctypes.CDLL(torch_npu.__path__[0] + "/lib/libtorch_npu.so")
stream = ctypes.c_void_p(torch.npu.current_stream().npu_stream)
def use_workspace():
    tensor = ctypes.c_void_p()
    library._ZN6at_npu6native18allocate_workspaceEmPv(ctypes.byref(tensor), ctypes.c_size_t(600 * MIB), stream)
    assert torch.npu.mem_get_info()[0] < 424 * MIB
use_workspace()
empty(800 * MIB)
assert torch.npu.memory_stats()["num_ooms"] == 0
torch.npu.empty_cache()
use_workspace()
torch.npu.empty_cache()
assert torch.npu.mem_get_info()[0] == 1024 * MIB
"""
    path = os.pathsep.join([os.path.dirname(__file__), os.environ["PYTHONPATH"]])
    environment = {**os.environ, "TASK_QUEUE_ENABLE": "2", "PYTHONPATH": path}
    command = [sys.executable, "-B", "-c", script]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert ran.returncode == 0 and "stand-in" not in ran.stderr, ran.stderr


@on_both
def test_graphs_keep_their_memory_while_other_tensors_come_and_go():
    source, side = filled(8 * MIB, 1), torch.npu.Stream()
    shared = [filled(MIB, 9)]
    shared[0].record_stream(side)

    def work():
        # Its event must wait until the capture ends.
        shared.clear()
        first = clone(source)
        side.wait_stream(torch.npu.current_stream())
        second = copy_on(side, first)
        torch.npu.current_stream().wait_stream(side)
        assert torch.npu.memory_allocated() > 24 * MIB
        return clone(second)

    graph, result = capture(work)
    next_graph, last = capture(functools.partial(clone, result), graph.pool())
    for value in (2, 3):
        torch.npu.empty_cache()
        others = [filled(8 * MIB, 7) for _ in range(4)]
        source.copy_(filled(8 * MIB, value))
        graph.replay()
        next_graph.replay()
        assert values(last) == {value} and all(values(other) == {7} for other in others)
    seen = [torch.npu.memory_stats()[f"allocation.all.{key}"] for key in ("current", "peak", "allocated")]
    del graph, next_graph, result, last, others
    gc.collect()
    torch.npu.empty_cache()
    assert torch.npu.memory_reserved() <= 20 * MIB
    return seen


@pytest.mark.skipif(torch.__version__ < "2.13", reason="this torch_npu's own allocator fails here")
@on_both
def test_a_private_pool_and_the_rest_get_each_others_unused_memory():
    empty(700 * MIB)
    pool = torch.npu.MemPool()
    with torch.npu.use_mem_pool(pool):
        kept = empty(700 * MIB)
    seen = [fits(700 * MIB), torch.npu.memory_allocated() // MIB, torch.npu.max_memory_allocated() // MIB]
    del kept, pool
    return [*seen, fits(700 * MIB), torch.npu.memory_stats()["num_ooms"]]


class Sleeper:
    """Gives a pool's pages back and keeps its addresses, as vllm-ascend does between two rounds of generation."""

    SOURCE = """
    void *(*take)(long), (*give)(void *);
    void *my_malloc(long size, int device, void *stream) { return take(size); }
    void my_free(void *address, long size, int device, void *stream) { give(address); }
    """

    def __init__(self, folder):
        library = str(folder / "sleeper.so")
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=self.SOURCE, text=True, check=True
        )
        self.segments = {}
        self.callbacks = {
            "take": ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)(self.take),
            "give": ctypes.CFUNCTYPE(None, ctypes.c_size_t)(self.give),
        }
        for name, callback in self.callbacks.items():
            ctypes.c_void_p.in_dll(ctypes.CDLL(library), name).value = ctypes.cast(
                callback, ctypes.c_void_p
            ).value
        self.allocator = torch.npu.memory.NPUPluggableAllocator(library, "my_malloc", "my_free")
        self.pool = torch.npu.memory.MemPool(self.allocator._allocator)

    @staticmethod
    def call(name, *arguments):
        wide = [ctypes.c_size_t(it) if isinstance(it, int) else ctypes.byref(it) for it in arguments]
        assert getattr(cann, f"aclrt{name}")(*wide) == 0

    def take(self, size):
        self.call("ReserveMemAddress", address := ctypes.c_size_t(), size, 0, 0, 0)
        self.map(address.value, size)
        return address.value

    def map(self, address, size):
        huge_pages_of_card_0 = (ctypes.c_uint32 * 8)(0, 0, 4, 0, 1)
        self.call("MallocPhysical", page := ctypes.c_size_t(), size, huge_pages_of_card_0, 0)
        self.call("MapMem", address, size, 0, page.value, 0)
        self.segments[address] = size, page.value

    def give(self, address):
        self.call("UnmapMem", address)
        self.call("FreePhysical", self.segments.pop(address)[1])

    @contextlib.contextmanager
    def asleep(self):
        saved = {address: ctypes.create_string_buffer(size) for address, (size, _) in self.segments.items()}
        for address, data in saved.items():
            self.call("Memcpy", data, len(data), address, len(data), 2)
            self.give(address)
        torch.npu.empty_cache()
        yield
        torch.npu.empty_cache()
        for address, data in saved.items():
            self.map(address, len(data))
            self.call("Memcpy", address, len(data), data, len(data), 1)


@on_both
def test_a_sleep_frees_the_card_and_a_wake_brings_weights_and_graphs_back(tmp_path):
    cann.standinSetCapacity(256 * MIB)
    torch.npu.set_device(0)
    sleeper = Sleeper(tmp_path)
    with torch.npu.use_mem_pool(sleeper.pool):
        weights = [filled(size, 5) for size in (1000, 5 * MIB, 120 * MIB)]
    graph, result = capture(lambda: clone(weights[1]))
    seen = [sorted(size for size, _ in sleeper.segments.values()), fits(200 * MIB)]
    with sleeper.asleep():
        seen.append(fits(200 * MIB))
    graph.replay()
    assert (
        seen[1:] == [False, True] and [values(tensor[-1000:]) for tensor in (*weights, result)] == [{5}] * 4
    )
    if hasattr(sleeper.pool, "snapshot"):
        seen.append(sorted(segment["allocated_size"] for segment in sleeper.pool.snapshot()))
    # As vllm-ascend does, since torch_npu frees a pool's segments at exit.
    Sleeper.kept = sleeper, weights
    return seen


@on_both
def test_a_snapshot_has_each_block_with_its_stack_and_explains_a_failure(tmp_path):
    # `_dump_snapshot` also writes a table into the working folder.
    os.chdir(tmp_path)
    torch.npu.memory._record_memory_history(stacks="python")
    side, pool = torch.npu.Stream(), torch.npu.MemPool()
    kept = [empty(size) for size in (1000, 300 * MIB, 30 * MIB, 200 * MIB)]
    kept.pop(2).record_stream(side)
    torch.npu.empty_cache()
    with torch.npu.use_mem_pool(pool):
        kept.append(empty(40 * MIB))
    assert not fits(600 * MIB)
    torch.npu.memory._dump_snapshot(str(tmp_path / "snapshot"))
    snapshot = pickle.loads((tmp_path / "snapshot").read_bytes())

    segments = snapshot["segments"]
    assert sum(segment["total_size"] for segment in segments) == torch.npu.memory_reserved()
    assert sum(segment["allocated_size"] for segment in segments) == torch.npu.memory_allocated()
    assert "MiB" in torch.cuda._memory_viz.segsum(snapshot)
    blocks = [block for segment in segments for block in segment["blocks"] if block["state"] != "inactive"]
    trace = [entry for entry in snapshot["device_traces"][0] if entry["action"].startswith(("alloc", "free"))]
    answer = npumem.replay(tmp_path / "snapshot")
    assert answer.recorded_peak_reserved_bytes == torch.npu.max_memory_reserved()
    failure = answer.recorded_out_of_memory
    return (
        sorted((block["requested_size"], block["frames"][0]["name"]) for block in blocks),
        [(entry["action"], entry["size"]) for entry in trace],
        # torch_npu gives a completed free the stack of whichever call noticed it.
        [entry["frames"][:1] for entry in trace if entry["action"] != "free_completed"],
        (failure.requested_bytes // MIB, failure.live_bytes // MIB, failure.requested_by, failure.cause),
    )


@on_both
def test_running_out_writes_the_snapshot_that_the_environment_asks_for(tmp_path_factory):
    folder = tmp_path_factory.mktemp(torch_npu.npu.get_allocator_backend())
    os.environ.update(OOM_SNAPSHOT_ENABLE="1", OOM_SNAPSHOT_PATH=str(folder))
    kept = empty(700 * MIB)
    assert not fits(kept.numel())
    (snapshot,) = Path(folder).glob("*.pickle")
    return npumem.replay(snapshot).recorded_out_of_memory.live_bytes
