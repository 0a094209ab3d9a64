"""A checkpoint of a dry run holds layouts and no values, so it is quick to write, and loads again."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import wrapt

from .. import _private
from .._operands import bytes_of
from .ledger import Ledger
from .memory import is_meta
from .patching import replace_everywhere
from .values import Values

SAFETENSORS_TYPES = {
    torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16", torch.int64: "I64",
    torch.int32: "I32", torch.int16: "I16", torch.int8: "I8", torch.uint8: "U8", torch.bool: "BOOL",
    torch.float8_e4m3fn: "F8_E4M3", torch.float8_e5m2: "F8_E5M2",
}  # fmt: skip


class Saving:
    def __init__(self, ledger: Ledger, values: Values) -> None:
        self._ledger = ledger
        self._values = values

    def start(self) -> None:
        reduce: Any = torch.Tensor.__reduce_ex__

        def reduced(tensor: torch.Tensor, protocol: Any) -> Any:
            is_known = self._values.knows(tensor)
            if tensor.is_meta or hasattr(tensor, "__tensor_flatten__") or (is_known and not is_meta(tensor)):
                return reduce(tensor, protocol)
            with _private.disable_modes():
                values = self._values.real(tensor).detach().clone() if is_known else None
            return _rebuild, (
                tuple(tensor.shape),
                tensor.dtype,
                str(tensor.device),
                tensor.requires_grad,
                values,
            )

        torch.Tensor.__reduce_ex__ = reduced  # type: ignore[method-assign]
        torch.serialization.add_safe_globals([_rebuild])
        wrapt.wrap_function_wrapper(torch, "save", self.as_a_phase)
        wrapt.wrap_function_wrapper(torch, "load", _load)
        wrapt.register_post_import_hook(self._hollow_safetensors, "safetensors.torch")
        wrapt.register_post_import_hook(self._skip_distributed, "torch.distributed.checkpoint")

    @contextmanager
    def phase(self) -> Iterator[None]:
        before = self._ledger.phase
        self._ledger.enter("saving" if before != "loading" else before)
        try:
            yield
        finally:
            self._ledger.enter(before)

    def as_a_phase(self, save: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        with self.phase():
            return save(*args, **kwargs)

    def _hollow_safetensors(self, module: Any) -> None:
        def save(_save: Any, _instance: Any, args: Any, kwargs: Any) -> None:
            with self.phase():
                _write_hollow(*args, **kwargs)

        def load(real: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
            device = args[1] if len(args) > 1 else kwargs.get("device", "cpu")
            return {
                name: tensor.to(device) for name, tensor in real(*args[:1] or [kwargs["filename"]]).items()
            }

        replace_everywhere(module, "save_file", save)
        replace_everywhere(module, "load_file", load)

    def _skip_distributed(self, module: Any) -> None:
        """Each rank writes its own parts, one at a time."""

        def skip(_real: Any, _instance: Any, _args: Any, _kwargs: Any) -> Any:
            with self.phase():
                finished: Any = torch.futures.Future()
                finished.set_result(None)
                finished.result = finished.value
                return finished

        for name in ("save", "async_save", "load"):
            replace_everywhere(module, name, skip)


# The `map_location` of each `torch.load` that is running.
_locations: list[Any] = []


def _rebuild(shape: Any, dtype: torch.dtype, device: str, requires_grad: bool, values: Any) -> torch.Tensor:
    location = _locations[-1] if _locations else None
    place = device if location is None else location if isinstance(location, str | torch.device) else "cpu"
    tensor = torch.empty(shape, dtype=dtype, device=place) if values is None else values.to(place)
    return tensor.requires_grad_(requires_grad)


def _load(load: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    """A real checkpoint is mapped and not read. Its tensors then move as they would have."""
    file, location = (
        args[0] if args else kwargs.pop("f"),
        args[1] if len(args) > 1 else kwargs.pop("map_location", None),
    )
    if isinstance(file, str | os.PathLike) and zipfile.is_zipfile(file):
        kwargs["mmap"] = True
    cards: dict[int, Any] = {}

    def on_host(storage: Any, saved_on: str) -> Any:
        place = (
            saved_on if location is None else location if isinstance(location, str | torch.device) else "cpu"
        )
        cards[storage._cdata] = place
        return storage

    def moved(rebuild: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        with _private.disable_modes():
            tensor = rebuild(*args, **kwargs)
        return tensor.to(cards.get(tensor.untyped_storage()._cdata, "cpu"))

    _locations.append(location)
    try:
        with _private.around_rebuilding(moved):
            return load(file, on_host, *args[2:], **kwargs)
    finally:
        _locations.pop()


def _write_hollow(tensors: dict[str, torch.Tensor], filename: Any, metadata: Any = None) -> None:
    """The file has a hole in place of its values, which takes no room and reads as zeros."""
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda entry: -entry[1].element_size()):
        start, end = end, end + bytes_of(tensor)
        header[name] = {
            "dtype": SAFETENSORS_TYPES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(filename, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
