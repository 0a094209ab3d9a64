"""What a call needs, if its survey must stop before it can tell. A dry run of the same call does."""

import io
import pickle
from dataclasses import dataclass
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any

import cloudpickle
import torch
from torch import nn
from torch.optim import Optimizer

from ..._apart.interpreter import Interpreter
from . import budgets
from .hosted import Hosted
from .logits import Logits, is_lazy
from .shapes import tensors_among
from .watcher import quiet

# A dry run's figure is a model's.
SPARE = 1.05
# `make_fit` gives its `forward` this attribute, which is the one that it replaced.
PLAIN_FORWARD = "npumem_plain_forward"


@dataclass
class Call:
    model: nn.Module
    # The model, or one of its parts.
    module: nn.Module
    arguments: tuple[Any, Any]
    optimizers: list[Optimizer]
    # That of autocast, if it is on.
    precision: torch.dtype | None
    host: int | None
    # Or else it is an evaluation.
    is_step: bool


def _same(value: Any) -> Any:
    return value


def _unbound(method: Any) -> Any:
    return lambda _, *args, **kwargs: method(*args, **kwargs)


class _WithoutBytes(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: object) -> Any:
        if not isinstance(value, torch.Tensor):
            return None
        if type(value) not in (torch.Tensor, nn.Parameter, Hosted):
            raise pickle.PicklingError(type(value))
        kind = isinstance(value, nn.Parameter), value.requires_grad
        return id(value), tuple(value.shape), value.dtype, value.device.type, *kind

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, MethodType | FunctionType) and (plain := getattr(value, PLAIN_FORWARD, None)):
            return _same if isinstance(value, MethodType) else _unbound, (plain,)
        # accelerate wraps a mixed-precision model's `forward` in this, which refuses to be pickled.
        if type(value).__name__ == "ConvertOutputsToFp32":
            return type(value), (vars(value)["model_forward"],)
        if isinstance(value, nn.Linear) and is_lazy(value):
            return (
                object.__new__,
                (type(value),),
                {key: it for key, it in vars(value).items() if key != "forward"},
            )
        return super().reducer_override(value)


def _read(sent: bytes) -> Call:
    @cache
    def tensor(facts: Any) -> torch.Tensor:
        _, shape, dtype, device, is_parameter, requires_grad = facts
        made = torch.ones(shape, dtype=dtype, device=device)
        return nn.Parameter(made, requires_grad) if is_parameter else made.requires_grad_(requires_grad)

    class Reader(pickle.Unpickler):
        persistent_load = staticmethod(tensor)

    call: Call = Reader(io.BytesIO(sent)).load()
    return call


def _loss_of(outputs: Any, may_guess: bool) -> torch.Tensor:
    """The model's own, or else a usual one in place of the script's."""
    output = min((it for it in tensors_among(outputs) if it.requires_grad), key=lambda it: it.dim() > 0)
    if output.dim() and not may_guess:
        raise LookupError("the script computes the loss")
    if isinstance(output, Logits):
        rows = output.flatten(0, -2)
        return nn.functional.cross_entropy(rows, torch.zeros(len(rows), dtype=torch.long, device=rows.device))
    return output.float().square().mean()


def _refused_need(sent: bytes, device: str, may_guess: bool) -> int | None:
    from .. import estimate, make_fit

    def make_step() -> Any:
        call = _read(sent)
        make_fit(call.model, budgets.FEWEST_BYTES, host=call.host)
        forward = torch.autocast(device, call.precision, call.precision is not None)(call.module)

        # It keeps all of `call` alive, as `make_fit` holds neither a model nor its optimisers.
        def step() -> None:
            with torch.set_grad_enabled(call.is_step):
                outputs = forward(*call.arguments[0], **call.arguments[1])
            if call.is_step:
                loss = _loss_of(outputs, may_guess)
                del outputs
                loss.backward()

        return step

    try:
        estimate(make_step, device)
    except budgets.BudgetError as error:
        return error.needed_bytes
    return None


def needed_bytes(call: Call, device: str, strangers: int, may_guess: bool) -> int | None:
    """With the bytes of `strangers`. None if the call cannot be sent to another process, or cannot run there."""
    try:
        with quiet:
            _WithoutBytes(file := io.BytesIO()).dump(call)
        with Interpreter() as interpreter:
            need = interpreter.call(partial(_refused_need, file.getvalue(), device, may_guess))
    except Exception:  # noqa: BLE001
        return None
    return need and int(SPARE * need) + strangers
