"""`torch.cuda`, `torch.npu` and `torch.accelerator`, for a card that is not there."""

import itertools
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from ..._estimate.trial import Trial
from .. import _private
from .ledger import Ledger

DO_NOTHING = """
    _lazy_init _lazy_call init synchronize manual_seed manual_seed_all seed seed_all set_rng_state set_rng_state_all
    ipc_collect reset_accumulated_memory_stats set_compile_mode set_option set_sync_debug_mode
    reset_peak_memory_stats reset_max_memory_allocated reset_max_memory_cached
    _record_memory_history _dump_snapshot
"""
ALWAYS = "is_available is_initialized is_bf16_supported is_tf32_supported"
# Libraries choose kernels by these, which are an A100's.
PROPERTIES = {
    "major": 8, "minor": 0, "multi_processor_count": 108, "memory_clock_rate": 1_593_000, "memory_bus_width": 5120,
    "clock_rate": 1_410_000, "L2_cache_size": 40 << 20, "warp_size": 32, "max_threads_per_multi_processor": 2048,
    "regs_per_multiprocessor": 65536, "shared_memory_per_block": 48 << 10, "is_integrated": 0, "gcnArchName": "", "uuid": "",
}  # fmt: skip
SEVERAL_CARDS = "The code names several cards, and all its tensors count as on one."
NEVER = "_is_in_bad_fork is_current_stream_capturing"


def _giving(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def module_named(name: str) -> Any:
    """The real one if it is loaded, as torch_npu's are on a machine with a card."""
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__spec__ = ModuleSpec(name, None, is_package=True)
        module.__path__ = []
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(module_named(parent), child, module)
    return sys.modules[name]


class Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        """Nothing waits in a dry run."""

    record = wait = synchronize = _giving(None)
    query = _giving(True)
    elapsed_time = _giving(1.0)


class Stream:
    ledger: Ledger
    device: torch.device
    numbers = itertools.count()
    known: list["Stream"] = []  # noqa: RUF012
    device_index = device_type = 0

    def __init__(self, *_: Any, **__: Any) -> None:
        self.stream_id = self.cuda_stream = self.npu_stream = next(self.numbers)
        self.known.append(self)
        self._outer: list[int] = []

    def __enter__(self) -> "Stream":  # noqa: PYI034
        self._outer.append(self.ledger.stream)
        self.ledger.stream = self.stream_id
        return self

    def __exit__(self, *_: object) -> None:
        self.ledger.stream = self._outer.pop()

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()

    wait_stream = wait_event = synchronize = _giving(None)
    is_capturing = _giving(False)
    query = _giving(True)


class Driver:
    """On Ascend, "cuda" is another name for the card, as under torch_npu's `transfer_to_npu`."""

    def __init__(self, trial: Trial, ledger: Ledger) -> None:
        self._trial = trial
        self._ledger = ledger
        self.card_count = 1
        self._named_cards: set[int] = set()
        self._allocator_settings = ""
        self.modules: list[Any] = []
        if trial.device == "npu" or trial.is_step:
            if _private.custom_backend_name() != "npu":
                torch.utils.backend_registration.rename_privateuse1_backend("npu")
            self.modules.append(getattr(torch, "npu", None) or module_named("torch.npu"))
        if trial.device != "cpu" or trial.is_step:
            self.modules.append(torch.cuda)
        self.current = torch.device("cpu") if trial.device == "cpu" else torch.device(trial.device, 0)

    def device_of(self, name: Any) -> torch.device:
        """A number, such as the local rank, names a card too."""
        return torch.device("cuda", name) if isinstance(name, int) else torch.device(name)

    def note_card(self, number: int) -> None:
        self._named_cards.add(number)
        if len(self._named_cards) > 1:
            self._ledger.overcount(SEVERAL_CARDS)

    def named_card_count(self) -> int:
        return len(self._named_cards) or 1

    def has_expandable_segments(self) -> bool:
        names = [f"PYTORCH_{self._trial.device.upper()}_ALLOC_CONF", "PYTORCH_ALLOC_CONF"]
        settings = self._allocator_settings or next(filter(None, map(os.environ.get, names)), "")
        return "expandable_segments:True" in settings.replace(" ", "")

    def start(self) -> None:
        Stream.ledger, Stream.device = self._ledger, self.current
        Stream()
        functions = self._functions()
        if self._trial.device == "cpu":
            del functions["is_available"]
        for module in self.modules:
            is_cuda = module is torch.cuda
            parts = [module_named(f"{module.__name__}.{name}") for name in ("memory", "random")]
            for name, function in functions.items():
                for owner in (module, *(part for part in parts if not is_cuda or hasattr(part, name))):
                    setattr(owner, name, function)
            if not is_cuda:
                vars(module).setdefault("is_available", _giving(False))
                self._add_npus_own(module)
        if self._trial.device != "cpu":
            self._become_the_accelerator(functions)

    def _functions(self) -> dict[str, Any]:
        trial, ledger = self._trial, self._ledger
        state = _private.empty(16, dtype=torch.uint8, device="cpu").zero_()
        properties = SimpleNamespace(name=trial.card_name, total_memory=trial.card_bytes, **PROPERTIES)
        # The compiler's tables need each to be an object of its own.
        constants = [(DO_NOTHING, None), (ALWAYS, True), (NEVER, False)]
        functions = {name: _giving(value) for names, value in constants for name in names.split()}
        for kind in ("allocated", "reserved"):
            functions[f"memory_{kind}"] = lambda *_, **__: ledger.live_bytes
            functions[f"max_memory_{kind}"] = lambda *_, **__: ledger.peak_bytes
        return functions | {
            "Event": Event,
            "Stream": Stream,
            "stream": lambda stream: stream or nullcontext(),
            "current_stream": lambda *_, **__: Stream.known[ledger.stream],
            "default_stream": lambda *_, **__: Stream.known[0],
            "set_stream": lambda stream: setattr(ledger, "stream", stream.stream_id),
            "device": _OnDevice,
            "device_of": _OnDevice,
            "device_count": lambda: self.card_count,
            "current_device": lambda: self.current.index or 0,
            "set_device": self._set_device,
            "empty_cache": lambda: ledger.mark("empty_cache"),
            "set_per_process_memory_fraction": lambda fraction, *_, **__: ledger.recipe.update(
                fraction=fraction
            ),
            "get_per_process_memory_fraction": lambda *_, **__: ledger.recipe.get("fraction", 1.0),
            "_set_allocator_settings": lambda settings: setattr(self, "_allocator_settings", settings),
            "initial_seed": _giving(0),
            "get_rng_state": _giving(state),
            "get_rng_state_all": _giving([state]),
            "get_device_name": _giving(trial.card_name),
            "get_device_properties": _giving(properties),
            "get_device_capability": _giving((properties.major, properties.minor)),
            "get_amp_supported_dtype": _giving([torch.float16, torch.bfloat16, torch.float32]),
            "mem_get_info": lambda *_, **__: (max(0, trial.card_bytes - ledger.live_bytes), trial.card_bytes),
            "memory_stats": self._statistics,
            "memory_summary": _giving("(a dry run)"),
            "utilization": _giving(0),
        }

    def _set_device(self, device: Any) -> None:
        if self._trial.device != "cpu" and (index := self.device_of(device).index) is not None and index >= 0:
            self.current = Stream.device = torch.device(self._trial.device, index)

    def _statistics(self, *_: Any, **__: Any) -> dict[str, int]:
        figures = {"current": self._ledger.live_bytes, "peak": self._ledger.peak_bytes}
        kinds = ("allocated_bytes", "active_bytes", "reserved_bytes", "requested_bytes")
        sizes = {f"{kind}.all.{name}": size for kind in kinds for name, size in figures.items()}
        return {**sizes, "num_alloc_retries": 0, "num_ooms": 0}

    @staticmethod
    def _add_npus_own(npu: Any) -> None:
        amp = module_named(f"{npu.__name__}.amp")
        vars(amp).update(
            GradScaler=partial(torch.amp.GradScaler, "npu"),
            autocast=torch.cuda.amp.autocast,
            custom_fwd=partial(torch.amp.custom_fwd, device_type="npu"),
            custom_bwd=partial(torch.amp.custom_bwd, device_type="npu"),
        )
        for name in ("config", "matmul", "conv"):
            vars(npu).setdefault(name, SimpleNamespace())
        npu.OutOfMemoryError = torch.OutOfMemoryError

    def _become_the_accelerator(self, functions: dict[str, Any]) -> None:
        kind = torch.device(self._trial.device)
        for name, function in functions.items():
            if hasattr(torch.accelerator, name):
                setattr(torch.accelerator, name, function)
        vars(torch.accelerator).update(
            current_accelerator=_giving(kind),
            current_device_index=functions["current_device"],
            current_device_idx=functions["current_device"],
            set_device_index=self._set_device,
            set_device_idx=self._set_device,
            device_index=_OnDevice,
            get_memory_info=functions["mem_get_info"],
        )
        torch.Stream, torch.Event = Stream, Event  # type: ignore[assignment, misc]
        torch.Generator = _generator_type(self.current)  # type: ignore[assignment, misc]
        for name in ("range_push", "range_pop", "mark"):
            setattr(torch.cuda.nvtx, name, _giving(0))
        _private.pretend_accelerator(kind)


class _OnDevice(nullcontext[None]):
    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__()


def _generator_type(card: torch.device) -> type:
    real = torch.Generator

    class Kind(type(real)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

    class Generator(real, metaclass=Kind):  # type: ignore[valid-type, misc]
        """A card's draws come from the CPU."""

        def __new__(cls, device: Any = "cpu") -> Any:
            return real() if str(device) == "cpu" else real.__new__(cls)

        device = card

    return Generator
