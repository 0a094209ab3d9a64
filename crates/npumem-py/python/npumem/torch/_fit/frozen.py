"""Frozen weights, which wait on the host if they leave no room for a step."""

from contextlib import suppress
from typing import Any

import torch
from torch import nn

from .._operands import bytes_of
from .hosted import Hosted
from .link import Link
from .operators import is_plain

# Only PyTorch's own kernels read the weights of these.
PARKABLE = (nn.Linear, nn.Embedding)


def _as_plain_weights(_module: nn.Module, state: dict[str, Any], prefix: str, _metadata: Any) -> None:
    if isinstance(weight := state.get(prefix + "weight"), Hosted):
        state[prefix + "weight"] = weight.on_host()


def _has_own_bytes(weight: Any) -> bool:
    """Or its leaving would free nothing."""
    return (
        type(weight) is nn.Parameter
        and is_plain(weight)
        and weight.untyped_storage().nbytes() == weight.nbytes
    )


def _replace(weight: torch.Tensor, new: torch.Tensor) -> bool:
    # A graph that is still alive may hold it.
    with suppress(RuntimeError):
        torch.utils.swap_tensors(weight, nn.Parameter(new, weight.requires_grad))
        return True
    return False


class Frozen:
    def __init__(self, model: nn.Module, link: Link, trained: set[int]) -> None:
        self._link = link
        self._layers: list[Any] = [
            it
            for it in model.modules()
            if type(it) in PARKABLE
            and (isinstance(it.weight, Hosted) or _has_own_bytes(it.weight))
            and not (it.weight.requires_grad or id(it.weight) in trained)
        ]
        # The smallest first, as each must come back whole.
        self._weights = sorted({id(it.weight): it.weight for it in self._layers}.values(), key=bytes_of)
        self.total_bytes = sum(map(bytes_of, self._weights))
        self.largest_bytes = max(map(bytes_of, self._weights), default=0)
        # Those that were parked for a survey that has not ended, each with its old self if that is mapped from a file.
        self._latest: list[tuple[Any, torch.Tensor | None]] = []
        self._count()

    def _count(self) -> None:
        sizes = [bytes_of(it) for it in self._weights if isinstance(it, Hosted)]
        self.parked_bytes, self.host_bytes = sum(sizes), sum(map(self._link.host.footprint, sizes))

    @torch.inference_mode(False)
    def park(self, wanted_bytes: int) -> None:
        for weight in self._weights:
            if (
                wanted_bytes <= 0
                or isinstance(weight, Hosted)
                or not self._link.host.has_room(bytes_of(weight))
            ):
                continue
            mapped = weight.detach() if weight.is_cpu and not weight.untyped_storage().resizable() else None
            if _replace(weight, Hosted.of(weight, self._link, id(weight))):
                self._latest.append((weight, mapped))
                wanted_bytes -= bytes_of(weight)
        for layer in self._layers:
            if isinstance(layer.weight, Hosted) and not vars(layer).get("is_parked"):
                vars(layer)["is_parked"] = layer.register_state_dict_post_hook(_as_plain_weights).id + 1
        self._count()

    @property
    def latest_bytes(self) -> int:
        return sum(bytes_of(it) for it, _ in self._latest)

    @torch.inference_mode(False)
    def bring_back(self, room: int) -> set[int]:
        """Only of the latest, as an earlier step needed the others gone. Gives their ids."""
        returned = set()
        while self._latest:
            weight, mapped = self._latest.pop()
            # The file's other weights keep all of it mapped, so a copy would come on top.
            if bytes_of(weight) <= room and _replace(
                weight, weight.on_device() if mapped is None else mapped
            ):
                room -= bytes_of(weight)
                returned.add(id(weight))
        self._count()
        return returned
