"""Every private name of PyTorch's that this package uses. Each is looked up when it is first needed."""

import importlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
import wrapt

from .._native import Error

TESTED_VERSION = "2.14"

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCUDA)

# Our name, and its module and attribute path in PyTorch.
_NAMES = {
    "FakeStore": ("torch.testing._internal.distributed.fake_pg", "FakeStore"),
    "group_named": ("torch.distributed.distributed_c10d", "_resolve_process_group"),
    "TensorBase": ("torch", "_C.TensorBase"),
    "custom_backend_name": ("torch", "_C._get_privateuse1_backend_name"),
    "device_constructors": ("torch.utils._device", "_device_constructors"),
    "make_wrapper": ("torch", "_C.TensorBase._make_wrapper_subclass"),
    "mode_count": ("torch", "_C._len_torch_dispatch_stack"),
    "push_mode": ("torch", "_C._push_on_torch_dispatch_stack"),
    "stop_scripting": ("torch.jit._state", "disable"),
    "swap_contents": ("torch", "_C._swap_tensor_impl"),
    "TorchDispatchMode": ("torch.utils._python_dispatch", "TorchDispatchMode"),
    "aot_autograd": ("torch._dynamo.backends.common", "aot_autograd"),
    "aot_function": ("torch._functorch.aot_autograd", "aot_function"),
    "after_backward": ("torch.autograd", "Variable._execution_engine.queue_callback"),
    "after_compiling": ("torch._dynamo.callback", "on_compile_end"),
    "boxed_nop": ("torch._dynamo.backends.debugging", "boxed_nop"),
    "current_autograd_node": ("torch", "_C._current_autograd_node"),
    "disable_modes": ("torch.utils._python_dispatch", "_disable_current_modes"),
    "disable_profiler": ("torch.autograd", "_disable_profiler_legacy"),
    "dynamo_config": ("torch._dynamo", "config"),
    "dynamo_counters": ("torch._dynamo.utils", "counters"),
    "enable_profiler": ("torch.autograd", "_enable_profiler_legacy"),
    "DispatchKey": ("torch", "_C.DispatchKey"),
    "profiler": ("torch.autograd.profiler_legacy", "profile"),
    "is_concrete_int": ("torch.fx.experimental.symbolic_shapes", "is_concrete_int"),
    "next_node_number": ("torch", "_C._autograd._get_sequence_nr"),
    "run_and_save_rng_state": ("torch._prims.rng_prims", "run_and_save_rng_state"),
    "run_with_rng_state": ("torch._prims.rng_prims", "run_with_rng_state"),
}


# As they are before a dry run wraps them.
empty = torch.empty
empty_strided = torch.empty_strided
arange = torch.arange
is_cpu = torch._C.TensorBase.is_cpu.__get__  # type: ignore[attr-defined]

# In `torch.autograd`: what `backward` and `grad` both call.
RUN_BACKWARD = "_engine_run_backward"
# Of `torch.Tensor`: how subclasses such as DTensor make their outside.
MAKE_WRAPPER = "_make_wrapper_subclass"
# In `torch`: whether a module may move a parameter by setting its `data`.
CAN_SET_DATA = "_has_compatible_shallow_copy_type"
# The methods of DistributedDataParallel that `replicate` calls in place of its `forward`.
BEFORE_REPLICA = "_pre_forward"
AFTER_REPLICA = "_post_forward"


def schema(op: Any) -> Any:
    """None for what is no operator."""
    return getattr(op, "_schema", None)


def is_written(argument: Any) -> bool:
    return bool(argument.alias_info and argument.alias_info.is_write)


def is_composite(op: Any) -> bool:
    """Whether it has no kernel of its own, and calls other operators."""
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return (
        op.namespace != "prim" and has(_COMPOSITE) and not has("CPU") and not has("CompositeExplicitAutograd")
    )


def decompose(op: Any, args: Any, kwargs: Any) -> Any:
    """As eager PyTorch does, and not by a compiler's formulas."""
    return op._op_dk(_COMPOSITE, *args, **kwargs)


def lacks_meta_rule(error: Exception) -> bool:
    signs = (
        "no fake impl",
        "meta tensor",
        "Meta tensor",
        "'Meta' backend",
        "data-dependent",
        "data dependent",
        "get_ctx",
    )
    return isinstance(error, NotImplementedError) or any(sign in str(error) for sign in signs)


def add_missing_meta_rules(library: Any) -> None:
    """Those of later versions, without which a kernel's scratch would go unmeasured."""
    name = "_transformer_encoder_layer_fwd"
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "Meta"):
        library.impl(name, lambda source, *_: source.new_empty(source.shape), "Meta")


def is_method(function: Any) -> bool:
    return hasattr(function, "__objclass__")


def default_device() -> Any:
    """That of `with torch.device(...)` or `set_default_device`, if any."""
    count = torch._C._len_torch_function_stack()
    modes = (torch._C._get_function_stack_at(index) for index in reversed(range(count)))
    return next((mode.device for mode in modes if type(mode).__name__ == "DeviceContext"), None)


def local_part(tensor: Any) -> Any:
    """The plain tensor inside a wrapper such as DTensor, or one of torch.func's."""
    while type(tensor) is not torch.Tensor and hasattr(tensor, "__tensor_flatten__"):
        tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def without_autocast() -> Any:
    return torch._C._ExcludeDispatchKeyGuard(_AUTOCAST)


def load_compiler() -> None:
    """Optimisers import it, and it takes note of PyTorch's functions, which must still be the real ones."""
    importlib.import_module("torch._dynamo")


def can_run_backward() -> bool:
    """Autograd refuses in a fork of a process that has run it on a card."""
    try:
        with torch.inference_mode(False), torch.enable_grad():
            empty((), device="cpu", requires_grad=True).backward()
    except RuntimeError:
        return False
    return True


def prepare_thread(has_card: bool) -> None:
    while torch._C._len_torch_dispatch_stack():
        torch._C._pop_torch_dispatch_stack(None)
    # Or `torch.tensor(device=...)` would move its values unseen.
    torch._C._set_only_lift_cpu_tensors(True)
    # Tensors on "meta" do not ask for autocast themselves.
    torch._C._dispatch_tls_set_dispatch_key_included(torch._C.DispatchKey.AutocastCUDA, has_card)
    torch.autograd.set_multithreading_enabled(False)


def pretend_accelerator(kind: torch.device) -> None:
    torch._C._get_accelerator = lambda *_: kind
    torch._C._cuda_clearCublasWorkspaces = lambda: None


@contextmanager
def without_module_hooks() -> Iterator[None]:
    module = torch.nn.modules.module
    with (
        mock.patch.dict(module._global_forward_pre_hooks, clear=True),
        mock.patch.dict(module._global_forward_hooks, clear=True),
    ):
        yield


def around_rebuilding(wrapper: Any) -> Any:
    """Wraps what `torch.load` calls to make a tensor of a storage."""
    return mock.patch.object(
        torch._utils, "_rebuild_tensor", wrapt.FunctionWrapper(torch._utils._rebuild_tensor, wrapper)
    )


def finished_work(tensors: list[torch.Tensor]) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(tensors)
    return torch._C._distributed_c10d._create_work_from_future(future).boxed()


def group_name(named: dict[str, Any]) -> str:
    """Of the process group among a collective's arguments."""
    group = named.get("process_group", named.get("group_name"))
    if isinstance(group, torch.ScriptObject):
        group = torch.distributed.ProcessGroup.unbox(group)
    return str(getattr(group, "group_name", group))


def process_groups() -> dict[Any, Any]:
    return torch.distributed.distributed_c10d._world.pg_names


def name_group(name: str, group: Any) -> None:
    torch._C._distributed_c10d._unregister_process_group(name)  # type: ignore[arg-type]
    torch._C._distributed_c10d._register_process_group(name, group)  # type: ignore[arg-type]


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
