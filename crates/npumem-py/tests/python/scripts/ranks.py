"""One model under each way of spreading it over ranks, as torchrun would start it."""

import argparse
import os

import torch
from torch import distributed, nn

parser = argparse.ArgumentParser()
parser.add_argument("way")
parser.add_argument("--width", type=int, default=1024)
way, width = vars(parser.parse_args()).values()

distributed.init_process_group("nccl")
torch.cuda.set_device(rank := int(os.environ["LOCAL_RANK"]))
model = nn.Sequential(*(nn.Sequential(nn.Linear(width, width, bias=False), nn.GELU()) for _ in range(16)))
if way == "ddp":
    model = nn.parallel.DistributedDataParallel(model.to(rank), device_ids=[rank])
elif way == "fsdp1":
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.fsdp.wrap import ModuleWrapPolicy

    model = FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy({nn.Linear}), device_id=rank)
elif way == "fsdp2":
    from torch.distributed.fsdp import fully_shard

    for part in [*model, model]:
        fully_shard(part)
if way.startswith("zero"):
    import deepspeed

    zero = {"stage": int(way[4]), "reduce_bucket_size": width**2, "allgather_bucket_size": width**2}
    zero |= {"stage3_prefetch_bucket_size": width**2, "stage3_max_reuse_distance": 0}
    zero["stage3_max_live_parameters"] = 2 * width**2
    if way.endswith("offload"):
        zero["offload_optimizer"] = {"device": "cpu"}
    config = {"train_micro_batch_size_per_gpu": 2, "bf16": {"enabled": True}, "zero_optimization": zero}
    config |= {"optimizer": {"type": "AdamW", "params": {"lr": 1e-4}}, "gradient_clipping": 1.0}
    model = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]
    for _ in range(10_000):
        model.backward(model(torch.randn(2, width, dtype=torch.bfloat16).to(model.device)).sum())
        model.step()
else:
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(10_000):
        model(torch.randn(2, width).cuda()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
distributed.barrier()
distributed.destroy_process_group()
