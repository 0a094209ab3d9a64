"""Every private name of PyTorch's that this package uses. Each is looked up when it is first needed."""

import importlib
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
import wrapt

from .._native import Error

TESTED_VERSION = "2.14"

# CANN's numbers for NCHW, NHWC, ND and NCDHW.
_PLAIN_FORMATS = (0, 1, 2, 30)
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
    "forbid_address": ("torch", "_C._set_throw_on_mutable_data_ptr"),
    "leaves": ("torch.utils._pytree", "tree_leaves"),
    "map_only": ("torch.utils._pytree", "tree_map_only"),
    "mode_count": ("torch", "_C._len_torch_dispatch_stack"),
    "no_torch_function": ("torch", "_C._disabled_torch_function_impl"),
    "without_subclass_functions": ("torch", "_C.DisableTorchFunctionSubclass"),
    "push_mode": ("torch", "_C._push_on_torch_dispatch_stack"),
    "stop_scripting": ("torch.jit._state", "disable"),
    "swap_contents": ("torch", "_C._swap_tensor_impl"),
    "TorchDispatchMode": ("torch.utils._python_dispatch", "TorchDispatchMode"),
    "current_autograd_node": ("torch", "_C._current_autograd_node"),
    "disable_modes": ("torch.utils._python_dispatch", "_disable_current_modes"),
    "disable_profiler": ("torch.autograd", "_disable_profiler_legacy"),
    "dynamo_config": ("torch._dynamo", "config"),
    "dynamo_counters": ("torch._dynamo.utils", "counters"),
    "enable_profiler": ("torch.autograd", "_enable_profiler_legacy"),
    "profiler": ("torch.autograd.profiler_legacy", "profile"),
    "next_node_number": ("torch", "_C._autograd._get_sequence_nr"),
}


# As they are before a dry run wraps them.
empty = torch.empty
empty_strided = torch.empty_strided
arange = torch.arange
is_cpu = torch._C.TensorBase.is_cpu.__get__  # type: ignore[attr-defined]

# In `torch.autograd`: what `backward` and `grad` both call.
RUN_BACKWARD = "_engine_run_backward"
# Of a `Distribution`: whether it checks its arguments.
VALIDATES = "_validate_args"
# Of `nn.Module`: what runs its hooks and its `forward`.
CALL_MODULE = "_call_impl"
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


def ends_a_lift(name: str, kwargs: dict[str, Any]) -> bool:
    """From 2.16, `torch.tensor` moves what a mode has lifted back to the CPU. A move by `to` also names a dtype."""
    return name == "_to_copy" and kwargs == {"device": torch.device("cpu")}


@cache
def keeps_its_terms(loss: str) -> bool:
    """Whether a reduced loss keeps the storage that was made for all its terms. Versions differ, and CUDA does as the CPU."""
    with __getattr__("disable_modes")():
        half = empty(2, dtype=torch.float32, device="cpu").fill_(0.5)
        result = getattr(torch.ops.aten, loss)(half, half)
    return bool(result.untyped_storage().nbytes() > result.nbytes)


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


def finished_collective(op: Any, args: Any) -> Any:
    """What an operator of c10d returns: the tensors that it wrote, if any, and work that is done."""
    future: Any = torch.futures.Future()
    future.set_result([it for it in __getattr__("leaves")(args[0]) if isinstance(it, torch.Tensor)])
    work = torch._C._distributed_c10d._create_work_from_future(future).boxed()
    return [None, work, (args[0], work)][len(schema(op).returns)]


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


def start_watching_memory() -> None:
    """Unlike torch.profiler, this watches only the calling thread, and starts at once."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        settings = __getattr__("profiler")(profile_memory=True).config()
    __getattr__("enable_profiler")(settings)


def stop_watching_memory() -> list[int]:
    """The size of each allocation, and the negative size of each free."""
    return [event.cpu_memory_usage() for thread in __getattr__("disable_profiler")() for event in thread]


def is_wrapper(kind: type) -> bool:
    """Whether a subclass of Tensor runs its own kernels."""
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__  # type: ignore[attr-defined]


def wrapper_like(kind: Any, layout: torch.Tensor, device: torch.device) -> Any:
    """An instance of such a subclass, with no bytes."""
    make = getattr(torch.Tensor, MAKE_WRAPPER)
    return make(
        kind, layout.shape, layout.stride(), layout.storage_offset(), dtype=layout.dtype, device=device
    )


def set_data(tensor: torch.Tensor, new: torch.Tensor) -> None:
    torch._C.TensorBase.data.__set__(tensor, new)  # type: ignore[attr-defined]


def wait_for_collective(op: Any, result: Any) -> None:
    """Does nothing for another operator."""
    for part in result if isinstance(result, tuple | list) else [result]:
        if op.namespace == "c10d" and isinstance(part, torch.ScriptObject):
            torch.distributed.Work.unbox(part).wait()
        elif op.namespace == "_c10d_functional" and isinstance(part, torch.Tensor):
            torch.ops._c10d_functional.wait_tensor(part)


def is_faking() -> bool:
    """As when DTensor works out shapes. Nothing then takes memory."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def is_in_transform() -> bool:
    """Such as `torch.func.grad`."""
    return torch._C._functorch.peek_interpreter_stack() is not None


def reshape_wrapper(op: Any, args: Any, kwargs: Any) -> Any:
    """Runs an operator such as `squeeze_`, which changes only its layout."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunctionSubclass():
        return op(*args, **kwargs)


def has_private_format(tensor: torch.Tensor) -> bool:
    """Ascend's kernels may lay a tensor out in tiles, which its strides do not show."""
    if tensor.device.type != "npu" or torch._C.TensorBase.is_meta.__get__(tensor):  # type: ignore[attr-defined]
        return False
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and torch.ops.npu.get_npu_format(tensor) not in _PLAIN_FORMATS
    )


def version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)


def is_shared(storage: torch.UntypedStorage) -> bool:
    """Whether any tensor has it."""
    return torch._C._storage_Use_Count(storage._cdata) > 1


def backward_pass() -> tuple[int, bool]:
    """The number of the running pass, and whether it retains its graph."""
    return torch._C._current_graph_task_id(), torch._C._autograd._get_current_graph_task_keep_graph()


def without_any_autocast() -> Any:
    return torch._C._DisableAutocast()


def without_saving_hooks() -> Any:
    return torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda tensor: tensor)


class _PackHooks(threading.local):
    def __init__(self) -> None:
        self.stack: list[Any] = []


_pack_hooks = _PackHooks()
_top_saving_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)


@cache
def watch_saving_hooks() -> None:
    """2.7 cannot be asked which are in force."""

    def enter(real: Any, hooks: Any, args: Any, kwargs: Any) -> None:
        real(*args, **kwargs)
        _pack_hooks.stack.append(hooks.pack_hook)

    def leave(real: Any, _hooks: Any, args: Any, kwargs: Any) -> None:
        del _pack_hooks.stack[-1:]
        real(*args, **kwargs)

    if not _top_saving_hooks:
        wrapt.wrap_function_wrapper(torch.autograd.graph.saved_tensors_hooks, "__enter__", enter)
        wrapt.wrap_function_wrapper(torch.autograd.graph.saved_tensors_hooks, "__exit__", leave)


def saving_hook() -> Any:
    """What packs the tensors that autograd saves now, if anything does."""
    hooks = _top_saving_hooks(False) if _top_saving_hooks else _pack_hooks.stack[-1:]
    return hooks[0] if hooks else None


def may_be_in_function() -> bool:
    """An autograd function's `forward` runs with both kinds of gradient switched off."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


# Up to 2.10 at least, PyTorch frees a mode that only its stack holds when it pops it, and then uses it.
_modes_put_under: set[Any] = set()


def _restack(change: Callable[[list[Any]], list[Any]]) -> None:
    modes = [torch._C._pop_torch_dispatch_stack(None) for _ in range(torch._C._len_torch_dispatch_stack())]
    changed = change(modes[::-1])
    for mode in changed:
        torch._C._push_on_torch_dispatch_stack(mode)
    _modes_put_under.difference_update(it for it in modes if it not in changed)


def put_mode_under(mode: Any) -> None:
    """Below those of `with` blocks, which will pop their own. A dry run's stays below it."""
    _modes_put_under.add(mode)
    _restack(lambda modes: sorted([mode, *modes], key=lambda it: not getattr(it, "is_device", False)))


def take_modes_out(is_spent: Callable[[Any], bool]) -> None:
    _restack(lambda modes: [it for it in modes if not is_spent(it)])


def is_compiled(model: torch.nn.Module) -> bool:
    return hasattr(model, "_orig_mod") or getattr(model, "_compiled_call_impl", None) is not None


def resting_parameters(model: torch.nn.Module) -> list[torch.nn.Parameter]:
    """Those that its optimiser has. While a module runs, FSDP2 gives it gathered ones."""
    shards = {
        id(it._unsharded_param): it.sharded_param
        for it in _fsdp_parameters(model)
        if hasattr(it, "_unsharded_param")
    }
    return [shards.get(id(it), it) for it in model.parameters()]


def _fsdp_groups(model: torch.nn.Module) -> Iterator[Any]:
    for state in (it._get_fsdp_state() for it in model.modules() if hasattr(type(it), "_get_fsdp_state")):  # type: ignore[operator]
        yield from getattr(state, "_fsdp_param_groups", None) or filter(None, [state._fsdp_param_group])


def _fsdp_parameters(model: torch.nn.Module) -> Iterator[Any]:
    return (it for group in _fsdp_groups(model) for it in group.fsdp_params)


def forget_gathered(model: torch.nn.Module, is_useless: Callable[[torch.Tensor], bool]) -> None:
    """FSDP2 will gather each weight again, and into a new tensor if the one that it keeps for that is useless."""
    for group in _fsdp_groups(model):
        group._to_sharded()
        group._all_gather_result = None
    for it in _fsdp_parameters(model):
        if any(map(is_useless, it.all_gather_outputs)):
            it.all_gather_outputs = []
            vars(it).pop("_unsharded_param", None)


def buffers_of(module: torch.nn.Module) -> dict[str, Any]:
    return module._buffers


def is_sharded(model: torch.nn.Module) -> bool:
    return next(_fsdp_parameters(model), None) is not None


def hook_around_step(optimizer: Any, before: Any, after: Any) -> None:
    """Closer to the step itself than any hook of the user's."""
    optimizer._optimizer_step_pre_hooks["npumem"] = before
    optimizer._optimizer_step_pre_hooks.move_to_end("npumem")
    optimizer._optimizer_step_post_hooks["npumem"] = after
    optimizer._optimizer_step_post_hooks.move_to_end("npumem", last=False)


def on_loaded_state(change: Callable[[torch.Tensor, Any], Any]) -> None:
    """It gets each parameter and each tensor of its state, as `load_state_dict` has put it on the device."""
    cast = torch.optim.Optimizer._process_value_according_to_param_policy
    torch.optim.Optimizer._process_value_according_to_param_policy = staticmethod(  # type: ignore[method-assign]
        lambda param, *rest, **named: change(param, cast(param, *rest, **named))
    )


@cache
def on_uncompiled_model(notice: Callable[[object, str], None]) -> None:
    """It gets the backend and the place, when Dynamo gives up a method of a module that is being trained."""
    frames = __getattr__("dynamo_counters")

    def convert(real: Any, converter: Any, args: Any, kwargs: Any) -> Any:
        before, frame = frames["frames"]["ok"], args[0]
        result = real(*args, **kwargs)
        module = frame.f_locals.get("self")
        is_trained = isinstance(module, torch.nn.Module) and any(
            it.requires_grad for it in module.parameters()
        )
        # Older versions count a frame that they skip as done.
        is_skipped = frame.f_code.co_name == "forward" and not getattr(result, "guarded_code", result)
        if (is_skipped or frames["frames"]["ok"] == before) and is_trained and torch.is_grad_enabled():
            backend, names = (
                converter,
                ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable", "compiler_fn"),
            )
            while name := next((it for it in names if it in getattr(backend, "__dict__", ())), None):
                backend = getattr(backend, name)
            notice(
                backend, f"{frame.f_code.co_name} at {frame.f_code.co_filename}:{frame.f_code.co_firstlineno}"
            )
        return result

    wrapt.wrap_function_wrapper("torch._dynamo.convert_frame", "ConvertFrame.__call__", convert)


def is_checkpoint(node: Any) -> bool:
    """Of a node in one of Dynamo's graphs."""
    return getattr(node.target, "__name__", "") in ("tag_activation_checkpoint", "wrap_activation_checkpoint")


def checkpoint_contexts(part: Any) -> Any:
    """The `context_fn` that the model gave for this subgraph, if any."""
    return part.meta.get("_checkpoint_context_fn")


def after_backward(act: Callable[[], None]) -> None:
    """At the end of the running pass."""
    torch.autograd.Variable._execution_engine.queue_callback(act)


def alias_count(tensor: torch.Tensor) -> int:
    """How many other tensors have its storage."""
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) - 2


def hook_before_others(parameter: torch.Tensor, hook: Callable[[torch.Tensor], None]) -> list[Any]:
    """For when its gradient has been accumulated. It gives the handle, or adds none if there are no others."""
    if not (hooks := parameter._post_accumulate_grad_hooks):
        return []
    others, handle = list(hooks), parameter.register_post_accumulate_grad_hook(hook)
    for key in others:
        hooks[key] = hooks.pop(key)
    return [handle]


def has_backward_hooks(module: torch.nn.Module) -> bool:
    return bool(module._backward_hooks or torch.nn.modules.module._global_backward_hooks)


def ends_in_break(graph: Any) -> bool:
    return bool(getattr(getattr(graph, "compile_subgraph_reason", None), "graph_break", False))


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
