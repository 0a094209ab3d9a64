import copy
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import npumem
import pytest

MODEL = Path(__file__).parents[4] / "benches/workloads/loop_if_legacy.onnx"


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "npumem", *map(str, arguments)], capture_output=True, text=True, check=False
    )


def test_an_answer_is_the_commands():
    answer = npumem.plan(MODEL, dim={"batch": 2}, capacity="1KiB", no_in_place=True, reorder=False)
    ran = command("plan", MODEL, "--dim", "batch=2", "--capacity", "1KiB", "--no-in-place", "--json")
    assert ran.returncode == 1 and not answer
    # Advice spells options as each front end does.
    apart = {"seconds": 0, "advice": 0}
    assert answer.to_dict() | apart == json.loads(ran.stdout) | apart
    assert answer.max_load.largest[0].bytes > 0 and answer.dims.batch == 2
    assert answer.verdict_text in str(answer)
    assert "Does not fit" in answer._repr_html_() and "<script" not in answer._repr_html_()
    with pytest.raises(AttributeError, match="peak_bytes"):
        _ = answer.peak


def test_plans_are_written_checked_and_replayed(tmp_path):
    (tmp_path / "-in.csv").write_text("id,lower,upper,size\na,0,2,4096\nb,1,3,1024\n")
    os.chdir(tmp_path)
    assert npumem.plan("-in.csv", output=tmp_path / "plan.csv", capacity=1e6).peak_bytes == 5120
    assert npumem.check("-in.csv", "plan.csv").valid
    assert npumem.replay("-in.csv").peak_live_bytes == 5120
    assert npumem.fit(MODEL, capacity="32MiB", max="batch").max > 1


def test_a_failure_is_diagnosed_from_files_or_from_memory(tmp_path):
    message = "CUDA out of memory. Tried to allocate 3.00 GiB (GPU 0; 8.00 GiB total capacity; 7.00 GiB already allocated; 0 bytes free; 7.10 GiB reserved in total by PyTorch)"
    (tmp_path / "error.log").write_text(message)
    with pytest.raises(RuntimeError) as raised:
        raise RuntimeError(message)
    for answer in [npumem.replay(tmp_path / "error.log"), *map(npumem.diagnose, [message, raised.value])]:
        assert not answer and answer.recorded_out_of_memory.cause == "live_data"
    assert "test_commands.py" in answer.recorded_out_of_memory.requested_by
    with pytest.raises(npumem.Error, match="no out-of-memory message"):
        npumem.diagnose("all is well")

    files = [tmp_path / f"rank{rank}.pickle" for rank in range(2)]
    for size, file in enumerate(files, 1):
        trace = [{"action": "alloc", "addr": 512, "size": size << 20, "stream": 0}]
        snapshot = {"segments": [], "device_traces": [trace]}
        file.write_bytes(pickle.dumps(snapshot))
    for answer in [npumem.replay(tmp_path), npumem.replay(*files), npumem.replay(files)]:
        assert [row.peak_live_bytes for row in answer.ranks] == [1 << 20, 2 << 20]
    for evidence in [snapshot, files[1].read_bytes()]:
        assert npumem.diagnose(evidence, card="H100").peak_live_bytes == 2 << 20


def test_dumps_are_scanned_and_compared(tmp_path):
    import numpy

    for run, last in [("good", 1.0), ("bad", float("nan"))]:
        (tmp_path / run).mkdir()
        numpy.save(tmp_path / run / "stem_float32_0.npy", numpy.float32([1.0]))
        numpy.save(tmp_path / run / "head_float32_1.npy", numpy.float32([last]))
    assert npumem.scan(tmp_path / "good")
    assert npumem.scan(tmp_path / "bad").first_nan.kernel == "head"
    assert not npumem.diff(tmp_path / "bad", tmp_path / "good")


def test_errors_are_exceptions_and_warnings_are_warnings(tmp_path):
    with pytest.raises(FileNotFoundError, match="missing.csv"):
        npumem.plan(tmp_path / "missing.csv")
    with pytest.raises(TypeError, match="`capcity`.*capacity"):
        npumem.plan(MODEL, capcity=1)
    with pytest.raises(npumem.Error, match=r'dim=\{"batch": "VALUE"\}'):
        npumem.plan(MODEL)
    (tmp_path / "gbk.csv").write_bytes("id,lower,upper,size\n权重,0,1,8\n".encode("gbk"))
    with pytest.warns(UserWarning, match="encoding"):
        npumem.plan(tmp_path / "gbk.csv")


def test_a_bad_value_is_an_error_and_a_bad_keyword_is_refused_even_if_off():
    with pytest.raises(npumem.Error, match="`lots` is no capacity"):
        npumem.plan(MODEL, capacity="lots")
    for off in (False, None, []):
        with pytest.raises(TypeError, match="`bogus`"):
            npumem.plan(MODEL, dim={"batch": 2}, bogus=off)
    assert npumem.plan(MODEL, dim={"batch": 2}, capacity=None, recompute=False, explain=[])


def test_an_answer_can_be_copied_and_listed():
    answer = npumem.plan(MODEL, dim={"batch": 2}, capacity="1KiB")
    assert dict(answer) == answer.to_dict() and list(answer) == list(answer.to_dict())
    for other in (pickle.loads(pickle.dumps(answer)), copy.deepcopy(answer)):
        assert not other and dict(other) == dict(answer) and str(other) == str(answer)
        assert other._repr_html_() == answer._repr_html_()


def test_the_package_shows_only_its_own_names():
    assert {name for name in dir(npumem) if name[0] != "_"} - {"torch"} == set(npumem.__all__)


def test_importing_it_does_not_import_torch():
    subprocess.run(
        [sys.executable, "-c", "import npumem, sys; assert 'torch' not in sys.modules"], check=True
    )


@pytest.fixture
def ctrl_c():
    """A process that was started in the background inherits an ignored SIGINT."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def test_a_long_call_lets_other_threads_run_and_ctrl_c_ends_it(tmp_path, ctrl_c):
    os.mkfifo(pipe := tmp_path / "never.csv")

    def interrupt_the_reader():
        # Opening succeeds once the call has begun to read, and this thread runs only if that let go of the GIL.
        with open(pipe, "w"):
            signal.raise_signal(signal.SIGINT)
            # Closing the pipe ends the call too, so a missed signal fails the test instead of hanging it.
            was_in_time.append(interrupted.wait(timeout=120))

    interrupted = threading.Event()
    was_in_time = []
    writer = threading.Thread(target=interrupt_the_reader, daemon=True)
    writer.start()
    with pytest.raises(KeyboardInterrupt):
        npumem.plan(pipe)
    interrupted.set()
    writer.join()
    assert was_in_time == [True]
