"""Holds what autograd saves in one step: on the device, on the host, or as the kernel that makes it again.

Orders only say which. Whatever they lack goes to the host, and whatever is asked for is got from where it is, so wrong
orders cost memory or time, and never a wrong value.
"""

import weakref
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch

from ..._native import Error
from .. import _private
from .._operands import map_tensors, tensors_in
from .link import Link, bytes_in, view_of
from .operators import Kind, is_plain, kind_of
from .orders import LAST_REPEAT, Orders
from .samples import sample_of
from .survey import Survey
from .values import Content, KernelKey, Recipe, Value, ValueKey, View
from .watcher import quiet

NOTICED_EXCESS = 0.05
MODIFIED = (
    "one of the variables needed for gradient computation has been modified by an inplace operation: "
    "a tensor of shape {} is at version {}; expected version {} instead"
)
WEIGHT_CHANGED = (
    "a weight was changed through `.data` between the forward and the backward pass, so the kernels that make_fit "
    "ran again gave other values; clear the gradients and run this step again, or change the weight after the backward pass"
)


def are_alike(on_host: torch.Tensor, on_device: torch.Tensor, tolerance: float = 0) -> bool:
    if tolerance:
        return torch.allclose(on_host, on_device.cpu(), tolerance, 0, equal_nan=True)
    return torch.equal(on_host, on_device.cpu())


@dataclass
class Trust:
    """A kernel's first repeat is compared with its first run, as code may write or draw unseen."""

    proved: set[ValueKey] = field(default_factory=set)
    refuted: set[KernelKey] = field(default_factory=set)


class Held(NamedTuple):
    """A tensor that stays as it is, such as a weight, and its version then."""

    tensor: torch.Tensor
    version: int

    def checked(self, shape: torch.Size) -> torch.Tensor:
        if (version := _private.version(self.tensor)) != self.version:
            raise RuntimeError(MODIFIED.format(list(shape), version, self.version))
        return self.tensor


class Saved(NamedTuple):
    # With a content, it has no bytes and only shows the version.
    held: Held
    content: Content | None
    # As `view_of` takes it.
    layout: tuple[Any, ...]
    key: KernelKey
    # It lives as long as anything that this call of the model saved.
    call: object


class Tape:
    def __init__(self, link: Link, orders: Orders, trust: Trust, survey: Survey | None) -> None:
        self._link, self._orders, self._trust, self.survey = link, orders, trust, survey
        # What the model does on another stream is left alone, as copies are ordered against this one.
        self._stream = link.current_stream()
        self._weights: set[int] = set()
        self.modules = [0]
        self.call: object = None
        self._counts: Counter[tuple[int, str]] = Counter()
        self._by_storage: weakref.WeakKeyDictionary[torch.UntypedStorage, Value] = weakref.WeakKeyDictionary()
        self._by_key: weakref.WeakValueDictionary[ValueKey, Value] = weakref.WeakValueDictionary()
        self._recipes: weakref.WeakValueDictionary[KernelKey, Recipe] = weakref.WeakValueDictionary()
        self._pending: list[weakref.ref[Value]] = []
        self.has_begun_backward = False
        self._pass: int | None = None
        self._next_segment = 0
        self._made_bytes = 0
        self._samples: list[tuple[torch.Tensor, torch.Tensor]] = []

    @property
    def is_outgrown(self) -> bool:
        """Whether the step is larger than its orders allow for, although its arguments are not."""
        return self._made_bytes > self._orders.made_bytes * (1 + NOTICED_EXCESS)

    def keep_nothing(self) -> None:
        for value in list(self._by_key.values()):
            if value.is_kept:
                value.is_kept = False
                self._store(value)
                self._release(value)

    def wait_for(self, nodes: list[Any]) -> None:
        """The call and this tape live as long as they do, as if they had saved something here."""

        def begun(_call: object, _gradients: Any) -> None:
            self.has_begun_backward = True

        for node in nodes:
            node.register_prehook(partial(begun, self.call))

    def add_weights(self, weights: list[torch.Tensor]) -> None:
        self._weights.update(_private.storage_key(it.untyped_storage()) for it in weights)

    def _key(self, name: str) -> KernelKey:
        place = self.modules[-1], name
        self._counts[place] += 1
        return *place, self._counts[place]

    def _is_ours(self, tensor: torch.Tensor) -> bool:
        if not is_plain(tensor) or tensor.device != self._link.device or not tensor.numel():
            return False
        return not self._is_weight(tensor)

    def _is_weight(self, tensor: torch.Tensor) -> bool:
        return _private.storage_key(tensor.untyped_storage()) in self._weights

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        """A kernel of the forward pass."""
        kind = kind_of(op)
        if kind.is_view:
            return op(*args, **kwargs)
        is_here = self._link.current_stream() == self._stream
        if is_here:
            self._look_for_released()
        key = self._key(kind.name)
        is_repeated = is_here and key in self._orders.repeated and kind.can_repeat(args, kwargs)
        recipe = self._recipe(op, kind, args, kwargs) if is_repeated else None
        written = [it for it in kind.written(args, kwargs) if self._is_ours(it)] if kind.writes else []
        saved = [self._before_write(it.untyped_storage()) for it in written]
        result = (
            self.survey.run(op, args, kwargs, key if is_here else None)
            if self.survey
            else op(*args, **kwargs)
        )
        if self._orders.segments:
            self._note_results(key, written or self._new_in(result, args), recipe)
        for tensor, content in zip(written, saved):
            if content:
                content.become(self._claim(tensor.untyped_storage()), self._number_of(tensor))
        return result

    def _new_in(self, result: Any, args: Any) -> list[Any]:
        old = [it.untyped_storage() for it in tensors_in(args) if is_plain(it)]
        return [
            it if self._is_ours(it) and it.untyped_storage() not in old else None for it in tensors_in(result)
        ]

    def _note_results(self, key: KernelKey, results: list[Any], recipe: Recipe | None) -> None:
        for place, tensor in enumerate(results):
            value = None
            if tensor is not None:
                storage = tensor.untyped_storage()
                value = self._by_storage[storage] = self._by_key[key, place] = Value((key, place))
                value.is_kept = storage.nbytes() <= self._orders.kept.get((key, place), -1)
                self._made_bytes += storage.nbytes()
                value.recipe = recipe
            if recipe:
                recipe.results.append(weakref.ref(value) if value else None)
                self._recipes[key] = recipe

    def _recipe(self, op: Any, kind: Kind, args: Any, kwargs: Any) -> Recipe | None:
        def operand(tensor: torch.Tensor) -> View | Held:
            if not self._is_ours(tensor):
                # An empty view would keep all of its storage.
                tensor = tensor if tensor.numel() else torch.empty_like(tensor)
                return Held(tensor, _private.version(tensor))
            value = self._claim(tensor.untyped_storage())
            value.is_read = True
            return View.of(tensor, value)

        if kind.writes and not self._is_ours(args[0]):
            return None
        given, args = [args, kwargs], kind.for_repeat(args)
        first = [View.of(args[0], Value(None))] if kind.overwrites(args) else []
        args, kwargs = map_tensors(operand, (list(args[len(first) :]), kwargs))
        recipe = Recipe(op, (first + args, kwargs), self._link.device, kind.is_random)
        weights = [it for it in tensors_in(given) if is_plain(it) and self._is_weight(it)]
        recipe.samples = [(it, sample_of(it)) for it in weights]
        if kind.writes:
            recipe.written_bytes = first[0].shape.numel() * first[0].dtype.itemsize if first else -1
        return recipe

    def _claim(self, storage: torch.UntypedStorage) -> Value:
        value = self._by_storage.get(storage) or self._by_storage.setdefault(storage, Value(None))
        if not value.is_pending:
            value.data, value.is_pending = storage, True
            self._pending.append(weakref.ref(value))
        return value

    def _before_write(self, storage: torch.UntypedStorage) -> Content | None:
        """Gives what autograd has saved of it."""
        value = self._by_storage.pop(storage, None)
        if value and value.is_read:
            self._part_with(value)
        return value.saved_as() if value and value.saved_as else None

    def _part_with(self, value: Value) -> None:
        """Takes a value out of a storage that someone may write."""
        self._settle(value)
        self._link.drain()
        if value.data is not None:
            with quiet:
                value.data = bytes_in(value.data).clone().untyped_storage()

    def _look_for_released(self) -> None:
        """A copy is taken as late as it can be, so it has what was written through a raw pointer."""
        waiting = []
        for reference in self._pending:
            if (value := reference()) and value.is_pending and value.data is not None:
                if _private.is_shared(value.data):
                    waiting.append(reference)
                else:
                    self._by_storage.pop(value.data, None)
                    self._settle(value)
        self._pending = waiting

    def _settle(self, value: Value) -> None:
        value.is_pending = False
        is_doubted = value.recipe is not None and value.key not in self._trust.proved
        is_planned = value.key in self._orders.stored or not (value.is_kept or value.recipe)
        if is_planned or is_doubted:
            self._store(value, is_once=bool(self.survey) or not is_planned)
        if not value.is_kept:
            self._release(value)

    def _store(self, value: Value, is_once: bool = False) -> None:
        storage = value.at_hand()
        if storage is not None and not value.stored and not value.is_pending:
            value.stored = self._link.store(storage, is_once=is_once)

    def _release(self, value: Value) -> None:
        if (value.stored or value.recipe) and not value.is_pending:
            value.data = value.arrival = None

    def end_call(self) -> None:
        """From here on, writes are not seen."""
        self._look_for_released()
        for storage, value in list(self._by_storage.items()):
            if not value.is_pending or self._is_cast_weight(value):
                continue
            if not value.is_read:
                value.recipe = None
            else:
                content = value.saved_as and value.saved_as()
                self._part_with(value)
                del self._by_storage[storage]
                if content:
                    content.become(self._claim(storage), content.number)
        self._by_storage.clear()
        self.call = None
        if self.survey:
            self.survey.end_call()

    def _is_cast_weight(self, value: Value) -> bool:
        """Only autocast's cache still has it."""
        return (
            value.key is not None
            and value.key[0][1] == "_to_copy"
            and torch.is_autocast_enabled(self._link.device.type)
        )

    def pack(self, tensor: torch.Tensor) -> Saved:
        with quiet:
            key, alias = self._key("save"), tensor.detach()
            held = Held(alias, _private.version(alias))
            if not self._is_ours(tensor) or self._link.current_stream() != self._stream:
                return Saved(held, None, (), key, self.call)
            storage = tensor.untyped_storage()
            alias.data = alias.new_empty(0)
            value, number = self._claim(storage), self._number_of(tensor)
            content = (value.saved_as and value.saved_as()) or Content(value, number)
            return Saved(held, content, View.of(tensor, value)[1:], key, self.call)

    def _number_of(self, tensor: torch.Tensor) -> int | None:
        return self.survey.number_of(tensor) if self.survey else None

    def unpack(self, saved: Saved) -> torch.Tensor:
        if not saved.content:
            return saved.held.checked(saved.held.tensor.shape)
        saved.held.checked(saved.layout[1])
        with quiet, torch.no_grad(), _private.without_any_autocast():
            self._look_for_released()
            self._obey(saved.key)
            storage = self._fetch(saved.content.value)
            if self.survey:
                self.survey.borrow(saved.content.number, storage, saved.key)
            return view_of(storage, *saved.layout)

    def _obey(self, key: KernelKey) -> None:
        """Also the orders of earlier segments, whose layers may have been skipped."""
        number, is_retained = _private.backward_pass()
        asking = self._orders.segments_of.get(key, [-1])
        if number != self._pass:
            self._pass, self.has_begun_backward = number, True
            if asking[-1] < self._next_segment:
                self._next_segment = 0
            # Autograd will not let go of what is kept.
            if is_retained:
                self.keep_nothing()
        segment = next((it for it in asking if it >= self._next_segment - 1), -1)
        while self._next_segment <= segment:
            for verb, subject in self._orders.segments[self._next_segment]:
                self._act(verb, subject, is_retained)
            self._next_segment += 1

    def _act(self, verb: str, subject: Any, is_retained: bool) -> None:
        if verb in ("repeat", LAST_REPEAT):
            recipe = self._recipes.get(subject)
            for value, storage in self._repeat(recipe) if recipe else ():
                if not value.is_pending:
                    value.data = storage
                if verb == LAST_REPEAT and not is_retained:
                    value.recipe = None
        elif not (found := self._by_key.get(subject)):
            return
        elif verb == "store":
            self._store(found)
        elif verb == "release":
            self._release(found)
        elif found.stored and found.data is None and not found.arrival:
            found.data = found.at_hand()
            found.arrival = self._link.load(found.stored) if found.data is None else None

    def _fetch(self, value: Value) -> torch.UntypedStorage:
        storage = value.at_hand()
        if storage is None and value.stored:
            load = partial(self._link.load, value.stored)
            storage = self.survey.load(value.stored, load) if self.survey else load().wait()
        elif storage is None and value.recipe:
            storage = next(made for other, made in self._repeat(value.recipe) if other is value)
        assert storage is not None
        value.lent = weakref.ref(storage)
        return storage

    def _real(self, operand: Any) -> Any:
        if type(operand) is Held:
            return operand.checked(operand.tensor.shape)
        if type(operand) is View:
            return operand.over(self._fetch(operand.value))
        return list(map(self._real, operand)) if type(operand) in (list, tuple) else operand

    def _repeat(self, recipe: Recipe) -> list[tuple[Value, torch.UntypedStorage]]:
        args, kwargs = recipe.operands
        first = []
        if recipe.written_bytes > 0:
            first = [
                args[0].over(
                    torch.empty(
                        recipe.written_bytes, dtype=torch.uint8, device=self._link.device
                    ).untyped_storage()
                )
            ]
        elif recipe.written_bytes:
            first = [args[0].over(bytes_in(self._fetch(args[0].value)).clone().untyped_storage())]
        args, kwargs = (
            first + self._real(args[len(first) :]),
            {name: self._real(it) for name, it in kwargs.items()},
        )
        with recipe.randomness():
            results = tensors_in(recipe.op(*args, **kwargs))
        made = [
            (value, result.untyped_storage())
            for it, result in zip(recipe.results, first or results)
            if it and (value := it())
        ]
        if any(value.key in self._trust.proved for value, _ in made):
            self._check_weights(recipe)
        return [(value, self._checked(value, storage)) for value, storage in made]

    def _check_weights(self, recipe: Recipe) -> None:
        """All are compared when the pass ends, so that a card is waited for once."""
        if recipe.samples and not self._samples and _private.current_autograd_node():
            _private.after_backward(self._compare_samples)
        self._samples += [(then, sample_of(weight)) for weight, then in recipe.samples]

    def _compare_samples(self) -> None:
        samples, self._samples = self._samples, []
        with quiet:
            then, now = (torch.cat([it.view(torch.uint8) for it in side]) for side in zip(*samples))
            if not are_alike(then.cpu(), now):
                self._trust.proved.clear()
                raise Error(WEIGHT_CHANGED)

    def _checked(self, value: Value, storage: torch.UntypedStorage) -> torch.UntypedStorage:
        if value.key is None or value.key in self._trust.proved or not value.stored:
            return storage
        first, again = value.stored.settled(), bytes_in(storage)
        if are_alike(first, again):
            self._trust.proved.add(value.key)
            return storage
        self._trust.refuted.add(value.key[0])
        value.recipe = None
        return (
            self._link.load(value.stored).wait()
            if len(again) != len(first)
            else again.copy_(first).untyped_storage()
        )
