"""Real tensors that were made before the dry run. It may read them, and must leave them as they were."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..._native import Error
from .. import _private


def is_real(tensor: torch.Tensor) -> bool:
    return not isinstance(tensor, _private.FakeTensor)


def refuse_weight(tensor: torch.Tensor) -> None:
    """A dry run would leave it with a gradient, optimiser state or a cast that has no data."""
    if tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
        raise Error(
            f"the step uses a real weight of shape {list(tensor.shape)}, which a dry run would damage; "
            "build the model and its optimiser inside make_step, and load no weights: "
            "with Hugging Face, use `from_config` in place of `from_pretrained`"
        )


def run_without_writing(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """PyTorch's fake mode really runs `add_` and `mul_` if it is given only real tensors."""
    originals = {}

    def stand_in(tensor: torch.Tensor) -> Any:
        fake = _private.active_fake_mode().from_tensor(tensor) if is_real(tensor) else tensor
        originals[id(fake)] = tensor
        return fake

    fake_args, fake_kwargs = _private.tree_map_only(torch.Tensor, stand_in, (args, kwargs))
    result = op(*fake_args, **fake_kwargs)
    return _private.tree_map_only(torch.Tensor, lambda tensor: originals.get(id(tensor), tensor), result)
