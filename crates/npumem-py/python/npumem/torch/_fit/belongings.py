"""A model's weights, gradients and optimiser state, and where each of them waits."""

import weakref
from bisect import bisect_left
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import distributed, nn
from torch.optim import Optimizer

from .. import _private
from .._alive import all_alive
from .._operands import bytes_of, tensors_in
from . import optimizers
from .frozen import Frozen
from .hollow import Hollow
from .host import is_on_host
from .hosted import Hosted
from .link import Link
from .operators import is_plain
from .results import Results


def storages_of(tensors: Any, device: torch.device) -> dict[int, int]:
    """The size of each that is on the device."""
    parts = (_private.local_part(it) for it in tensors_in(tensors))
    here = (
        it.untyped_storage()
        for it in parts
        if _has_storage(it) and it.device == device and not is_on_host(it)
    )
    return {_private.storage_key(it): it.nbytes() for it in here}


def _has_storage(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not _private.is_wrapper(type(tensor))


def _is_in_bucket(gradient: torch.Tensor | None) -> bool:
    """DDP may keep it in a larger buffer, which outlasts it."""
    return (
        gradient is not None and is_plain(gradient) and gradient.untyped_storage().nbytes() > gradient.nbytes
    )


def _move_gradient(parameter: torch.Tensor, moved: torch.Tensor) -> bool:
    """It stays the same object, which the script may hold. That fails if it has views."""
    gradient, parameter.grad = parameter.grad, None
    try:
        torch.utils.swap_tensors(gradient, moved)
    except RuntimeError:
        return False
    finally:
        parameter.grad = gradient
    return True


def _weakly(method: Callable[[torch.Tensor], None]) -> Callable[[torch.Tensor], None]:
    reference = weakref.WeakMethod(method)
    return lambda it: alive(it) if (alive := reference()) else None


def _usual(sizes: list[int]) -> int:
    """Half of all the bytes are in tensors that are no larger."""
    sizes = sorted(sizes)
    return sizes[bisect_left(list(accumulate(sizes)), sum(sizes) / 2)]


class Belongings:
    def __init__(
        self,
        model: nn.Module,
        link: Link,
        on_gradient: Callable[[torch.Tensor], None],
        old: "Belongings | None",
    ) -> None:
        """What the `old` ones trained stays trained, with its state and its gradient. A GAN freezes only for a while."""
        self.link = link
        self.results: Results = old.results if old and old.link is link else Results(link.device)
        trained: set[int] = old.trained if old else set()
        self.parameters = _private.resting_parameters(model)
        self.ids = {id(it) for it in self.parameters}
        self.trainable = [it for it in self.parameters if it.requires_grad or id(it) in trained]
        self.trained: set[int] = set(map(id, self.trainable))
        self.frozen = Frozen(model, link, self.trained)
        self.movable = [it for it in self.trainable if is_plain(it) and it.device == link.device]
        self.optimizers: weakref.WeakKeyDictionary[Optimizer, optimizers.Appetite] = (
            weakref.WeakKeyDictionary()
        )
        # Where things are now, as a plan's `on_host` says it. None if some are here and some there.
        self.on_host: str | None = None
        # What has had to wait on the host stays there.
        self.least_on_host: str = old.least_on_host if old else "nothing"
        self._model, self._on_gradient = model, on_gradient
        self._hooks: dict[int, list[Any]] = {}
        # Of the gradient that is being accumulated, before the script's own hooks have seen it.
        self._autograds_aliases: dict[int, int] = {}
        self._is_surveyed = False
        # Those of the gradients that the script also reaches through other tensors.
        self._shared: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self._stepped: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        self._figures: dict[str, Any] | None = None

    def all_tensors(self) -> list[Any]:
        states = [list(it.state.values()) for it in self.optimizers]
        return [self.parameters, list(self._model.buffers()), [it.grad for it in self.trainable], states]

    def stepped_by(self, optimizer: Optimizer) -> list[torch.Tensor]:
        return [it for it in optimizers.parameters_of(optimizer) if id(it) in self.trained]

    def has_thawed(self) -> bool:
        parameters = _private.resting_parameters(self._model)
        return any(it.requires_grad and id(it) not in self.trained for it in parameters)

    def adopt(self, optimizer: Optimizer) -> bool:
        """Whether it is new, and steps any of these parameters."""
        ours = self.stepped_by(optimizer)
        if optimizer in self.optimizers or not ours:
            return False
        self.optimizers[optimizer] = optimizers.appetite(optimizer, _private.local_part(ours[0]))
        self._figures, self.on_host = None, None
        return True

    def note_step(self, optimizer: Optimizer) -> None:
        if optimizer not in self._stepped:
            self._stepped.add(optimizer)
            self._figures = None

    def figures(self) -> dict[str, Any]:
        """By the keys of `mem_analysis::make_fit::Job`."""
        if self._figures is None:
            state = largest_state = scratch = fixed = 0.0
            for optimizer, appetite in self.optimizers.items():
                ours = self.stepped_by(optimizer)
                sizes = [bytes_of(_private.local_part(it)) for it in ours]
                movable = [it for it in ours if is_plain(it) and optimizers.is_separable(optimizer)]
                # Some parameters may have settings of their own.
                states = [
                    max(appetite.state * bytes_of(it), optimizers.state_bytes(optimizer, it))
                    for it in movable
                ]
                state += sum(states)
                fixed += appetite.state * (sum(sizes) - bytes_of(movable))
                largest_state = max([largest_state, *states])
                scratch = max(
                    scratch, appetite.scratch * (max if optimizers.is_separable(optimizer) else sum)(sizes)
                )
            sizes = [bytes_of(it) for it in self.movable]
            self._figures = {
                "gradients": sum(sizes),
                "largest_gradient": max(sizes, default=0),
                "usual_weight": _usual([bytes_of(it) for it in self.parameters]),
                "pinned_growth": sum(map(self.link.host.footprint, sizes)) / max(sum(sizes), 1),
                "state": int(state),
                "largest_state": int(largest_state),
                "fixed_state": int(fixed),
                "optimizer_scratch": int(scratch),
                "moves_only_saved": not all(map(optimizers.is_separable, self.optimizers)),
            }
        return self._figures

    def known_storages(self) -> dict[int, int]:
        return {**self.results.sizes, **storages_of(self.all_tensors(), self.link.device)}

    def unseen_bucket_bytes(self) -> int:
        """DDP's buckets hold a copy of each gradient. Python cannot reach them, and only a card counts them."""
        if self.link.device.type != "cpu" or not (
            distributed.is_available() and distributed.is_initialized()
        ):
            return 0
        replicas = (
            it.module for it in all_alive(nn.parallel.DistributedDataParallel) if hasattr(it, "reducer")
        )
        replicated = {id(it) for model in replicas for it in model.parameters()}
        return bytes_of([it for it in self.movable if id(it) in replicated and not _is_in_bucket(it.grad)])

    def device_bytes(self) -> int:
        """All that is known to be on the device now."""
        device = self.link.device
        if device.type == "cpu":
            return sum(self.known_storages().values()) + self.unseen_bucket_bytes()
        return int(getattr(torch, device.type).memory_allocated(device))

    def resident_bytes(self) -> int:
        """All on the device but the gradients and the state, which the figures count."""
        gradients = [it.grad for it in self.movable if not self._must_stay(it.grad)]
        counted = storages_of([gradients, self.all_tensors()[-1]], self.link.device)
        return self.device_bytes() - sum(counted.values())

    def has_gradients(self) -> bool:
        return any(it.grad is not None for it in self.trainable)

    @torch.inference_mode(False)
    def place(self, on_host: str, is_surveyed: bool = False) -> None:
        self._is_surveyed = is_surveyed
        if on_host == "gradients":
            self.hook()
        else:
            self.unhook()
        if on_host == self.on_host:
            return
        self.on_host = on_host
        for optimizer in self.optimizers:
            for parameter in self.movable:
                if on_host == "nothing" or not optimizers.is_separable(optimizer):
                    optimizers.state_to_device(optimizer, parameter)
                else:
                    optimizers.state_to_host(optimizer, parameter, self.link, {})
        for parameter in self.movable:
            self._note_aliases(parameter.grad, 0)
            self._place_gradient(parameter)
        self.link.settle()

    def hook(self) -> None:
        """Only a parameter that is not frozen now takes one."""
        # The collector does not see through a parameter's hooks, so they must not hold the model.
        first, last = _weakly(self._count_aliases), _weakly(self._accumulated)
        for parameter in self.trainable if len(self._hooks) < len(self.trainable) else ():
            if parameter.requires_grad and id(parameter) not in self._hooks:
                self._hooks[id(parameter)] = [
                    *_private.hook_before_others(parameter, first),
                    parameter.register_post_accumulate_grad_hook(last),
                ]

    def unhook(self) -> None:
        while self._hooks:
            for handle in self._hooks.popitem()[1]:
                handle.remove()

    def _count_aliases(self, parameter: torch.Tensor) -> None:
        if parameter.grad is not None and is_plain(parameter.grad):
            self._autograds_aliases[id(parameter)] = _private.alias_count(parameter.grad)

    def _note_aliases(self, gradient: torch.Tensor | None, harmless: int) -> None:
        if gradient is not None and is_plain(gradient) and _private.alias_count(gradient) > harmless:
            self._shared.add(gradient.untyped_storage())

    def _accumulated(self, parameter: torch.Tensor) -> None:
        self._on_gradient(parameter)
        if id(parameter) in self._autograds_aliases:
            self._note_aliases(parameter.grad, self._autograds_aliases.pop(id(parameter)))
        if is_plain(parameter):
            self._place_gradient(parameter)

    def _must_stay(self, gradient: torch.Tensor | None) -> bool:
        if gradient is None or not is_plain(gradient):
            return False
        return _is_in_bucket(gradient) or gradient.untyped_storage() in self._shared

    def _place_gradient(self, parameter: torch.Tensor) -> None:
        gradient = parameter.grad
        if self.on_host != "gradients" and isinstance(gradient, Hosted) and not gradient.stored.views:
            _move_gradient(parameter, gradient.on_device())
        elif (
            self.on_host == "gradients"
            and gradient is not None
            and is_plain(gradient)
            and not gradient.requires_grad
            and gradient.device == self.link.device
            and not self._must_stay(gradient)
        ):
            hosted = Hosted.in_place_of(gradient, self.link, id(parameter), self._is_surveyed)
            if isinstance(gradient, Hollow):
                parameter.grad = hosted
            elif not _move_gradient(parameter, hosted):
                self._shared.add(gradient.untyped_storage())
