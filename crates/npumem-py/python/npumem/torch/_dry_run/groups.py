"""Process groups that send nothing."""

import copyreg
import inspect
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import wrapt
from torch import distributed

from .. import _private
from .driver import Driver
from .patching import replace_everywhere

RENDEZVOUS = {"MASTER_ADDR": "localhost", "MASTER_PORT": "29500", "TORCHELASTIC_RUN_ID": "none"}


def start_fake(rank: int, ranks: int, start: Callable[..., None] | None = None) -> None:
    (start or distributed.init_process_group)("fake", rank=rank, world_size=ranks, store=_private.FakeStore())


def copier() -> Callable[[], None]:
    """What gives a fresh process this one's groups, under their names."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return _private.load_compiler
    copyreg.pickle(distributed.ProcessGroup, lambda group: (_named, (group.group_name,)))
    members = {
        name: distributed.get_process_group_ranks(group) for group, name in _private.process_groups().items()
    }
    return partial(_copy, distributed.get_rank(), distributed.get_world_size(), members)


def _named(name: str) -> Any:
    return _private.group_named(name)


def _copy(rank: int, ranks: int, members: dict[str, list[int]]) -> None:
    _private.load_compiler()
    start_fake(rank, ranks)
    groups = [distributed.group.WORLD, *map(distributed.new_group, list(members.values())[1:])]
    for name, group in zip(members, groups):
        _private.name_group(name, group)


def pretend(driver: Driver, ranks: int | None) -> None:
    """This process is the first of `ranks` that torchrun started. A script that starts its own runs only the first."""
    backends = {"npu": "hccl", "cuda": "nccl", "cpu": "gloo"}
    if ranks:
        driver.card_count = ranks
        os.environ.update(dict.fromkeys(("RANK", "LOCAL_RANK", "GROUP_RANK"), "0"), **RENDEZVOUS)
        os.environ.update(dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks)))

    def initialise(real: Any, _instance: Any, args: Any, kwargs: Any) -> None:
        named = inspect.signature(real).bind(*args, **kwargs).arguments
        world = named.get("world_size", -1)
        start_fake(0, world if world > 0 else int(os.environ.get("WORLD_SIZE", "1")), real)

    def new_group(real: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        return real(args[0] if args else kwargs.get("ranks"))

    def spawn(_real: Any, _instance: Any, args: Any, kwargs: Any) -> None:
        named = dict(zip(("fn", "args"), args), **kwargs)
        named["fn"](0, *named.get("args", ()))

    c10d = distributed.distributed_c10d
    replace_everywhere(c10d, "init_process_group", initialise)
    replace_everywhere(c10d, "new_group", new_group)
    for name in ("barrier", "monitored_barrier"):
        replace_everywhere(c10d, name, lambda *_: None)
    for name in ("spawn", "start_processes"):
        setattr(
            torch.multiprocessing, name, wrapt.FunctionWrapper(getattr(torch.multiprocessing, name), spawn)
        )
    distributed.get_backend = lambda *_, **__: backends[driver.current.type]
    distributed.is_nccl_available = distributed.is_hccl_available = lambda: True  # type: ignore[attr-defined]
