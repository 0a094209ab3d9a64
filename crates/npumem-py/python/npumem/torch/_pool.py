"""Puts PyTorch's tensors on our pool."""

import ctypes
import importlib
import multiprocessing.util
import os
import re
import shlex
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, TypeAlias

import torch

from .._native import Error, parse_size
from . import _capi
from ._capi import Stats
from ._shim import Shim

File = str | os.PathLike[str]
Device: TypeAlias = str | torch.device

# One page. A smaller number was surely meant in another unit.
SMALLEST_LIMIT = 2 << 20
LARGEST_LIMIT = 2**64 - 1

_installing = threading.Lock()
_installed: dict[str, Shim] = {}


def install(
    device: Device,
    record: File | None = None,
    guide: File | None = None,
    limit: float | str | None = None,
) -> None:
    """From now on, PyTorch's `"cpu"` or `"npu"` tensors come from our pool. It cannot be undone.

    `record` names a file for the pool's requests, which is written at exit and on running out of memory.
    `guide` names such a file from an earlier run, by which the pool plans this one. `limit` is the most that
    the pool may hold, such as `"8GiB"`. Past it, PyTorch raises `torch.OutOfMemoryError`.
    Of several cards, the first that is used has the named files, and card N those names plus `.npuN`.

    For `"npu"`, call it before the first use of a card. That has run only on a stand-in for CANN.
    """
    kind = str(device)
    if kind not in ("cpu", "npu"):
        raise Error(f'cannot install on `{kind}`; give "cpu", or "npu" for all cards')
    if sys.platform != "linux":
        raise Error("npumem's pool runs under PyTorch only on Linux")
    limit_bytes = None if limit is None else _limit_bytes(limit)
    recording = None if record is None else _writable(record)
    guiding = None if guide is None else _c_path(guide)
    with _installing:
        if kind in _installed:
            raise Error(f'npumem is already installed on "{kind}"; restart Python to change its settings')
        _capi.load()
        shim = Shim("cpu", [torch], ["c10"]) if kind == "cpu" else _npu_shim()
        shim.call("check")
        numbers = _numbers(kind)
        first, *others = numbers
        _capi.call("set_guide", first, guiding)
        _capi.call("set_recording", first, recording)
        if limit_bytes is not None:
            _capi.call("set_limit", first, ctypes.c_uint64(limit_bytes))
        for other in others:
            _capi.call("copy_settings", other, first)
        if kind == "npu":
            for card in numbers:
                if guiding is not None and os.path.exists(own := guiding + b".npu%d" % card):
                    _capi.call("set_guide", card, own)
                if limit_bytes is not None:
                    # The shim needs it too, to give the memory fraction before the pool opens.
                    shim.call("set_limit", card, ctypes.c_uint64(limit_bytes))
        shim.call("install", _advice(recording), recording, guiding)
        if kind == "cpu":
            _route_storages(shim.address("allocator"))
        _installed[kind] = shim
    if recording is not None:
        # Unlike `atexit`, this also runs in a process of `multiprocessing`, and not in its forked children.
        multiprocessing.util.Finalize(None, _save_recordings, [numbers], exitpriority=0)


def stats(device: Device | None = None) -> Stats:
    """The numbers of `"cpu"`, `"npu"` or `"npu:1"`. By default, of the current card or else of the CPU."""
    return _capi.stats(_number(device))


def reset_peaks(device: Device | None = None) -> None:
    """Lowers the peaks in `stats` to what is live and reserved now. On a card, torch_npu's peaks fall too."""
    number = _number(device)
    if number == _capi.HOST:
        _capi.call("reset_peaks", number)
    else:
        _installed["npu"].call("reset_peaks", number)


def empty_cache() -> None:
    """Gives the pools' unused memory back to the system and the driver."""
    if "cpu" in _installed:
        _capi.call("trim", _capi.HOST)
    if "npu" in _installed:
        torch.get_device_module("npu").empty_cache()


def _route_storages(allocator: int) -> None:
    """A bare storage ignores the installed allocator, and `copy.deepcopy` of a tensor makes one."""
    storage: Any = torch.UntypedStorage
    make = storage.__new__

    def make_on_pool(kind: type, *arguments: Any, **keywords: Any) -> Any:
        device = keywords.get("device")
        if "allocator" not in keywords and (device is None or str(device).partition(":")[0] == "cpu"):
            keywords.pop("device", None)
            keywords["allocator"] = allocator
        return make(kind, *arguments, **keywords)

    storage.__new__ = staticmethod(make_on_pool)


def _npu_shim() -> Shim:
    # torch_npu reads it with `strtol`, and any number but 0 turns it on.
    if re.match(r"\s*[+-]?0*[1-9]", os.environ.get("OOM_SNAPSHOT_ENABLE", "")):
        raise Error(
            "OOM_SNAPSHOT_ENABLE asks for memory snapshots, which npumem's allocator does not make; "
            "unset it, and give `install` a file to `record` to"
        )
    try:
        torch_npu = importlib.import_module("torch_npu")
    except ImportError as error:
        raise Error(f"cannot import torch_npu: {error}; install it, and source CANN's set_env.sh") from error
    return Shim("npu", [torch, torch_npu], ["torch_npu", "c10"])


def _numbers(kind: str) -> range:
    """The C library's numbers for the devices of a kind."""
    if kind == "cpu":
        return range(_capi.HOST, _capi.HOST + 1)
    count = torch.get_device_module("npu").device_count()
    if count == 0:
        raise Error("torch_npu sees no card; check `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES")
    return range(count)


def _number(device: Device | None) -> int:
    if device is None:
        device = "npu" if "npu" in _installed else "cpu"
    kind, _, index = str(device).partition(":")
    if kind not in _installed:
        raise Error(f'npumem is not installed on "{kind}"; call npumem.torch.install first')
    if kind == "cpu":
        return _capi.HOST
    _installed[kind].call("settle")
    if not index:
        return int(torch.get_device_module("npu").current_device())
    if not index.isdecimal() or int(index) not in _numbers(kind):
        raise Error(f"there is no `{device}`; this process sees {len(_numbers(kind))} cards")
    return int(index)


def _limit_bytes(limit: float | str) -> int:
    if isinstance(limit, float) and limit.is_integer():
        limit = int(limit)
    size = parse_size(limit) if isinstance(limit, str) else limit
    if not isinstance(size, int) or not SMALLEST_LIMIT <= size <= LARGEST_LIMIT:
        raise Error(f'`{limit}` is no limit; give at least {SMALLEST_LIMIT} bytes, or a size such as "8GiB"')
    return size


def _c_path(file: File) -> bytes:
    # The process may change its folder before it exits.
    path = os.fsencode(Path(file).expanduser().absolute())
    if b"\0" in path:
        raise Error(f"{file!r} is no path, as it holds a null character")
    return path


def _writable(file: File) -> bytes:
    """A card's pool opens with its first tensor, which is too late to learn of a bad path."""
    path = _c_path(file)
    remedy = "name a file in a folder that you can write to"
    if os.path.isdir(path):
        raise Error(f"cannot record to {file}, which is a folder; {remedy}")
    try:
        tempfile.TemporaryFile(dir=os.path.dirname(path)).close()
    except OSError as error:
        raise Error(f"cannot record to {file}: {error.strerror}; {remedy}") from error
    return path


def _advice(recording: bytes | None) -> bytes:
    """It ends with the file's name, to which a further card adds its suffix."""
    if recording is None:
        return b"\nTo see what filled the memory, give npumem.torch.install a file to `record` to."
    return os.fsencode(
        f"\nTo see what filled the memory: npumem replay {shlex.quote(os.fsdecode(recording))}"
    )


def _save_recordings(numbers: range) -> None:
    for number in numbers:
        # A pool that was never opened has no limit, and nothing to save.
        if _capi.stats(number).limit > 0:
            _capi.call("save_recording", number, None)
