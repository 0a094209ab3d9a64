"""Trains on real ranks of the CPU, and saves each rank's peak and weights."""

import gc
import itertools
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

sys.path.append(str(Path(__file__).parents[1]))
import architectures
from training import sgd


def peak_of(work):
    """The profiler does not see what gloo's own threads free. So a collective's buffer that it never sees freed is left out."""
    gc.collect()
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        result = work()
    events, waiting = [], [(it, False) for it in profile.profiler.kineto_results.experimental_event_tree()]
    while waiting:
        event, is_collective = waiting.pop()
        is_collective |= event.name.startswith(("c10d::", "FSDP::all_gather ", "FSDP::post_backward_reduce"))
        waiting += ((child, is_collective) for child in event.children)
        if event.tag == torch._C._profiler._EventType.Allocation:
            events.append(
                (event.start_time_ns, event.extra_fields.ptr, event.extra_fields.alloc_size, is_collective)
            )
    changes, next_at = [], {}
    for _, address, size, is_collective in sorted(events, reverse=True):
        is_unseen = size > 0 and is_collective and next_at.get(address, 0) >= 0
        changes.append(0 if is_unseen else size)
        next_at[address] = size
    # An address whose first event is a free belongs to an earlier case.
    earlier = {address for address, size in next_at.items() if size < 0}
    for at, (_, address, *_) in enumerate(sorted(events), 1):
        if address in earlier:
            earlier.remove(address)
            changes[-at] = 0
    return max(itertools.accumulate(reversed(changes))), result


def train(way, budget, refused_rows=0):
    torch.manual_seed(0)
    model, loss = architectures.ALL["llama"]()
    if way == "fsdp2":
        mesh = distributed.device_mesh.init_device_mesh("cpu", (distributed.get_world_size(),))
        for part in [*model.model.layers, model]:
            fully_shard(part, mesh=mesh)
    if budget:
        import npumem.torch

        npumem.torch.make_fit(model, budget)
    # It broadcasts the weights from a buffer, which gloo's thread may be the one to free.
    with torch.profiler.record_function("c10d::replicate"):
        replicate = partial(DistributedDataParallel, gradient_as_bucket_view=way == "ddp with views")
        whole = replicate(model) if way.startswith("ddp") else model
    optimizer = sgd(model.parameters())
    torch.manual_seed(distributed.get_rank())
    for step in range(3):
        if refused_rows and step < 2:
            with torch.random.fork_rng(), pytest.raises(torch.OutOfMemoryError, match="A budget of"):
                loss(whole, rows=int(refused_rows)).backward()
        optimizer.zero_grad()
        with whole.no_sync() if way == "ddp without sync" else nullcontext():
            loss(whole).backward()
        loss(whole).backward()
        for parameter in model.parameters() if way == "by hand" else ():
            distributed.all_reduce(parameter.grad)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
    return [(it.to_local() if way == "fsdp2" else it).detach() for it in model.parameters()]


distributed.init_process_group("gloo")
output, *cases = sys.argv[1:]
results = {case: peak_of(lambda: train(*case.split(":"))) for case in cases}  # noqa: B023
torch.save(results, f"{output}.{distributed.get_rank()}")
distributed.destroy_process_group()
