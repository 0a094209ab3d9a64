"""Makes tensors on "meta" look like a card's to Python, and code that names a card make such tensors."""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from .. import _private
from .guesses import MadeUp
from .memory import CPU, META, NAMED_CARD, NAMED_META, Place, is_meta
from .values import is_float

if TYPE_CHECKING:
    from . import DryRun

FACTORIES = """
    arange bartlett_window blackman_window empty empty_like empty_permuted empty_strided eye full full_like hamming_window
    hann_window kaiser_window linspace logspace normal ones ones_like rand rand_like randint randint_like randn randn_like
    randperm scalar_tensor tril_indices triu_indices zeros zeros_like fft.fftfreq fft.rfftfreq
"""
NEW_METHODS = ("new_empty", "new_empty_strided", "new_full", "new_ones", "new_zeros")
FROM_DATA = ("tensor", "as_tensor", "asarray")
# What these make with no device stays on the host in a real job too.
ON_HOST = ("torch.optim", "torch.utils", "torch.distributed", "torch.random")
LEGACY_TYPES = ("Float", "Half", "BFloat16", "Double", "Long", "Int", "Short", "Char", "Byte", "Bool")
# Libraries tell storages apart by address, and all on "meta" have 0.
ADDRESS_SHIFT = 40


Base = _private.TensorBase


class Tensors:
    def __init__(self, dry_run: "DryRun") -> None:
        self._trial = dry_run.trial
        self._ledger = dry_run.ledger
        self._memories = dry_run.memories
        self._dispatcher = dry_run.dispatcher
        self._values = dry_run.dispatcher.values
        self._driver = dry_run.driver
        self._guesses = dry_run.guesses
        self._owners = dry_run.owners

    def start(self) -> None:
        # It remembers the functions that a default device applies to, which must be the real ones.
        _private.device_constructors()
        for name in FACTORIES.split():
            owner = torch.fft if name.startswith("fft.") else torch
            name = name.removeprefix("fft.")
            setattr(owner, name, self._factory(getattr(owner, name)))
        for name in FROM_DATA:
            setattr(torch, name, self._from_data(getattr(torch, name)))
        self._disguise()
        self._route_moves()
        self._route_reads()
        self._route_storages()

    def _place(self, tensor: torch.Tensor) -> Place:
        """Kernels' own code must see the truth."""
        if not is_meta(tensor):
            return Place.HOST
        if not _private.mode_count() or self._trial.device == "cpu":
            return Place.NOWHERE
        memory = self._memories.of(_private.local_part(tensor))
        return memory.place if memory else Place.CARD

    def _target(self, device: Any) -> Any:
        """What a kernel is told for a device that the code names."""
        if device is None or not _private.mode_count():
            return device
        device = self._driver.device_of(device)
        if device.type == "meta":
            return NAMED_META if device.index is None else device
        if device.type == "cpu" and not self._trial.is_all_on_card or self._trial.device == "cpu":
            return CPU
        if device.index is not None and device.type != "cpu":
            self._driver.note_card(device.index)
        return NAMED_CARD

    def _factory(self, make: Callable[..., Any]) -> Callable[..., Any]:
        thread = self._dispatcher.thread

        @functools.wraps(make)
        def factory(*args: Any, **kwargs: Any) -> Any:
            device = self._target(kwargs.get("device", None) if "device" in kwargs else None)
            if device is None and not _private.is_method(make):
                device = self._target(_private.default_device())
            if device is not None:
                kwargs["device"] = device
            if kwargs.get("pin_memory"):
                kwargs["pin_memory"] = False
            caller = sys._getframe(1).f_globals.get("__name__", "")
            thread.names_host = device is CPU or (device is None and caller.startswith(ON_HOST))
            try:
                return make(*args, **kwargs)
            finally:
                thread.names_host = None

        return factory

    def _from_data(self, make: Callable[..., Any]) -> Callable[..., Any]:
        """For "meta", PyTorch would drop the values unseen."""
        thread = self._dispatcher.thread

        @functools.wraps(make)
        def from_data(data: Any, *args: Any, device: Any = None, **kwargs: Any) -> Any:
            if len(args) == 2:
                device, args = args[1], args[:1]
            device = _private.default_device() if device is None else device
            kwargs.pop("pin_memory", None)
            requires_grad = kwargs.pop("requires_grad", False)
            if isinstance(data, torch.Tensor):
                made = make(data, *args, **kwargs, device=Base.device.__get__(data))
            else:
                caller = sys._getframe(1).f_globals.get("__name__", "")
                thread.names_host = device is not None or caller.startswith(ON_HOST)
                try:
                    made = make(_plain(data), *args, **kwargs, device=CPU, **_dtype_of(data, args, kwargs))
                finally:
                    thread.names_host = None
            made = made if device is None else made.to(device)
            return made.requires_grad_() if requires_grad else made

        return from_data

    def _disguise(self) -> None:
        kind = torch.Tensor

        def device(tensor: torch.Tensor) -> Any:
            return self._driver.current if self._place(tensor) is Place.CARD else Base.device.__get__(tensor)

        is_on_card = property(lambda tensor: self._place(tensor) is Place.CARD)
        kind.device = property(device)  # type: ignore[assignment]
        kind.is_meta = property(lambda tensor: self._place(tensor) is Place.NOWHERE)  # type: ignore[assignment]
        kind.is_cuda = is_on_card  # type: ignore[assignment]
        kind.is_npu = is_on_card if self._trial.device == "npu" else False  # type: ignore[attr-defined]
        kind.get_device = lambda tensor: self._driver.current.index if tensor.is_cuda else -1  # type: ignore[method-assign, assignment]
        kind.pin_memory = lambda tensor, *_, **__: tensor  # type: ignore[method-assign]
        kind.is_pinned = lambda tensor, *_, **__: not is_meta(tensor)  # type: ignore[method-assign]
        kind.record_stream = lambda tensor, stream: None  # type: ignore[method-assign, assignment]
        for name in NEW_METHODS:
            setattr(kind, name, self._factory(getattr(Base, name)))
        kind.new_tensor = lambda tensor, data, dtype=None, device=None, **named: torch.tensor(  # type: ignore[method-assign]
            data, dtype=dtype or tensor.dtype, device=tensor.device if device is None else device, **named
        )
        make_wrapper = _private.make_wrapper

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if (device := self._target(kwargs.get("device"))) is not None:
                kwargs["device"] = CPU if device is CPU else META
            return make_wrapper(*args, **kwargs)

        setattr(kind, _private.MAKE_WRAPPER, staticmethod(wrapper))
        new_parameter = torch.nn.Parameter.__new__

        def parameter(cls: Any, *args: Any, **kwargs: Any) -> Any:
            made = new_parameter(cls, *args, **kwargs)
            if isinstance(made, torch.nn.Parameter) and type(made) is cls and is_float(made):
                self._memories.ensure(made).forget()
            return made

        torch.nn.Parameter.__new__ = staticmethod(parameter)  # type: ignore[method-assign]

    def _route_moves(self) -> None:
        kind: Any = torch.Tensor

        def to(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if args and isinstance(args[0], torch.Tensor):
                args = (args[0].device, args[0].dtype, *args[1:])
            if args and isinstance(args[0], str | int | torch.device):
                args = (self._move_target(tensor, args[0]), *args[1:])
            elif kwargs.get("device") is not None:
                kwargs["device"] = self._move_target(tensor, kwargs["device"])
            result = Base.to(tensor, *args, **kwargs)
            if META in (*args[:1], kwargs.get("device")):
                self._name(result)
            return result

        def to_card(tensor: torch.Tensor, device: Any = None, *_: Any, **named: Any) -> Any:
            layout = named.get("memory_format", torch.preserve_format)
            return tensor.to(self._driver.current if device is None else device, memory_format=layout)

        def of_type(tensor: torch.Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
            if dtype is None:
                name = Base.type(tensor)
                return name.replace(".meta.", f".{self._trial.device}.") if tensor.is_cuda else name
            if isinstance(dtype, torch.dtype):
                return tensor.to(dtype)
            *path, name = (dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}").split(
                "."
            )
            return tensor.to(path[-1] if path[-1] in ("cuda", "npu") else "cpu", getattr(torch, name).dtype)

        def set_data(tensor: torch.Tensor, new: torch.Tensor) -> None:
            """PyTorch refuses "meta" here, but ties and optimisers must go on referring to the same parameter."""
            if is_meta(tensor) == is_meta(new):
                Base.data.__set__(tensor, new)
            else:
                _private.swap_contents(tensor, new.detach().requires_grad_(tensor.requires_grad))

        kind.to = to
        kind.cuda = kind.npu = to_card
        kind.cpu = lambda tensor, memory_format=torch.preserve_format: tensor.to(
            "cpu", memory_format=memory_format
        )
        kind.type = of_type
        kind.data = property(Base.data.__get__, set_data)
        torch.nn.Module.npu = lambda module, device=None: module.cuda(device)  # type: ignore[attr-defined]
        setattr(
            torch,
            _private.CAN_SET_DATA,
            lambda old, new: type(old) in (kind, torch.nn.Parameter) and old.is_meta == new.is_meta,
        )
        for module in self._driver.modules:
            for name in (f"{name}Tensor" for name in LEGACY_TYPES):
                setattr(module, name, _legacy_type(module, name))

    def _move_target(self, tensor: torch.Tensor, device: Any) -> Any:
        """A tensor that is there already must come back as it is."""
        target = self._target(device)
        place = self._place(tensor)
        is_there = (target is NAMED_CARD and place is Place.CARD) or (
            target is NAMED_META and place is Place.NOWHERE
        )
        if target is NAMED_CARD and place is Place.NOWHERE:
            raise NotImplementedError("Cannot copy out of meta tensor; no data!")
        if target is NAMED_CARD and place is Place.HOST:
            if self._owners.is_skipping:
                return CPU
            # A tensor from outside is only the source of its copy.
            self._memories.ensure(_private.local_part(tensor))
        return META if is_there else target

    def _name(self, tensor: torch.Tensor) -> None:
        memory = self._memories.of(tensor)
        if memory and memory.block and memory.block.named is None:
            memory.block.named = max(self._ledger.clock, 1)

    def _route_reads(self) -> None:
        """These read a tensor without a kernel."""
        kind: Any = torch.Tensor

        def real(tensor: torch.Tensor) -> torch.Tensor:
            tensor = _private.local_part(tensor)
            if not self._values.knows(tensor):
                self._guesses.note()
            with _private.disable_modes():
                return self._values.real(tensor)

        def numpy(tensor: torch.Tensor, *, force: bool = False) -> Any:
            values = real(tensor)
            with _private.disable_modes():
                return Base.numpy(values, force=force or is_meta(tensor))

        def to_list(tensor: torch.Tensor) -> Any:
            values = real(tensor)
            with _private.disable_modes():
                if not self._values.knows(tensor) and not is_float(tensor) and tensor.dtype != torch.bool:
                    memory = self._memories.ensure(_private.local_part(tensor))
                    values = values.fill_(self._guesses.number(int(memory.guess), memory.is_guess_safe))
                return Base.tolist(values)

        def item(tensor: torch.Tensor) -> Any:
            value = Base.item(tensor)
            return MadeUp(value) if type(value) is float and not self._values.knows(tensor) else value

        def truth(tensor: torch.Tensor) -> bool:
            is_plain = tensor.dtype == torch.bool or tensor.numel() != 1 or self._values.knows(tensor)
            return bool(Base.__bool__(tensor) if is_plain else Base.__bool__(tensor != 0))

        def shown(tensor: torch.Tensor, **named: Any) -> str:
            if tensor.is_meta or not is_meta(tensor) and self._values.knows(tensor):
                return show(tensor, **named)  # type: ignore[no-any-return]
            if tensor.numel() > 1:
                return (
                    f"tensor(..., device='{tensor.device}', size={tuple(tensor.shape)}, dtype={tensor.dtype})"
                )
            return f"tensor({tensor.tolist()}, device='{tensor.device}')"

        show = kind.__repr__
        kind.numpy = numpy
        kind.tolist = to_list
        kind.item = item
        kind.__bool__ = truth
        kind.__int__ = lambda tensor: int(tensor.item())
        kind.__repr__ = shown

    def _route_storages(self) -> None:
        storage: Any = torch.UntypedStorage
        resize, address, clone = storage.resize_, storage.data_ptr, storage.clone

        def resized(which: Any, size: int) -> Any:
            resize(which, size)
            if _private.mode_count():
                self._dispatcher.resized(which, self._memories.by_key.get(which._cdata))
            return which

        def address_of(which: Any) -> int:
            is_made_up = which.device.type == "meta" and which.nbytes() and _private.mode_count()
            return int(which._cdata << ADDRESS_SHIFT if is_made_up else address(which))

        def cloned(which: Any) -> Any:
            """As `copy.deepcopy` does."""
            if which._cdata not in self._memories.by_key:
                return clone(which)
            with _private.disable_modes():
                whole = _private.empty(0, dtype=torch.uint8, device=which.device).set_(which)
            return whole.clone().untyped_storage()

        def tensor_address(tensor: torch.Tensor) -> int:
            if not is_meta(tensor) or hasattr(tensor, "__tensor_flatten__"):
                return int(Base.data_ptr(tensor))
            return address_of(tensor.untyped_storage()) + int(tensor.storage_offset()) * tensor.element_size()

        storage.resize_ = resized
        storage.data_ptr = address_of
        storage.clone = cloned
        torch.Tensor.data_ptr = tensor_address  # type: ignore[method-assign, assignment]


def _plain(data: Any) -> Any:
    """PyTorch would read the tensors in a list without a kernel."""
    if isinstance(data, torch.Tensor):
        return data.item() if data.numel() == 1 else data.tolist()
    has_tensors = type(data) in (list, tuple) and any(
        isinstance(item, torch.Tensor | list | tuple) for item in data
    )
    return [_plain(item) for item in data] if has_tensors else data


def _dtype_of(data: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    is_of_tensors = (
        type(data) in (list, tuple) and data and all(isinstance(item, torch.Tensor) for item in data)
    )
    return {"dtype": data[0].dtype} if is_of_tensors and not args and "dtype" not in kwargs else {}


def _legacy_type(module: Any, name: str) -> type:
    """Such as `torch.cuda.FloatTensor`."""
    on_host = getattr(torch, name)

    def new(_kind: type, *args: Any, **_: Any) -> Any:
        return on_host(*args).cuda()

    return type(name, (), {"__new__": new, "__module__": module.__name__, "dtype": on_host.dtype})
