"""A gradient or a frozen weight that waits on the host, and comes to the device for each kernel that wants it."""

from typing import Any

import torch

from ..._native import Error
from .. import _private
from .._operands import map_tensors, tensors_in
from .link import Link, Stored, view_of
from .operators import kind_of
from .watcher import quiet


class _Token:
    """It lives as long as its tensor. A weak reference to the tensor itself would keep that from being swapped."""


class Hosted(torch.Tensor):
    """To the script it is a tensor on the device, so clipping, scaling and accumulation work as they are."""

    link: Link
    stored: Stored
    token: _Token
    __torch_function__ = _private.no_torch_function

    @classmethod
    def of(cls, tensor: torch.Tensor, link: Link, owner: int | None = None) -> "Hosted":
        hosted = cls.in_place_of(tensor, link, owner)
        link.drain()
        return hosted

    @classmethod
    def in_place_of(
        cls, tensor: torch.Tensor, link: Link, owner: int | None = None, is_once: bool = False
    ) -> "Hosted":
        """Of a tensor that nobody will write again, so that kernels need not wait for its copy."""
        with quiet:
            if tensor.untyped_storage().nbytes() > tensor.nbytes:
                tensor = tensor.detach().clone()
            return cls._like(tensor, link, link.store(tensor.untyped_storage(), owner, is_once))

    @classmethod
    def _like(cls, layout: torch.Tensor, link: Link, stored: Stored) -> "Hosted":
        hosted: Hosted = _private.wrapper_like(cls, layout, link.device)
        hosted.link, hosted.stored = link, stored
        return hosted

    def _view(self, layout: torch.Tensor) -> "Hosted":
        view = self._like(layout, self.link, self.stored)
        view.token = _Token()
        self.stored.views.add(view.token)
        return view

    def _over(self, storage: torch.UntypedStorage) -> torch.Tensor:
        with quiet:
            return view_of(storage, self.dtype, self.shape, self.stride(), int(self.storage_offset()))

    def on_device(self) -> torch.Tensor:
        return self._over(self.link.fetch(self.stored))

    def on_host(self) -> torch.Tensor:
        return self._over(self.stored.settled().untyped_storage())

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.on_host())

    def __reduce_ex__(self, protocol: Any) -> Any:
        plain = self.on_host()
        return (
            torch.nn.Parameter(plain, False) if isinstance(self, torch.nn.Parameter) else plain
        ).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        copy = self.of(self.on_device(), self.link)
        return torch.nn.Parameter(copy, False) if isinstance(self, torch.nn.Parameter) else copy

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, new: torch.Tensor) -> None:
        if new.device != self.link.device:
            raise Error(
                f"make_fit keeps this tensor on the host, so it cannot move to {new.device}; copy the model's state_dict instead"
            )
        hosted = new if isinstance(new, Hosted) else self.of(new.detach(), self.link)
        _private.set_data(self, hosted)
        self.stored = hosted.stored

    def numpy(self, *, force: bool = False) -> Any:
        return self.on_host().numpy(force=force)

    def tolist(self) -> Any:
        return self.on_host().tolist()

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kind, kwargs = kind_of(op), kwargs or {}
        if kind.is_view and kind.writes:
            return _private.reshape_wrapper(op, args, kwargs)
        if kind.is_view and isinstance(first := args[0], cls):
            with quiet:
                views = op(first._over(first.stored.bytes.untyped_storage()), *args[1:], **kwargs)
            return map_tensors(first._view, views)
        if "_foreach_" in kind.name and len(args[0]) > 1:
            results = [
                op(*(it[at : at + 1] if type(it) is list else it for it in args), **kwargs)
                for at in range(len(args[0]))
            ]
            return None if results[0] is None else tensors_in(results)
        loaded = {id(it): it.on_device() for it in tensors_in([args, kwargs]) if isinstance(it, cls)}
        real_args, real_kwargs = map_tensors(lambda it: loaded.get(id(it), it), (args, kwargs))
        result = op(*real_args, **real_kwargs)
        is_own = op.namespace == "aten"
        if not is_own:
            _private.wait_for_collective(op, result)
        # The schemas of collectives do not say what they write.
        for tensor in kind.written(args, kwargs) if is_own else tensors_in([args, kwargs]):
            if isinstance(tensor, cls):
                tensor.link.store_into(tensor.stored, loaded[id(tensor)].untyped_storage())
                result = map_tensors(lambda it: tensor if it is loaded[id(tensor)] else it, result)  # noqa: B023
        return result
