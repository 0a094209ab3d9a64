"""Steps the user's own optimiser a few parameters at a time, so that gradients and state can wait on the host."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer

from .. import _alive, _private
from .._operands import bytes_of, tensors_in
from .host import is_on_host
from .hosted import Hosted
from .link import Link, Stored, bytes_in
from .operators import is_plain
from .survey import SMALL_SCRATCH_BYTES, Survey
from .watcher import Watcher

# Their optimisers treat each parameter by itself. Others may share a norm or a counter.
SEPARABLE = ("torch.optim", "transformers.optimization", "bitsandbytes.optim")
SAMPLE = (128, 128)
# Of another optimiser, for each byte of parameters.
ASSUMED_STATE, ASSUMED_SCRATCH = 2, 2


@dataclass(frozen=True)
class Appetite:
    """For each byte of a parameter."""

    state: float
    scratch: float


def all_alive() -> list[Optimizer]:
    alive = _alive.all_alive(Optimizer)
    return [it for it in alive if "param_groups" in vars(it) and "optimizer" not in vars(it)]


def parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [it for group in optimizer.param_groups for it in group["params"]]


def is_separable(optimizer: Optimizer) -> bool:
    owner = next(kind for kind in type(optimizer).__mro__ if "step" in vars(kind))
    return owner.__module__.startswith(SEPARABLE) and not isinstance(optimizer, torch.optim.LBFGS)


def _step(optimizer: Optimizer) -> None:
    """With none of its hooks."""
    inspect.unwrap(type(optimizer).step, stop=lambda it: not hasattr(it, "hooked"))(optimizer)


def appetite(optimizer: Optimizer, like: torch.Tensor) -> Appetite:
    """Found by two steps of a copy of it, on one small parameter."""
    if not is_separable(optimizer) or isinstance(optimizer, torch.optim.SparseAdam):
        return Appetite(ASSUMED_STATE, ASSUMED_SCRATCH)
    found = []
    for group in optimizer.param_groups:
        sample = torch.nn.Parameter(torch.ones(SAMPLE, dtype=like.dtype, device=like.device))
        sample.grad = torch.ones_like(sample)
        twin = copy.copy(optimizer)
        vars(twin).update(
            vars(optimizer), state=defaultdict(dict), param_groups=[{**group, "params": [sample]}]
        )
        _step(twin)
        survey = Survey(sample.device, set(), [sample, sample.grad, *tensors_in(twin.state[sample])], {})
        with Watcher(survey.run):
            _step(twin)
        state = bytes_of([it for it in tensors_in(twin.state[sample]) if it.dim()])
        found.append(
            (state / sample.nbytes, max(0, survey.peak_bytes() - SMALL_SCRATCH_BYTES) / sample.nbytes)
        )
    return Appetite(*map(max, zip(*found)))


def scratch_at_once(optimizer: Optimizer, appetite: Appetite, parameters: list[torch.nn.Parameter]) -> float:
    """What its own step takes. One parameter's temporaries last into the next one's turn."""
    sizes = [_private.local_part(it).nbytes for it in parameters]
    is_one_by_one = parameters[0].is_cpu and not any(it.get("foreach") for it in optimizer.param_groups)
    return appetite.scratch * (2 * max(sizes) if is_one_by_one else sum(sizes))


def state_bytes(optimizer: Optimizer, parameter: torch.Tensor) -> int:
    return sum(it.nbytes for it in optimizer.state.get(parameter, {}).values() if is_movable(parameter, it))


def is_movable(parameter: torch.Tensor, value: Any) -> bool:
    return is_plain(parameter) and isinstance(value, torch.Tensor) and is_plain(value) and value.dim() > 0


def state_to_host(
    optimizer: Optimizer, parameter: torch.Tensor, link: Link, into: dict[str, torch.Tensor]
) -> None:
    """There it is a plain tensor, which `state_dict` can give as it is once the link has settled."""
    state = optimizer.state.get(parameter, {})
    for name, value in state.items():
        if is_movable(parameter, value) and not is_on_host(value) and value.device == link.device:
            if name in into and _layout(into[name]) == _layout(value):
                link.store_into(Stored(bytes_in(into[name].untyped_storage())), value.untyped_storage())
                state[name] = into[name]
            else:
                state[name] = Hosted.of(value, link).on_host()


def _layout(tensor: torch.Tensor) -> Any:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.untyped_storage().nbytes()


def state_to_device(optimizer: Optimizer, parameter: torch.Tensor) -> dict[str, torch.Tensor]:
    """Gives the copies that it leaves."""
    state = optimizer.state.get(parameter, {})
    away = {name: it for name, it in state.items() if is_movable(parameter, it) and is_on_host(it)}
    state.update({name: it.to(parameter.device, copy=True, non_blocking=True) for name, it in away.items()})
    return away


def _in_batches(parameters: list[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    """None is larger than the largest parameter."""
    sizes = [bytes_of(_private.local_part(it)) for it in parameters]
    most, first, total = max(sizes, default=0), 0, 0
    for place, size in enumerate(sizes):
        if total + size > most:
            yield parameters[first:place]
            first, total = place, 0
        total += size
    yield parameters[first:]


def step_each(optimizer: Optimizer, ours: set[int], host: Link | None) -> Callable[[], None]:
    """Steps our parameters, and hides their gradients from the script's own call. Gives the function that puts them back.

    The groups stay as they are, since an optimiser may know a parameter by its place.
    """
    gradients = {it: it.grad for it in parameters_of(optimizer) if it.grad is not None}

    def show(is_shown: Callable[[torch.Tensor], bool]) -> None:
        for parameter, gradient in gradients.items():
            parameter.grad = gradient if is_shown(parameter) else None

    show(lambda _: False)
    try:
        for batch in _in_batches([it for it in gradients if id(it) in ours]):
            _step_some(optimizer, {it: gradients[it] for it in batch}, host)
    except BaseException:
        show(lambda _: True)
        raise
    finally:
        if host:
            host.settle()
    show(lambda it: id(it) not in ours)
    return lambda: show(lambda _: True)


def _step_some(optimizer: Optimizer, gradients: dict[torch.Tensor, Any], host: Link | None) -> None:
    away = {}
    for parameter, gradient in gradients.items():
        parameter.grad = gradient.on_device() if isinstance(gradient, Hosted) else gradient
        away[parameter] = state_to_device(optimizer, parameter)
    _step(optimizer)
    for parameter in gradients:
        parameter.grad = None
        if host:
            state_to_host(optimizer, parameter, host, away[parameter])
