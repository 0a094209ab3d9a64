"""Runs a script as it is, under `make_fit` or on our pool."""

import os
import runpy
import sys
from contextlib import suppress
from importlib.util import find_spec

from ._commands import diagnose
from ._estimate import Estimate
from ._estimate.jobs import NO_TORCH, estimate
from ._native import Error


def launch(command: list[str], budget: int | None, host: int | None, pool: bool) -> None:
    if not find_spec("torch"):
        raise Error(NO_TORCH)
    import torch

    from .torch import install
    from .torch._fit import budgets
    from .torch._fit.everything import Everything

    for size, name in ((budget, "budget"), (host, "host")):
        budgets.size(size or 0, name)
    kind = next(
        (it for it in ("npu", "cuda") if hasattr(torch, it) and getattr(torch, it).device_count()), "cpu"
    )
    if pool:
        if kind == "cuda":
            raise Error(
                "our pool runs on Ascend cards and on the CPU, and this machine has NVIDIA's; leave out --pool"
            )
        install(kind, guide=_guide(command, kind, budget))
    if budget or not pool:
        Everything(budget, host).start()
    sys.argv = list(command)
    sys.path.insert(0, os.path.dirname(os.path.realpath(command[0])))
    try:
        runpy.run_path(command[0], run_name="__main__")
    except RuntimeError as error:
        _explain(error, kind)
        raise


def _guide(command: list[str], kind: str, budget: int | None) -> Estimate | None:
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    print(
        "npumem: a dry run comes first, to guide the pool. Values that it prints are made up.",
        file=sys.stderr,
    )
    try:
        return estimate(*command, device=kind, budget=budget, ranks=ranks if ranks > 1 else None)
    except Error as error:
        print(f"npumem: the pool will learn from the job's own steps, as {error}", file=sys.stderr)
        return None


def _explain(error: RuntimeError, kind: str) -> None:
    """Says why, if the job ran out of memory."""
    import torch

    with suppress(Error):
        print(f"npumem: {diagnose(error)}\n", file=sys.stderr)
        # It names the lines that hold the memory if the script records its history.
        if kind != "cpu":
            print(f"{diagnose(getattr(torch, kind).memory._snapshot())}\n", file=sys.stderr)
