"""Every private name of PyTorch's that this package uses. Each is looked up when it is first needed."""

import importlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from .._native import Error

TESTED_VERSION = "2.14"

# Our name, and its module and attribute path in PyTorch.
_NAMES = {
    "DynamicOutputShapeException": ("torch._subclasses.fake_tensor", "DynamicOutputShapeException"),
    "FakeTensor": ("torch._subclasses.fake_tensor", "FakeTensor"),
    "FakeTensorMode": ("torch._subclasses.fake_tensor", "FakeTensorMode"),
    "ShardingPropagator": ("torch.distributed.tensor._sharding_prop", "ShardingPropagator"),
    "TorchDispatchMode": ("torch.utils._python_dispatch", "TorchDispatchMode"),
    "active_fake_mode": ("torch._guards", "active_fake_mode"),
    "aot_autograd": ("torch._dynamo.backends.common", "aot_autograd"),
    "aot_function": ("torch._functorch.aot_autograd", "aot_function"),
    "after_backward": ("torch.autograd", "Variable._execution_engine.queue_callback"),
    "after_compiling": ("torch._dynamo.callback", "on_compile_end"),
    "boxed_nop": ("torch._dynamo.backends.debugging", "boxed_nop"),
    "check_finite_and_unscale": ("torch", "ops.aten._amp_foreach_non_finite_check_and_unscale_"),
    "current_autograd_node": ("torch", "_C._current_autograd_node"),
    "disable_modes": ("torch.utils._python_dispatch", "_disable_current_modes"),
    "disable_profiler": ("torch.autograd", "_disable_profiler_legacy"),
    "dynamo_config": ("torch._dynamo", "config"),
    "dynamo_counters": ("torch._dynamo.utils", "counters"),
    "enable_profiler": ("torch.autograd", "_enable_profiler_legacy"),
    "fake_tensor_log": ("torch._subclasses.fake_tensor", "log"),
    "DispatchKey": ("torch", "_C.DispatchKey"),
    "profiler": ("torch.autograd.profiler_legacy", "profile"),
    "is_composite": ("torch._ops", "OpOverload._can_decompose"),
    "is_concrete_int": ("torch.fx.experimental.symbolic_shapes", "is_concrete_int"),
    "next_node_number": ("torch", "_C._autograd._get_sequence_nr"),
    "object_to_tensor": ("torch.distributed.distributed_c10d", "_object_to_tensor"),
    "run_and_save_rng_state": ("torch._prims.rng_prims", "run_and_save_rng_state"),
    "run_with_rng_state": ("torch._prims.rng_prims", "run_with_rng_state"),
    "scoped_library": ("torch.library", "_scoped_library"),
    "tree_map_only": ("torch.utils._pytree", "tree_map_only"),
}


# The method in which DTensor works out the shapes of results.
SHAPE_PROPAGATION = "_propagate_tensor_meta_non_cached"
# Where collectives such as `all_gather_object` pickle what they send.
OBJECT_TO_TENSOR = "torch.distributed.distributed_c10d._object_to_tensor"
# The methods of DistributedDataParallel that `replicate` calls in place of its `forward`.
BEFORE_REPLICA = "_pre_forward"
AFTER_REPLICA = "_post_forward"


def schema(op: Any) -> Any:
    """None for what is no operator."""
    return getattr(op, "_schema", None)


def storage_key(storage: torch.UntypedStorage) -> int:
    return int(storage._cdata)


def node_number(autograd_node: Any) -> int:
    return int(autograd_node._sequence_nr())


def taking_a_list(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """AOTAutograd then passes a list that the function may empty, so that inputs can be freed early."""
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def start_watching_memory() -> None:
    """Unlike torch.profiler, this watches only the calling thread, and starts at once."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        settings = __getattr__("profiler")(profile_memory=True).config()
    __getattr__("enable_profiler")(settings)


def stop_watching_memory() -> list[int]:
    """The size of each allocation, and the negative size of each free."""
    return [event.cpu_memory_usage() for thread in __getattr__("disable_profiler")() for event in thread]


def is_compiled_call(file: str, function: str) -> bool:
    """Whether this frame is the one that torch.compile puts around a function."""
    return function == "compile_wrapper" and file.endswith("eval_frame.py")


@contextmanager
def without_decomposition(op: Any) -> Iterator[None]:
    """While tracing, PyTorch replaces some operators with formulas written in Python. This keeps one whole."""
    keys = __getattr__("DispatchKey")
    formulas = {
        key: op.py_kernels.pop(key)
        for key in (keys.Autograd, keys.CompositeImplicitAutograd)
        if key in op.py_kernels
    }
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels.update(formulas)
        op._dispatch_cache.clear()


def graph_break_reason(module: Any) -> str | None:
    """Why Dynamo ended this graph early, if it did."""
    reason = getattr(module, "compile_subgraph_reason", None)
    if not (reason and reason.graph_break):
        return None
    places = [f"at {frame.filename}:{frame.lineno}" for frame in reason.user_stack[-1:]]
    return ", ".join([*places, str(reason.reason).partition("\n")[0]])


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(name)
    module, path = _NAMES[name]
    try:
        found: Any = importlib.import_module(module)
        for attribute in path.split("."):
            found = getattr(found, attribute)
    except (ImportError, AttributeError) as error:
        raise Error(
            f"PyTorch {torch.__version__} lacks `{module}.{path}`, which npumem needs here; "
            f"install torch {TESTED_VERSION}, with which npumem is tested"
        ) from error
    globals()[name] = found
    return found
