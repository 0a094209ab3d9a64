"""A step as files that the commands read."""

import json
import os
import pickle
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from .step import Block, Frame, Step

# npumem knows its own snapshots by a frame with this file name, and takes no reserved memory from them.
OUR_FILE = "buffer"
BLOCK_BYTES = 512


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=Path(path).absolute().parent) as folder:
        draft = Path(folder) / "draft"
        draft.write_bytes(content)
        draft.replace(path)


def snapshot(step: Step) -> bytes:
    """In PyTorch's form. What is live when the step begins is allocated first."""

    @cache
    def frame(source: Frame) -> dict[str, Any]:
        return dict(zip(("filename", "line", "name"), source))

    @cache
    def frames(label: str, stack: tuple[Frame, ...]) -> list[dict[str, Any]]:
        return [frame(source) for source in (*stack, (OUR_FILE, 0, label))]

    events = []
    blocks = []
    address = BLOCK_BYTES
    for block in step.blocks:
        is_made_in_step = block.born > step.start
        stack = frames(block.category, block.stack if is_made_in_step else ())
        entry = {"addr": address, "size": block.bytes, "stream": 0, "frames": stack}
        events.append((block.born, 1, {"action": "alloc", **entry}))
        if block.freed is not None:
            events += [
                (block.freed, 0, {"action": action, **entry})
                for action in ("free_requested", "free_completed")
            ]
        size = -(-block.bytes // BLOCK_BYTES) * BLOCK_BYTES
        state = "active_allocated" if block.freed is None else "inactive"
        blocks.append(
            {"address": address, "size": size, "requested_size": block.bytes, "state": state, "frames": stack}
        )
        address += size
    segment = {
        "device": 0,
        "address": BLOCK_BYTES,
        "total_size": address - BLOCK_BYTES,
        "stream": 0,
        "segment_type": "large",
        "blocks": blocks,
    }
    trace = [entry for *_, entry in sorted(events, key=lambda event: event[:2])]
    return pickle.dumps({"segments": [segment], "device_traces": [trace]}, protocol=4)


def graph(step: Step) -> bytes:
    """Graph JSON with a tensor for each value of each block, so views need no kernels."""
    tensors: list[dict[str, Any]] = []
    newest: dict[Block, dict[str, Any]] = {}

    def add(block: Block, **keys: str) -> str:
        newest[block] = {"name": f"{block.category}.{len(tensors)}", "bytes": block.bytes, **keys}
        tensors.append(newest[block])
        return str(newest[block]["name"])

    is_weight: Callable[[Block], bool] = lambda block: block.born <= step.start and block.freed is None
    read = {block for kernel in step.kernels for block in kernel.reads}
    for block in step.blocks:
        if block.born <= step.start and (is_weight(block) or block in read):
            add(block, role="weight" if is_weight(block) else "input")
    kernels = []
    for number, kernel in enumerate(step.kernels):
        inputs = [newest[block]["name"] for block in kernel.reads]
        updates = [newest[block]["name"] for block in kernel.modifies if block.born <= step.start]
        rewritten = [
            add(block, overwrites=newest[block]["name"])
            for block in kernel.modifies
            if block.born > step.start
        ]
        kernels.append(
            {
                "name": f"{kernel.op}.{number}",
                "op": kernel.op,
                "module": kernel.module,
                "inputs": inputs,
                "outputs": rewritten + [add(block) for block in kernel.makes],
                "updates": updates,
                "workspaces": [kernel.scratch_bytes] if kernel.scratch_bytes else [],
                "seconds": kernel.seconds,
                "random": kernel.runs_once,
            }
        )
    for block, tensor in newest.items():
        if block.born > step.start and block.freed is None:
            tensor["role"] = "output"
    return json.dumps({"version": 1, "tensors": tensors, "kernels": kernels}).encode()
