"""Logits that are not computed until someone needs them all, and a cross-entropy that never does.

The head's product is replaced below autograd, so the graph is eager's. Any use but the loss gets the real tensor.
"""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import torch
import wrapt
from torch import nn

from ..._native import Error
from .. import _private
from .._operands import map_tensors, tensors_in
from . import checkpoints, loss, tape
from .hollow import Hollow
from .hosted import Hosted
from .operators import kind_of
from .samples import sample_of
from .watcher import Watcher, quiet

# Each row of their result depends on that row alone.
ROW_WISE = ("_to_copy", "clone", "tanh", "mul", "div")
# Autograd's nodes for those, and for views. Behind any other, a gradient is not the plain one.
PLAIN_NODES = (
    "ToCopy Clone Tanh Mul Div View UnsafeView ReshapeAlias Slice Select Alias Transpose Permute Squeeze"
)
WATCHES = ("register_hook", "retain_grad")
# In the metadata of a product's node.
WATCH = "npumem"
# A weight that is normalised again changes by no more, and neither does a sum that is taken in chunks.
ROUNDING = 1e-6
CHANGED = "the head's weight was changed through `.data` between the loss and its backward pass; change it afterwards"
STALE = "these logits were not computed, and the head's weight has changed since; read them before the weights change"


@dataclass(eq=False)
class Source:
    """One call of the head."""

    # As autograd knows them.
    operands: tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]
    # Takes the loss's kernels off the tape.
    untaped: Callable[[], AbstractContextManager[Any]]
    # Hears that all the logits will be computed for a gradient, and the bytes that this takes.
    on_whole: Callable[[int], None]
    # The product's operator, and its operands after autocast. The hidden states are a copy, as they may be written.
    product: tuple[Any, list[torch.Tensor]] = (None, [])
    node: Any = None
    watch: loss.Watch = field(default_factory=loss.Watch)
    has_loss: bool = False
    # The product has weights of its own.
    is_kept: bool = False
    # The loss's backward pass has freed the graph.
    is_spent: bool = False

    def __post_init__(self) -> None:
        self._versions = self._versions_now()
        self._sample = self._product_sample = sample_of(self.operands[1])

    def note_product(self, op: Any, operands: list[torch.Tensor]) -> None:
        self.product, self._product_sample = (op, operands), sample_of(operands[-1])

    def _versions_now(self) -> list[int]:
        return [_private.version(it) for it in self.operands if it is not None]

    def has_same_weights(self) -> bool:
        """Those of the product, which keeps a weight's old bytes if the weight is given new ones."""
        is_there = self._versions[1:] == self._versions_now()[1:] and _has_bytes(self.operands[1])
        return is_there and _is_like(self.product[1][-1], self._product_sample)

    def is_as_it_was(self) -> bool:
        is_there = self._versions == self._versions_now() and _has_bytes(self.operands[1])
        return is_there and _is_like(self.operands[1], self._sample)

    def check_of_weight(self) -> Callable[[torch.Tensor], None]:
        """It does not keep the product alive."""
        sample = self._sample

        def check(weight: torch.Tensor) -> None:
            if _has_bytes(weight) and not _is_like(weight, sample):
                raise Error(CHANGED)

        return check

    def rows(self, numbers: Any) -> torch.Tensor:
        op, (*bias, hidden, weight) = self.product
        if not (self.is_kept or self.has_same_weights()):
            raise Error(STALE)
        with _private.without_any_autocast():
            rows: torch.Tensor = op(*bias, hidden[numbers], weight)
        return rows

    def keep_weights(self, host: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """Before they change."""
        op, (*bias, hidden, weight) = self.product
        if not self.is_kept and self.has_same_weights():
            self.product, self.is_kept = (op, [*map(host, bias), hidden, host(weight)]), True


def _is_like(weight: torch.Tensor, sample: torch.Tensor) -> bool:
    with quiet:
        return tape.are_alike(sample.cpu(), sample_of(weight), ROUNDING)


def _has_bytes(weight: torch.Tensor) -> bool:
    return isinstance(weight, Hosted) or weight.untyped_storage().nbytes() > 0


@dataclass(eq=False)
class Rows:
    """The storage of lazy logits: some rows of the product, after some operators."""

    source: Source
    # All, if None.
    numbers: torch.Tensor | None
    tail: list[Callable[[torch.Tensor], torch.Tensor]] = field(default_factory=list)
    real: torch.Tensor | None = None

    def count(self) -> int:
        return len(self.source.product[1][-2] if self.numbers is None else self.numbers)

    def compute(self, numbers: Any) -> torch.Tensor:
        rows = self.source.rows(numbers)
        for op in self.tail:
            rows = op(rows)
        return rows


class Logits(torch.Tensor):
    rows: Rows

    @classmethod
    def of(cls, layout: torch.Tensor, rows: Rows) -> "Logits":
        logits: Logits = _private.wrapper_like(cls, layout, rows.source.operands[0].device)
        logits.rows = rows
        return logits

    def _layout(self) -> torch.Tensor:
        size = self.untyped_storage().nbytes() // self.element_size() + int(self.storage_offset())
        return torch.empty(size, dtype=self.dtype, device="meta").as_strided(
            self.shape, self.stride(), self.storage_offset()
        )

    def _numbers(self, dim: int) -> torch.Tensor | None:
        """The product's row at each place, if `dim` runs along whole rows that have not been computed."""
        total, classes = (self.rows.source.product[1][at].shape[at] for at in (-2, -1))
        if (
            self.rows.real is not None
            or not self.dim()
            or (self.shape[dim], self.stride(dim)) != (classes, 1)
        ):
            return None
        others = [at for at in range(self.dim()) if at != dim % self.dim()]
        shape, steps = (
            [self.shape[at] for at in others],
            [self.stride(at) * (self.shape[at] > 1) for at in others],
        )
        if any(step % classes for step in (*steps, self.storage_offset())):
            return None
        numbers = torch.arange(total, device=self.device) if self.rows.numbers is None else self.rows.numbers
        return (
            numbers.as_strided(shape, [step // classes for step in steps], self.storage_offset() // classes)
            .flatten()
            .contiguous()
        )

    def _may_get_gradient(self) -> bool:
        is_recorded = (
            self.requires_grad and torch.is_grad_enabled() and _private.current_autograd_node() is None
        )
        return is_recorded and not self.rows.source.is_spent

    def _whole_bytes(self) -> int:
        return self.rows.count() * len(self.rows.source.operands[1]) * (self.element_size() + loss.COPIES * 4)

    def computed(self) -> torch.Tensor:
        rows = self.rows
        if rows.real is None:
            if self._may_get_gradient():
                rows.source.on_whole(self._whole_bytes())
            rows.real = rows.compute(slice(None) if rows.numbers is None else rows.numbers)
        return rows.real.as_strided(self.shape, self.stride(), self.storage_offset())

    def _read(self) -> torch.Tensor:
        """A metric that goes through them in parts never has them all."""
        is_part = 2 * self.numel() <= self.rows.count() * self.shape[-1:].numel()
        if is_part and (numbers := self._numbers(-1)) is not None:
            if self._may_get_gradient():
                # Only a gradient that comes shows that this was no metric.
                on_whole, size = self.rows.source.on_whole, self._whole_bytes()
                self.rows.source.node.register_prehook(
                    lambda gradients: None if gradients[0] is None else on_whole(size)
                )
            return self.rows.compute(numbers).view(self.shape)
        return self.computed()

    def _give_data(self, new: torch.Tensor) -> None:
        if (new.shape, new.dtype, new.device) != (self.shape, self.dtype, self.device):
            raise Error(
                "under make_fit, `logits.data` takes only a tensor like the logits; assign to the name instead"
            )
        self.computed()
        with torch.no_grad():
            self.rows = replace(self.rows, real=torch.empty_like(self.rows.real))  # type: ignore[arg-type]
            self.computed().copy_(new)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.detach().computed())  # type: ignore[attr-defined]

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        with _private.without_subclass_functions():
            if function is nn.functional.cross_entropy and (value := _loss(*args, **kwargs)) is not None:
                return value
            if name in WATCHES and not (args[0].rows.source.has_loss and _only_tells_the_time(*args[1:])):
                args[0].rows.source.watch.is_on = True
            if function == _private.TensorBase.data.__set__:
                return (
                    args[0]._give_data(args[1])
                    if isinstance(args[0], cls)
                    else function(args[0], args[1].computed())
                )
            if name in (
                "numpy",
                "tolist",
                "data_ptr",
                "untyped_storage",
                "__array__",
                "__reduce_ex__",
                "__deepcopy__",
            ):
                args = (args[0].computed().requires_grad_(args[0].requires_grad), *args[1:])
            return function(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kind, kwargs, first = kind_of(op), kwargs or {}, args[0]
        if kind.is_view and kind.writes:
            return _private.reshape_wrapper(op, args, kwargs)
        with _private.without_subclass_functions():
            is_alone = isinstance(first, cls) and len(tensors_in([args, kwargs])) == 1
            if is_alone and (lazy := first._lazily(op, args[1:], kwargs)) is not None:
                return lazy
            read = cls.computed if kind.writes or kind.is_view else cls._read
            real_args, real_kwargs = map_tensors(
                lambda it: read(it) if isinstance(it, cls) else it, (args, kwargs)
            )
            result = op(*real_args, **real_kwargs)
            return first if kind.writes and result is real_args[0] else result

    def _lazily(self, op: Any, rest: Any, kwargs: Any) -> Any:
        kind, rows = kind_of(op), self.rows
        if kind.is_view and op is not torch.ops.aten.view.dtype:
            with quiet:
                return map_tensors(lambda view: self.of(view, rows), op(self._layout(), *rest, **kwargs))
        is_here = kwargs.get("device") in (None, self.device)
        if kind.name in ROW_WISE and is_here and (numbers := self._numbers(-1)) is not None:
            with quiet:
                layout = op(
                    self._layout(), *rest, **{name: it for name, it in kwargs.items() if name != "device"}
                )
            if layout.is_contiguous():
                return self.of(
                    layout, Rows(rows.source, numbers, [*rows.tail, lambda it: op(it, *rest, **kwargs)])
                )
        is_last = rest[:1] in ((-1,), (self.dim() - 1,))
        if kind.name == "argmax" and is_last and (numbers := self._numbers(-1)) is not None:
            parts = [
                rows.compute(part).argmax(-1)
                for part in numbers.split(loss.chunk_rows(rows.source.operands[1]))
            ]
            return torch.cat(parts).view(op(self._layout(), *rest, **kwargs).shape)
        return None


def _only_tells_the_time(hook: Any = None) -> bool:
    """FSDP hooks all of a model's outputs, to learn when the backward pass begins."""
    return str(getattr(getattr(hook, "func", hook), "__module__", "")).startswith("torch.distributed")


def _product_behind(node: Any) -> Any:
    """The first of autograd's nodes from this one on that does more than pass a plain gradient."""
    while node is not None and node.name().rstrip("01").removesuffix("Backward") in PLAIN_NODES.split():
        node = node.next_functions[0][0]
    return node


def _loss(input: Any, target: Any, weight: Any = None, **settings: Any) -> torch.Tensor | None:
    """None if it cannot be computed in chunks."""
    if not isinstance(input, Logits) or input.dim() < 2 or target.is_floating_point() or weight is not None:
        return None
    source = input.rows.source
    is_ordinary = (
        settings.get("size_average") is None
        and settings.get("reduce") is None
        and target.shape == input.shape[:1] + input.shape[2:]
    )
    wants_gradient = input.requires_grad and torch.is_grad_enabled()
    node = _product_behind(input.grad_fn)
    if (
        not is_ordinary
        or not source.is_as_it_was()
        or (wants_gradient and (source.watch.is_on or node is None or node is not source.node))
        or (wants_gradient and checkpoints.is_saved_by_others())
    ):
        return None
    if (numbers := input._numbers(1)) is None:
        return None
    with source.untaped(), _private.without_saving_hooks(), torch.set_grad_enabled(wants_gradient):
        dtype = source.product[1][-1].dtype
        on_whole = partial(source.on_whole, input._whole_bytes())
        chunking = loss.Settings(
            numbers, dtype, input.rows.tail, settings, source.watch, on_whole, source.check_of_weight()
        )
        value = loss.cross_entropy(*source.operands, input, target, chunking)
    source.has_loss = True
    if value.grad_fn:
        value.grad_fn.register_prehook(partial(_spend, weakref.ref(source)))
    return value


def _spend(source: weakref.ref[Source], _gradients: Any) -> None:
    if alive := source():
        alive.is_spent = not _private.backward_pass()[1]


@cache
def _watch_inputs() -> None:
    """`grad` and `backward` may be asked for the logits' own gradient."""

    def run_backward(real: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        for wanted in args[4]:
            node = _product_behind(
                wanted.grad_fn if isinstance(wanted, Logits) else getattr(wanted, "node", None)
            )
            if node is not None and (watch := node.metadata.get(WATCH)):
                watch.is_on = True
        return real(*args, **kwargs)

    wrapt.wrap_function_wrapper(torch.autograd, _private.RUN_BACKWARD, run_backward)


class LazyHead:
    """Within it, the head gives lazy logits."""

    def __init__(self, head: nn.Linear, on_whole: Callable[[int], None]) -> None:
        _watch_inputs()
        self.head, self._on_whole = head, on_whole
        self.sources: weakref.WeakSet[Source] = weakref.WeakSet()
        # What the ordinary loss would have held.
        self.logits_bytes = 0

    def working_bytes(self) -> int:
        weight = self.head.weight
        return (
            4 * len(weight) * (loss.COPIES * loss.chunk_rows(weight) + weight.shape[1] * weight.requires_grad)
        )

    def install(self, untaped: Callable[[], AbstractContextManager[Any]]) -> Callable[[], object]:
        """Gives the function that undoes it."""
        if "forward" in vars(self.head):
            return lambda: None
        self.head.forward = lambda input: self._forward(input, untaped)  # type: ignore[method-assign]
        return lambda: vars(self.head).pop("forward")

    def _forward(self, hidden: torch.Tensor, untaped: Any) -> torch.Tensor:
        weight, bias = self.head.weight, self.head.bias
        is_plain = type(hidden) in (torch.Tensor, Hollow) and (
            type(weight) is nn.Parameter or isinstance(weight, Hosted)
        )
        if (
            not is_plain
            or hidden.shape[:-1].numel() <= loss.chunk_rows(weight)
            or torch.is_inference_mode_enabled()
            or _private.has_backward_hooks(self.head)
            or (torch.is_grad_enabled() and checkpoints.is_saved_by_others())
        ):
            return nn.functional.linear(hidden, weight, bias)
        source = Source((hidden, weight, bias), untaped, self._on_whole)

        def run(op: Any, args: Any, kwargs: Any) -> Any:
            if kind_of(op).name not in ("mm", "addmm"):
                return op(*args, **kwargs)
            source.note_product(op, [it.clone() if it is args[-2] else it.detach() for it in args])
            layout = torch.empty(len(args[-2]), len(weight), dtype=args[-1].dtype, device="meta")
            return Logits.of(layout, Rows(source, None))

        with Watcher(run, Hosted):
            logits = nn.functional.linear(hidden.reshape(-1, hidden.shape[-1]), weight, bias)
        source.node = logits.grad_fn
        if source.node is not None:
            source.node.metadata[WATCH] = source.watch
        self.sources.add(source)
        self.logits_bytes += logits.numel() * (logits.element_size() + loss.COPIES * 4)
        # As `linear` does, so that they are no view.
        shaped: torch.Tensor = torch.ops.aten._unsafe_view(logits, [*hidden.shape[:-1], len(weight)])
        return shaped
