"""Cross-entropy of a linear head, a few rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from .. import _private
from .hosted import Hosted

# An ordinary loss holds so many copies of the logits in float32: their logarithms, and two gradients.
COPIES = 3
FEWEST_ROWS, MOST_ROWS = 64, 1024


def chunk_rows(weight: torch.Tensor) -> int:
    """So that a chunk's copies take about as much as the weight's gradient. It never depends on the budget."""
    return min(max(weight.shape[1] // 4, FEWEST_ROWS), MOST_ROWS)


@dataclass
class Watch:
    """It is on once someone wants the gradient of the logits themselves, which may be after the loss."""

    is_on: bool = False


@dataclass
class Settings:
    # The row of the hidden states for each target.
    numbers: torch.Tensor
    # That of the product.
    dtype: torch.dtype
    tail: list[Callable[[torch.Tensor], torch.Tensor]]
    # As `cross_entropy` takes them.
    named: dict[str, Any]
    watch: Watch
    # Hears that all the logits will be computed.
    on_whole: Callable[[], None]
    # Raises if the weight has changed unseen, as eager mode would then mix the old one with the new.
    check: Callable[[torch.Tensor], None]

    def of_each_row(self) -> dict[str, Any]:
        return {key: self.named[key] for key in ("ignore_index", "label_smoothing") if key in self.named}


class _Operands(NamedTuple):
    hidden: torch.Tensor
    weight: torch.Tensor
    bias: Any
    target: torch.Tensor


def cross_entropy(
    hidden: torch.Tensor,
    weight: Any,
    bias: Any,
    logits: torch.Tensor,
    target: torch.Tensor,
    settings: Settings,
) -> torch.Tensor:
    """The lazy `logits` only give their place in the graph."""
    is_autocast = torch.is_autocast_enabled(hidden.device.type)
    settings.tail = [*settings.tail, torch.Tensor.float] if is_autocast else settings.tail
    value: torch.Tensor = _Chunked.apply(
        hidden, weight, bias, logits, target, settings, torch.is_grad_enabled()
    )
    return value


class _Chunked(torch.autograd.Function):
    """The gradients come with the loss, which saves a product.

    They are computed afterwards where the loss's own gradient matters first: float16 needs its scale.
    """

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Any,
        weight: Any,
        bias: Any,
        logits: Any,
        target: Any,
        settings: Settings,
        wants: bool,
    ) -> torch.Tensor:
        reduction = settings.named.get("reduction", "mean")
        count = (
            (target != settings.named.get("ignore_index", -100)).sum()
            if reduction == "mean"
            else target.new_ones(())
        )
        is_early = wants and reduction != "none" and settings.dtype != torch.float16
        ctx.settings, ctx.count = settings, count.clamp(min=1)
        needs = ctx.needs_input_grad[:3] if is_early else (False,) * 3
        losses, gradients = _in_chunks(
            _Operands(hidden, weight, bias, target), settings, 1 / ctx.count, needs
        )
        ctx.is_early, ctx.dtype = is_early, logits.dtype
        ctx.save_for_backward(hidden, weight, bias, target, *gradients)
        if reduction == "none":
            # A view could not be written.
            return losses.view(target.shape).clone()
        total: torch.Tensor = losses.sum(dtype=torch.promote_types(losses.dtype, torch.float32)) / count
        return total.to(losses.dtype)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> Any:
        hidden, weight, bias, target, *gradients = ctx.saved_tensors
        ctx.settings.check(weight)
        operands = (
            _Operands(hidden, weight, bias, target),
            ctx.settings,
            upstream / ctx.count,
            ctx.needs_input_grad[:3],
        )
        if ctx.settings.watch.is_on:
            ctx.settings.on_whole()
            return None, None, None, _for_logits(*operands[:3]).to(ctx.dtype), None, None, None
        if torch.is_grad_enabled():
            gradients = _with_graph(*operands)
        elif ctx.is_early:
            scale = torch.mul if _private.backward_pass()[1] else torch.Tensor.mul_
            gradients = [it if it is None else scale(it, upstream) for it in gradients]
        else:
            _, gradients = _in_chunks(*operands)
        return *gradients, None, None, None, None


def _whole(given: _Operands, settings: Settings) -> torch.Tensor:
    """A row of logits for each target."""
    with _private.without_any_autocast():
        cast: list[Any] = [it if it is None else it.to(settings.dtype) for it in given[:3]]
        rows, *weights = cast
        logits = functional.linear(rows.reshape(-1, rows.shape[-1])[settings.numbers], *weights)
        for op in settings.tail:
            logits = op(logits)
    return logits


def _total(logits: torch.Tensor, target: torch.Tensor, settings: Settings, upstream: Any) -> torch.Tensor:
    with _private.without_any_autocast():
        losses = functional.cross_entropy(
            logits, target.flatten(), reduction="none", **settings.of_each_row()
        )
    total: torch.Tensor = (losses * upstream.flatten()).sum()
    return total


def _for_logits(given: _Operands, settings: Settings, upstream: torch.Tensor) -> torch.Tensor:
    """Their own gradient, with the classes second, as the loss took them."""
    is_twice = torch.is_grad_enabled()
    logits = _whole(given, settings).requires_grad_()
    with torch.enable_grad():
        total = _total(logits, given.target, settings, upstream)
    [gradient] = torch.autograd.grad(total, logits, create_graph=is_twice)
    return gradient.view(*given.target.shape, -1).movedim(-1, 1)


def _with_graph(
    given: _Operands, settings: Settings, upstream: torch.Tensor, needs: tuple[bool, ...]
) -> list[Any]:
    """Gradients that will be differentiated again need all the logits."""
    # Views, or a weight that also made the hidden states would get that gradient twice.
    operands: list[Any] = [it if it is None else it.view_as(it) for it in given[:3]]
    logits = _whole(_Operands(*operands, given.target), settings)  # type: ignore[call-arg]
    wanted = [it for it, is_needed in zip(operands, needs) if is_needed]
    total = _total(logits, given.target, settings, upstream)
    found = iter(torch.autograd.grad(total, wanted, create_graph=True))
    return [next(found) if is_needed else None for is_needed in needs]


def _in_chunks(
    given: _Operands, settings: Settings, upstream: torch.Tensor, needs: tuple[bool, ...]
) -> tuple[torch.Tensor, list[Any]]:
    """Each row's loss, and the gradients that are needed. Those of the weights are summed in float32 at least."""
    hidden, weight, bias, target = given
    operands, flat, dtype = (hidden, weight, bias), hidden.reshape(-1, hidden.shape[-1]), settings.dtype
    wide = torch.promote_types(dtype, torch.float32)
    sums: list[Any] = [
        torch.zeros(like.shape, dtype=wide, device=hidden.device) if is_needed else None
        for like, is_needed in zip((flat, weight, bias), needs)
    ]
    named = settings.of_each_row()
    parts = (settings.numbers, target.flatten(), upstream.flatten().expand(target.numel()))
    losses = []
    with _private.without_any_autocast():
        weight = (weight.clone() if isinstance(weight, Hosted) else weight).detach().to(dtype)
        bias = bias if bias is None else bias.detach().to(dtype)
        for numbers, wanted, scale in zip(*(it.split(chunk_rows(weight)) for it in parts)):
            rows = flat[numbers].detach().to(dtype)
            value, gradient = _chunk(
                functional.linear(rows, weight, bias), wanted, scale if any(needs) else None, settings, named
            )
            losses.append(value)
            if needs[0]:
                sums[0].index_add_(0, numbers, (gradient @ weight).to(wide))
            if needs[1] and dtype == wide:
                sums[1].addmm_(gradient.T, rows)
            elif needs[1]:
                # In slices, as each product is widened.
                for total, part in zip(sums[1].chunk(8), gradient.T.chunk(8)):
                    total.add_(part @ rows)
            if needs[2]:
                sums[2].add_(gradient.sum(0, dtype=wide))
            del gradient
    del weight
    return torch.cat(losses), [
        it if it is None else it.view(like.shape).to(like.dtype) for it, like in zip(sums, operands)
    ]


def _chunk(
    logits: torch.Tensor, target: torch.Tensor, upstream: Any, settings: Settings, named: Any
) -> tuple[torch.Tensor, Any]:
    with torch.set_grad_enabled(upstream is not None), _private.without_saving_hooks():
        # Autograd needs only the place in the graph, so the logits go as soon as they are used.
        edge = (
            torch.autograd.graph.get_gradient_edge(logits := _Start.apply(_ANCHOR, [logits]))
            if upstream is not None
            else None
        )
        for op in settings.tail:
            logits = op(logits)
        losses = functional.cross_entropy(logits, target, reduction="none", **named)
    del logits
    return losses.detach(), edge and torch.autograd.grad(losses, [edge], upstream.to(losses.dtype))[0]


class _Start(torch.autograd.Function):
    """Puts a tensor in a graph, which unlike a leaf's does not hold it."""

    @staticmethod
    def forward(_ctx: Any, _anchor: torch.Tensor, box: list[torch.Tensor]) -> torch.Tensor:
        return box.pop()


_ANCHOR = torch.zeros(0, requires_grad=True)
