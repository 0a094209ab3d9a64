"""The results of kernels that a refused step did not run. They have layouts and no bytes."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol
from unittest import mock

import torch

from .. import _private


class Maker(Protocol):
    """What gave up computing them, and answers for them."""

    def run(self, op: Any, args: Any, kwargs: Any) -> tuple[Any, int]: ...
    def listed(self, tensor: torch.Tensor) -> Any: ...
    def spoil(self, tensor: torch.Tensor) -> None: ...
    def refuse_address(self) -> NoReturn: ...


@dataclass(frozen=True)
class Blank:
    """What is known of a storage that does not hold its values."""

    maker: Maker
    device: torch.device
    # By which the dry run knows what it has made up for it.
    number: int | None = None


# A hollow tensor's storage is on "meta". A real one is here if a write to it was left out.
blanks: weakref.WeakKeyDictionary[torch.UntypedStorage, Blank] = weakref.WeakKeyDictionary()


def new_storage(size: int, blank: Blank) -> torch.UntypedStorage:
    storage = torch.UntypedStorage(size, device="meta")
    blanks[storage] = blank
    return storage


def is_hollow(storage: torch.UntypedStorage) -> bool:
    return storage in blanks and storage.device.type == "meta"


def blank_of(tensor: torch.Tensor) -> Blank | None:
    has_storage = (
        type(tensor) in (torch.Tensor, torch.nn.Parameter, Hollow) and tensor.layout == torch.strided
    )
    return blanks.get(tensor.untyped_storage()) if has_storage and blanks else None


class Hollow(torch.Tensor):
    """To the script it is a tensor on the device, until it asks for a value."""

    # A tensor on "meta". It holds the storage, so that the storage lives and is shared as a real one would.
    _holder: torch.Tensor
    __torch_function__ = _private.no_torch_function

    @classmethod
    def of(cls, layout: torch.Tensor) -> "Hollow":
        hollow: Hollow = _private.wrapper_like(cls, layout, blanks[layout.untyped_storage()].device)
        _private.forbid_address(hollow)
        hollow._holder = layout
        return hollow

    def untyped_storage(self) -> torch.UntypedStorage:
        return self._holder.untyped_storage()

    def on_meta(self) -> torch.Tensor:
        with _private.disable_modes():
            return self._holder.as_strided(self.shape, self.stride(), self.storage_offset())

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, new: torch.Tensor) -> None:
        hollow: Any = new if isinstance(new, Hollow) else self.new_empty(new.shape, dtype=new.dtype)
        _private.set_data(self, hollow)
        self._holder = hollow._holder

    def tolist(self) -> Any:
        return blanks[self.untyped_storage()].maker.listed(self)

    def numpy(self, *, force: bool = False) -> Any:
        values = self.tolist()
        with _private.disable_modes():
            return torch.tensor(values, dtype=self.dtype, device="cpu").numpy()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"tensor(<not computed, as its step is over the budget>, size={tuple(self.shape)})"

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def __float__(self) -> float:
        """As `torch.tensor` reads those of a list, with no kernel."""
        [value] = _private.leaves(self.tolist())
        return float(value)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.clone()

    def data_ptr(self) -> int:
        blanks[self.untyped_storage()].maker.refuse_address()

    def __reduce_ex__(self, protocol: Any) -> Any:
        blanks[self.untyped_storage()].maker.refuse_address()

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first = next(it for it in _private.leaves((args, kwargs)) if isinstance(it, cls))
        return blanks[first.untyped_storage()].maker.run(op, args, kwargs or {})[0]


@contextmanager
def watching_real_tensors() -> Iterator[None]:
    """These read or replace a real tensor's bytes with no kernel."""
    data = _private.TensorBase.data

    def reader(name: str) -> Any:
        real, ours = getattr(torch.Tensor, name), getattr(Hollow, name)
        return lambda tensor, *args, **kwargs: (ours if blank_of(tensor) else real)(tensor, *args, **kwargs)

    def set_data(tensor: torch.Tensor, new: torch.Tensor) -> None:
        if blank := blank_of(new):
            blank.maker.spoil(tensor)
        else:
            data.__set__(tensor, new)

    readers = {name: reader(name) for name in ("tolist", "numpy", "__reduce_ex__", "__repr__")}
    with (
        mock.patch.multiple(torch.Tensor, data=property(data.__get__, set_data), **readers),
        # Its checks would be reads.
        mock.patch.object(torch.distributions.Distribution, _private.VALIDATES, False),
    ):
        yield
