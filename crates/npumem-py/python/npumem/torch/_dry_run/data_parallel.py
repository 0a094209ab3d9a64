"""DistributedDataParallel's reducer needs real tensors. This stands in for it, and holds its buckets."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from ..._native import Error
from .. import _private
from .._operands import bytes_of
from .ledger import Ledger
from .owners import Owners

BUCKETS = "(DistributedDataParallel's buckets)"
DEFAULT_BUCKET_MIB = 25
NOTE = "DistributedDataParallel holds the gradients' size in buckets. What a communication hook allocates is not counted."


def stand_in(ledger: Ledger, owners: Owners) -> None:
    def initialise(
        self: Any,
        module: torch.nn.Module,
        device_ids: Any = None,
        *_: Any,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        gradient_as_bucket_view: bool = False,
        mixed_precision: Any = None,
        **__: Any,
    ) -> None:
        if mixed_precision is not None:
            raise Error("DistributedDataParallel's `mixed_precision` cannot be estimated; use torch.autocast")
        torch.nn.Module.__init__(self)
        self.module = module
        self.device = next(module.parameters()).device
        self.device_ids = device_ids
        self.process_group = process_group or torch.distributed.group.WORLD
        self.require_backward_grad_sync = True
        self.is_reducing = True
        self.buckets = []
        ledger.assume(NOTE)
        ledger.recipe["replicas"] = self.process_group.size()
        torch.distributed.broadcast(torch.empty(0, device=self.device), group=self.process_group, group_src=0)
        for weights in _groups(module, (bucket_cap_mb or DEFAULT_BUCKET_MIB) * (1 << 20)):
            sizes = [weight.numel() for weight in weights]
            bucket = weights[0].new_empty(sum(sizes))
            owners.mark(bucket, "gradients", BUCKETS)
            self.buckets.append(bucket)
            if gradient_as_bucket_view:
                for weight, place in zip(weights, torch.split(bucket, sizes)):
                    weight.register_post_accumulate_grad_hook(_move_gradient_to(place.view_as(weight), self))

    def before_forward(self: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        # The forward pass decides, wherever `no_sync` ends.
        self.is_reducing = self.require_backward_grad_sync
        return args, kwargs

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        before_forward(self)
        return self.module(*args, **kwargs)

    methods: dict[str, Any] = {
        "__init__": initialise,
        "forward": forward,
        _private.BEFORE_REPLICA: before_forward,
        _private.AFTER_REPLICA: lambda _, output: output,
        "join": lambda *_, **__: nullcontext(),
        "register_comm_hook": lambda *_, **__: None,
    }
    for name, method in methods.items():
        setattr(DistributedDataParallel, name, method)


def _groups(module: torch.nn.Module, bucket_bytes: float) -> Iterator[list[torch.Tensor]]:
    filling: dict[torch.dtype, list[torch.Tensor]] = {}
    for weight in reversed([weight for weight in module.parameters() if weight.requires_grad]):
        filling.setdefault(weight.dtype, []).append(weight)
        if bytes_of(filling[weight.dtype]) >= bucket_bytes:
            yield filling.pop(weight.dtype)
    yield from filling.values()


def _move_gradient_to(place: torch.Tensor, replica: Any) -> Callable[[Any], None]:
    def move(weight: Any) -> None:
        if replica.is_reducing:
            weight.grad = place.copy_(weight.grad)

    return move
