"""The joint forward and backward graph of a step, as the planner's kernels and tensors."""

import operator
import re
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._native import Error
from .. import _costs, _private, _scratch
from .._operands import map_tensors, tensors_in

aten = torch.ops.aten
# The kernel between the passes. It takes the forward results, and gives their gradients.
BOUNDARY = "(backward begins)"


def is_view(node: Node) -> bool:
    """Views take no memory and no time, so the planner never sees them."""
    return node.target in (operator.getitem, aten._unsafe_view.default) or getattr(
        node.target, "is_view", False
    )


def _values(node: Node) -> tuple[Any, Any]:
    values: tuple[Any, Any] = torch.fx.node.map_arg(
        (node.args, node.kwargs), lambda source: source.meta.get("val")
    )
    return values


def _is_operator(node: Node) -> bool:
    return _private.schema(node.target) is not None


def is_random(node: Node) -> bool:
    """Only PyTorch's own kernels say so reliably, so any other may be."""
    if _has_effect(node):
        return False
    target: Any = node.target
    return target.namespace not in ("aten", "prims") or _costs.draws_random_numbers(target, *_values(node))


def _has_effect(node: Node) -> bool:
    target: Any = node.target
    return (
        not _is_operator(node)
        or _private.schema(target).is_mutable
        or target.namespace.endswith("c10d_functional")
    )


def _writes_to(node: Node) -> Any:
    """The input that it overwrites or points elsewhere, as `copy_` and `.data =` do."""
    is_in_place = _is_operator(node) and _private.schema(node.target).is_mutable
    return node.args[0] if is_in_place else None


def _refuse_unknown_size(node: Node) -> None:
    sizes = (size for tensor in tensors_in(node.meta.get("val")) for size in tensor.shape)
    if not all(map(_private.is_concrete_int, sizes)):
        raise Error(
            f"the size of `{node.target}`'s result depends on data, so its memory cannot be planned; use a variant "
            "with fixed sizes, such as `torch.where` for indexing by a mask, or leave out `fullgraph=True`"
        )


class JointGraph:
    def __init__(self, module: GraphModule, forward_output_count: int) -> None:
        self.module = module
        self._scratch: dict[str, int] = {}
        graph = module.graph
        inputs = graph.find_nodes(op="placeholder")
        self.tangents = [node for node in inputs if "tangents" in node.name]
        self.primals = [node for node in inputs if "tangents" not in node.name]
        graph.eliminate_dead_code()
        for node in graph.nodes:
            _refuse_unknown_size(node)
        self._read_copies_of_mutated_inputs()
        outputs = list(graph.output_node().args[0])  # type: ignore[arg-type]
        self.forward_outputs: list[Any] = outputs[:forward_output_count]
        self.gradients: list[Any] = outputs[forward_output_count:]
        self.kernels = {
            node.name: node for node in graph.nodes if node.op == "call_function" and not is_view(node)
        }
        self._forward = self._forward_nodes()

    def _forward_nodes(self) -> set[Node]:
        """What the forward results need, and each effect that needs no gradient."""
        backward = set(self.tangents)
        for node in self.module.graph.nodes:
            if node.meta.get("partitioner_tag") == "must_be_in_backward" or not backward.isdisjoint(
                node.all_input_nodes
            ):
                backward.add(node)
        forward = {node for node in self.forward_outputs if isinstance(node, Node)}
        forward.update(
            node for node in self.kernels.values() if node not in backward and self._keeps_its_turn(node)
        )
        for node in reversed(self.module.graph.nodes):
            if node in forward:
                forward.update(node.all_input_nodes)
        return forward

    def _runs_once(self, node: Node) -> bool:
        return _has_effect(node) or node in self._copies

    def _keeps_its_turn(self, node: Node) -> bool:
        return self._runs_once(node) or is_random(node)

    def _read_copies_of_mutated_inputs(self) -> None:
        """A kernel that runs again must see the old value of a buffer, such as a batch norm's running mean."""
        graph = self.module.graph
        first = next(node for node in graph.nodes if node.op != "placeholder")
        self._copies = set()
        for primal in self.primals:
            writers = {user for user in primal.users if _writes_to(user) is primal}
            if writers:
                with graph.inserting_before(first):
                    copy = graph.call_function(aten.clone.default, (primal,))
                copy.meta["val"] = primal.meta["val"]
                for reader in [user for user in primal.users if user is not copy and user not in writers]:
                    reader.replace_input_with(primal, copy)
                self._copies.add(copy)

    def _made_by(self, node: Node) -> dict[str, torch.Tensor]:
        value = node.meta.get("val")
        if _writes_to(node):
            return {}
        if isinstance(value, (list, tuple)):
            return {
                f"{node.name}.{index}": part
                for index, part in enumerate(value)
                if isinstance(part, torch.Tensor)
            }
        return {node.name: value} if isinstance(value, torch.Tensor) else {}

    def _tensors_of(self, node: Node) -> list[str]:
        """The planner's tensors whose bytes `node` names."""
        if node.op == "get_attr" or (node.op == "placeholder" and node not in self.tangents):
            return []
        if not is_view(node):
            return list(self._made_by(node))
        source: Any = node.args[0]
        if node.target is operator.getitem and not is_view(source):
            return [name for name in [f"{source.name}.{node.args[1]}"] if name in self._made_by(source)]
        return self._tensors_of(source)

    def _all_tensors_of(self, nodes: list[Any]) -> list[str]:
        return list(
            dict.fromkeys(name for node in nodes if isinstance(node, Node) for name in self._tensors_of(node))
        )

    def _kernel(self, node: Node, speeds: _costs.Speeds) -> dict[str, Any]:
        kernel: dict[str, Any] = {
            "name": node.name,
            "op": getattr(node.target, "overloadpacket", node.target).__name__,  # type: ignore[union-attr]
            "module": _module_of(node),
            "inputs": self._all_tensors_of(node.all_input_nodes),
            "outputs": list(self._made_by(node)),
            "seconds": 0.0,
        }
        if _is_operator(node):
            args, kwargs = _values(node)
            kernel["seconds"] = _costs.seconds(node.target, args, kwargs, node.meta.get("val"), speeds)
            scratch = self._scratch_bytes(node, args, kwargs) if speeds is _costs.CPU else 0
            kernel["workspaces"] = [scratch] if scratch else []
        return kernel

    def _scratch_bytes(self, node: Node, args: Any, kwargs: Any) -> int:
        """Nothing for operators that are not PyTorch's own, which may do more than compute."""
        target: Any = node.target
        key = f"{target}{map_tensors(lambda it: (it.shape, it.stride(), it.dtype), (args, kwargs))}"
        if key not in self._scratch and target.namespace == "aten" and not _has_effect(node):
            measured = _scratch.measure(target, args, kwargs, torch.get_num_threads())
            self._scratch[key] = measured.scratch_bytes if measured else 0
        return self._scratch.get(key, 0)

    def to_json(self) -> dict[str, Any]:
        is_on_cpu = all(
            tensor.device.type == "cpu"
            for tensor in tensors_in([node.meta.get("val") for node in self.primals])
        )
        speeds = _costs.CPU if is_on_cpu else _costs.CARD
        results = self._all_tensors_of(self.forward_outputs)
        # The caller may hold the results, and autograd their gradients, to the end.
        kept = {*results, *self._all_tensors_of(self.gradients), *self._all_tensors_of(self.tangents)}
        tensors = [
            {
                "name": name,
                "bytes": value.untyped_storage().nbytes(),
                **({"role": "output"} if name in kept else {}),
            }
            for node in [*self.tangents, *self.kernels.values()]
            for name, value in self._made_by(node).items()
        ]
        kernels = []
        previous: list[str] = []
        for node in sorted(self.kernels.values(), key=lambda node: node not in self._forward):
            kernel = self._kernel(node, speeds)
            # `random` means "must run once" here, as `split` replays the state of kernels that really are random.
            kernel["random"] = self._runs_once(node) or not set(results).isdisjoint(kernel["outputs"])
            kernels.append(kernel)
        boundary = {
            "name": BOUNDARY,
            "inputs": results,
            "outputs": self._all_tensors_of(self.tangents),
            "seconds": 0.0,
            "random": True,
        }
        kernels.insert(len(self._forward.intersection(self.kernels.values())), boundary)
        for kernel in kernels:
            if kernel is boundary or self._keeps_its_turn(self.kernels[kernel["name"]]):
                kernel["after"] = previous
                previous = [kernel["name"]]
        state_bytes = torch.get_rng_state().numel() * (1 + sum(map(is_random, self.kernels.values())))
        tensors.append({"name": "(random states)", "bytes": state_bytes, "role": "input"})
        return {"version": 1, "tensors": tensors, "kernels": kernels}


def _module_of(node: Node) -> str:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path: str = next(reversed(stack.values()))[0] if stack else ""
    # Such as `L['fn'].__closure__[0].cell_contents._modules['head']`.
    path = re.sub(r"\._modules\['([^']*)'\]", r".\1", path)
    path = re.sub(r"^.*\.cell_contents|^[LG]\['(self|fn)'\]", "", path)
    return re.sub(r"^[LG]\['([^']*)'\]", r"\1", path).lstrip(".")
