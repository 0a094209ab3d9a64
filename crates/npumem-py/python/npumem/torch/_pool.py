"""Puts PyTorch's tensors on our pool."""

import atexit
import importlib
import multiprocessing.util
import os
import sys
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import torch

from .._estimate import Estimate
from .._native import Error, Pools, Shim, parse_size
from . import _shim
from ._alive import all_alive

File = str | os.PathLike[str]
Device: TypeAlias = str | torch.device

# One page. A smaller number was surely meant in another unit.
SMALLEST_LIMIT = 2 << 20
LARGEST_LIMIT = 2**64 - 1
NO_RECORDING = "\nTo see what filled the memory, give npumem.torch.install a file to `record` to."

_installing = threading.Lock()
_installed: dict[str, Shim] = {}


@dataclass(frozen=True)
class Stats:
    """A pool's numbers at one moment. On a card, each request counts with 32 bytes of padding."""

    live_bytes: int
    allocated_bytes: int
    pending_bytes: int
    reserved_bytes: int
    limit: int
    peak_live_bytes: int
    peak_reserved_bytes: int
    live_blocks: int
    driver_calls: int
    waits: int
    refusals: int
    guided_requests: int
    followed_requests: int


def install(
    device: Device,
    record: File | None = None,
    guide: Estimate | File | None = None,
    limit: float | str | None = None,
    *,
    learn: bool = True,
) -> None:
    """From now on, PyTorch's `"cpu"` or `"npu"` tensors come from our pool. It cannot be undone.

    Once the job's steps repeat, the pool plans them and gives back what they do not need, unless `learn` is false.
    With a `guide`, its first steps waste little too. That is an `Estimate`, whose peak the pool keeps to by moving
    pages, or the recording, snapshot or profile of an earlier run, whose plan it follows.

    `limit` is the most that the pool may hold, such as `"8GiB"`. Past it, PyTorch raises
    `torch.OutOfMemoryError`, which names the lines that hold the memory.

    `record` names a file for the pool's requests, which is kept up to date as the job runs. If other ranks or cards
    are given the same name, each adds its own `.rankN` or `.npuN`.

    For `"npu"`, call it before the first use of a card.
    """
    kind = str(device)
    if kind not in ("cpu", "npu"):
        raise Error(f'cannot install on `{kind}`; give "cpu", or "npu" for all cards')
    if sys.platform != "linux":
        raise Error("npumem's pool runs under PyTorch only on Linux")
    if isinstance(guide, Estimate) and not learn:
        raise Error("an estimate guides only a pool that learns; leave `learn` out")
    limit_bytes = None if limit is None else _limit_bytes(limit)
    recording = None if record is None else _path(record)
    guiding = guide.needed_bytes if isinstance(guide, Estimate) else None if guide is None else _path(guide)
    with _installing:
        if kind in _installed:
            raise Error(f'npumem is already installed on "{kind}"; restart Python to change its settings')
        shim = _shim.load("cpu", [torch]) if kind == "cpu" else _npu_shim()
        shim.check()
        cards = _cards() if kind == "npu" else []
        pools = Pools(cards)
        notes, sharing = pools.configure(recording, guiding, limit_bytes, learn, _rank())
        if recording is not None and kind == "cpu":
            pools.note_earlier(_host_tensor_bytes())
        shim.install("" if recording else NO_RECORDING, repr(str(guiding))[1:-1], sharing)
        shim.name_owners(id(torch.nn.Module.__call__.__code__))
        atexit.register(shim.name_owners, 0)
        if kind == "cpu":
            _route_storages(shim.allocator())
        _installed[kind] = shim
    if recording is not None:
        _end_recordings_at_exit(pools)
        multiprocessing.util.register_after_fork(install, lambda _: _record_in_child(pools))
    for note in notes:
        warnings.warn(f"npumem: {note}", stacklevel=2)


def stats(device: Device | None = None) -> Stats:
    """The numbers of `"cpu"`, `"npu"` or `"npu:1"`. By default, of the current card or else of the CPU."""
    return Stats(**Pools(_named_cards(device)).stats())


def reset_peaks(device: Device | None = None) -> None:
    """Lowers the peaks in `stats` to what is live and reserved now. On a card, torch_npu's peaks fall too."""
    if cards := _named_cards(device):
        torch.get_device_module("npu").reset_peak_memory_stats(*cards)
    else:
        Pools([]).reset_peaks()


def empty_cache() -> None:
    """Gives the pools' unused memory back to the system and the driver."""
    if "cpu" in _installed:
        Pools([]).trim()
    if "npu" in _installed:
        torch.get_device_module("npu").empty_cache()


def _host_tensor_bytes() -> int:
    """What the tensors that Python can reach take on the CPU."""
    sizes: dict[int, int] = {}
    for tensor in all_alive(torch.Tensor):
        # Some kinds, such as a sparse or a lazy one, have no storage to ask, and a subclass may raise anything.
        with suppress(Exception):
            for part in (tensor, tensor.grad if tensor.is_leaf else None):
                if part is not None and (storage := part.untyped_storage()).device.type == "cpu":
                    sizes[storage.data_ptr()] = storage.nbytes()
    return sum(size for address, size in sizes.items() if address)


def _rank() -> int | None:
    """For a process whose launcher does not put its rank in the environment."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_rank())
    process: Any = multiprocessing.current_process()
    # `torch.multiprocessing.spawn` gives its wrapper the function and then the rank.
    return int(process._args[1]) if _runs("torch.multiprocessing.spawn") else None


def _runs(module: str) -> bool:
    """Whether `multiprocessing` started this process with a function of that module."""
    target = getattr(multiprocessing.current_process(), "_target", None)
    return getattr(target, "__module__", None) == module


def _end_recordings_at_exit(pools: Pools) -> None:
    # Unlike `atexit`, this also runs in a process of `multiprocessing`.
    multiprocessing.util.Finalize(None, pools.end_recordings, exitpriority=0)


def _record_in_child(pools: Pools) -> None:
    pools.describe_child(_rank(), is_helper=_runs("torch.utils.data._utils.worker"))
    _end_recordings_at_exit(pools)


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
    try:
        torch_npu = importlib.import_module("torch_npu")
    except ImportError as error:
        raise Error(f"cannot import torch_npu: {error}; install it, and source CANN's set_env.sh") from error
    return _shim.load("npu", [torch, torch_npu], ["torch_npu"])


def _cards() -> list[int]:
    count = torch.get_device_module("npu").device_count()
    if count == 0:
        raise Error("torch_npu sees no card; check `npu-smi info` and ASCEND_RT_VISIBLE_DEVICES")
    return list(range(count))


def _named_cards(device: Device | None) -> list[int]:
    """The one card that `device` means, or none for the CPU."""
    if device is None:
        device = "npu" if "npu" in _installed else "cpu"
    kind, _, index = str(device).partition(":")
    if kind not in _installed:
        raise Error(f'npumem is not installed on "{kind}"; call npumem.torch.install first')
    if kind == "cpu":
        return []
    _installed[kind].settle()
    if not index:
        return [int(torch.get_device_module("npu").current_device())]
    if not index.isdecimal() or int(index) not in _cards():
        raise Error(f"there is no `{device}`; this process sees {len(_cards())} cards")
    return [int(index)]


def _limit_bytes(limit: float | str) -> int:
    if isinstance(limit, float) and limit.is_integer():
        limit = int(limit)
    size = parse_size(limit) if isinstance(limit, str) else limit
    if not isinstance(size, int) or not SMALLEST_LIMIT <= size <= LARGEST_LIMIT:
        raise Error(f'`{limit}` is no limit; give at least {SMALLEST_LIMIT} bytes, or a size such as "8GiB"')
    return size


def _path(file: File) -> Path:
    # The process may change its folder before it exits.
    return Path(file).expanduser().absolute()
