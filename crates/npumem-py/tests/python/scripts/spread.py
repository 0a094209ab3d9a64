"""Trains on real ranks of the CPU, and saves each rank's peak and weights."""

import sys
from pathlib import Path

import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard

sys.path.append(str(Path(__file__).parents[1]))
import architectures
from training import peak_of, sgd


def train(way, budget):
    torch.manual_seed(0)
    model, loss = architectures.ALL["llama"]()
    if way == "fsdp2":
        mesh = distributed.device_mesh.init_device_mesh("cpu", (distributed.get_world_size(),))
        for part in [*model.model.layers, model]:
            fully_shard(part, mesh=mesh)
    if budget:
        import npumem.torch

        npumem.torch.make_fit(model, budget)
    whole = torch.nn.parallel.DistributedDataParallel(model) if way == "ddp" else model
    optimizer = sgd(model.parameters())
    torch.manual_seed(distributed.get_rank())
    for _ in range(3):
        optimizer.zero_grad()
        for _ in range(2):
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
