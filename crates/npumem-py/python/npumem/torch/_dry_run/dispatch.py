"""Takes the place of every kernel. It makes results of the right layout, and computes only what is small and known."""

import threading
from collections.abc import Callable
from typing import Any

import torch

from ..._estimate.trial import Trial
from ..._native import Error
from .. import _private
from .._operands import bytes_of, tensors_in
from . import sizes
from .fusion import Fusion
from .guesses import Guesses
from .kernels import common, cpu, cuda, npu
from .kernels.operator import Operator
from .kernels.recipes import Recipe, on_meta, signature
from .ledger import Block, Cost, Kernel, Ledger
from .memory import CPU, META, Memories, Memory, Place, is_meta
from .owners import Owners
from .values import (
    CHOICES,
    MOST_FLOATS,
    MOST_HOST_FLOATS,
    MOST_HOST_INTEGERS,
    MOST_INTEGERS,
    Values,
    ignores_values,
    is_float,
    is_vast,
)

CARD_RULES = {"cuda": cuda, "npu": npu}
PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
# A kernel is measured once its operands are this share of what is live.
MEASURED_SHARE = 0.005

SPARSE = "`{}` makes a sparse or nested tensor, whose size a dry run cannot know. Record a real step instead."
CONTROL_FLOW = "A dry run cannot size `{}`, so the rest was not seen. Record a real step instead."
OUTSIDE_WEIGHT = (
    "the step trains a tensor of shape {} that was made outside make_step and is in no module; make it inside"
)


class Dispatcher(_private.TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True
    # No other mode may go below it.
    is_device = True

    def __init__(
        self, trial: Trial, ledger: Ledger, memories: Memories, owners: Owners, guesses: Guesses
    ) -> None:
        super().__init__()
        self._ledger = ledger
        self._memories = memories
        self._owners = owners
        self._guesses = guesses
        self.values = Values(memories, ledger)
        self._is_on_cpu = trial.device == "cpu"
        rules = CARD_RULES.get(trial.device)
        self.composites = {"one_hot": common.one_hot, **(rules.COMPOSITES if rules else {})}
        self._results = {**common.RESULTS, **(rules.RESULTS if rules else {})}
        self._scratch = {**common.SCRATCH, **rules.SCRATCH} if rules else {}
        self._blas_threads = set() if trial.device == "cuda" else {False, True}
        # Where a tensor lies if the code names no device.
        self._unnamed = Place.CARD if trial.is_step and rules else Place.HOST
        self.thread = threading.local()
        self.is_measuring = True
        self.fusion = Fusion(ledger)
        self.run_collective: Callable[[Operator, Any, Any], Any]
        self._operators: dict[Any, Operator] = {}
        self._recipes: dict[Any, Recipe] = {}
        # The newest kernel, if it added two gradients.
        self._gradient_sum: Kernel | None = None
        memories.on_free = self._add_in_place

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled in a dry run, so each kernel is spared the compiler's wrapper."""
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operator = self._operators.get(op) or self._meet(op)
        if _private.mode_count() or not operator.has_tensors:
            # Under another mode, as when DTensor works out shapes, nothing takes memory.
            return op(*args, **kwargs)
        if types and any(kind.__torch_dispatch__ != torch.Tensor.__torch_dispatch__ for kind in types):
            # Such as DTensor, which runs kernels on the plain tensors inside it.
            return NotImplemented
        if operator.is_composite:
            # They arrive whole where autograd is off.
            with self:
                rule = self.composites.get(operator.name)
                return (
                    rule(*args, **kwargs)
                    if rule and is_meta(args[0])
                    else _private.decompose(op, args, kwargs)
                )
        if operator.is_view:
            return op(*args, **kwargs)
        if operator.is_collective:
            return self.run_collective(operator, args, kwargs)
        if operator.is_reshaper:
            result = op(*args, **kwargs)
            self.resized(args[0].untyped_storage(), self._memory(args[0]))
            return result
        if operator.is_read:
            return self._read(operator, args, kwargs)
        if operator.name == "empty" and not args[0] and getattr(self.thread, "names_host", None) is None:
            # No factory asked for it: PyTorch is about to give it a storage of the host's.
            return op(*args, **kwargs)
        if operator.is_lift:
            return self._lift(args[0])
        if _private.ends_a_lift(operator.name, kwargs):
            return args[0]
        return self._run(operator, args, kwargs)

    def _meet(self, op: Any) -> Operator:
        if not _private.schema(op):
            # Such as `torch.cond`, which takes functions.
            self._ledger.miss(CONTROL_FLOW.format(op))
            raise sizes.Unsized
        return self._operators.setdefault(op, Operator(op))

    def _memory(self, tensor: torch.Tensor) -> Memory | None:
        """One that no kernel made, such as a batch from outside or from NumPy, counts from its first use."""
        if memory := self._memories.by_key.get((storage := tensor.untyped_storage())._cdata):
            return memory
        if is_meta(tensor):
            place = Place.NOWHERE if isinstance(tensor, torch.nn.Parameter) else Place.CARD
        elif self._unnamed is Place.HOST and not self._is_on_cpu:
            return None
        else:
            place = self._unnamed
        memory = self._memories.add(storage, place, is_known=_private.is_cpu(tensor))
        self._count(memory, storage.nbytes(), "")
        return memory

    def _count(self, memory: Memory, size: int, operator: str) -> Block | None:
        return self._memories.count(memory, size, self._owners.category(), self._owners.module(), operator)

    def resized(self, storage: torch.UntypedStorage, memory: Memory | None) -> None:
        if memory and storage.nbytes() != (memory.block.bytes if memory.block else 0):
            if memory.values is not None:
                memory.values.resize_(storage.nbytes())
            if block := self._count(memory, storage.nbytes(), "resize"):
                kernel = Kernel(block.born, "resize", block.module, Cost(), [], [block.number], [], 0, True)
                self._ledger.kernels.append(kernel)

    def _lift(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor that was made from Python's numbers or from NumPy."""
        if self._place(CPU, [], [])[0] is Place.CARD:
            self._memories.ensure(tensor)
            return self.__torch_dispatch__(torch.ops.aten._to_copy.default, (), (tensor,), {"device": META})  # type: ignore[no-any-return]
        if self._unnamed is Place.CARD:
            self._memories.ensure(tensor)
        return tensor

    def _place(
        self, device: Any, operands: list[torch.Tensor], memories: list[Memory | None]
    ) -> tuple[Place, bool]:
        """Where a kernel's results lie, and whether the code named that."""
        if device is not None and device.type == "cpu":
            if not operands:
                return Place.HOST if getattr(self.thread, "names_host", False) else self._unnamed, False
            if is_meta(operands[0]):
                return Place.HOST, True
        elif device is not None and (device.type != "meta" or device.index is not None):
            return Place.NOWHERE if device.type == "meta" and device.index else Place.CARD, True
        place = Place.CARD if device is not None and device.type == "meta" else Place.HOST
        is_named = False
        for memory in memories:
            if memory and memory.place is Place.NOWHERE:
                return Place.NOWHERE, False
            if memory and memory.place is Place.CARD:
                place = Place.CARD
                is_named = is_named or bool(memory.block and memory.block.named)
        return Place.NOWHERE if place is Place.CARD and self._is_on_cpu else place, is_named

    def _read(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        """The result of a kernel such as `item`, which gives Python a value."""
        memory = self._memories.of(args[0])
        if self.values.knows(args):
            value = self.values.run(operator, args, kwargs)
            return (
                self._guesses.branch(value) if type(value) is bool and memory and memory.is_made_up else value
            )
        if operator.name != "_local_scalar_dense":
            return self._guesses.branch(args[0] is args[1])
        guess = self.values.guess_of(args[0])
        is_safe = bool(memory and memory.is_guess_safe)
        if type(guess) is float:
            self._guesses.note()
            return guess
        return (
            self._guesses.branch(guess, is_safe)
            if type(guess) is bool
            else self._guesses.number(guess, is_safe)
        )

    def _run(self, operator: Operator, args: Any, kwargs: Any) -> Any:
        operands: list[torch.Tensor] = []
        ignores_floats = operator.is_pointwise or operator.is_grouped
        key = (operator, signature(args, operands, ignores_floats))
        if kwargs:
            if kwargs.get("pin_memory"):
                kwargs["pin_memory"] = False
            key += (*kwargs, signature(kwargs.values(), operands, ignores_floats))  # type: ignore[assignment]
        try:
            memories = [self._memory(tensor) for tensor in operands]
        except NotImplementedError:
            self._ledger.miss(SPARSE.format(operator.op))
            raise sizes.Unsized from None
        is_known = all(memory is None or memory.is_known for memory in memories) or ignores_values(operator)
        written = operator.written(args, kwargs) if operator.writes else []
        if written:
            target = self._memory(written[0])
            place, is_named = target.place if target else Place.HOST, False
        else:
            place, is_named = self._place(kwargs.get("device"), operands, memories)
        is_draw = operator.is_random and self._is_a_draw(operator, args)
        is_on_host = place is Place.HOST and not any(map(is_meta, operands))
        is_host_work = is_on_host and is_known and not self._is_on_cpu and self._unnamed is Place.HOST
        if (
            is_host_work
            and operands
            and not ignores_values(operator)
            and sum(map(torch.numel, operands)) <= MOST_FLOATS
        ):
            return operator.op(*args, **kwargs)

        recipe, real = self._recipes.get(key), None
        if recipe is None:
            recipe, real = self._recipe(operator, args, kwargs, key, operands)
        if recipe.scratch_bytes is None and place is Place.HOST and self.is_measuring:
            self._measure(recipe, operator, args, kwargs, operands)
        is_free = is_on_host and not self._owners.is_working
        is_computed = (
            is_known
            and not is_draw
            and place is not Place.NOWHERE
            and recipe.floats <= (MOST_HOST_FLOATS if is_free else MOST_FLOATS)
            and recipe.integers <= (MOST_HOST_INTEGERS if is_free else MOST_INTEGERS)
            and (is_free or ignores_values(operator) or not any(map(is_vast, operands)))
        )
        is_made_up = is_known and any(memory and memory.is_made_up for memory in memories)
        if is_computed and real is None:
            real = self._compute(operator, args, kwargs, is_made_up)
        made: list[torch.Tensor] = []
        if is_on_host and real is not None and is_known and not ignores_values(operator):
            result = real[0]
            new = []
            for tensor in tensors_in(result):
                if all(tensor is not other for other in operands) and not self._memories.of(tensor):
                    made.append(tensor)
                    new.append(self._memories.add(tensor.untyped_storage(), place, True))
        else:
            result = recipe.make(operands, CPU if place is Place.HOST else META, made)
            new = [self._memories.add(tensor.untyped_storage(), place, False) for tensor in made]
            if real is None:
                if recipe.integers or written or operator.name in CHOICES:
                    self._guess(operator, args, kwargs, result, made + written)
            else:
                result = self._keep(operator, result, real[0], made, is_known, is_made_up)
        if operator.name == "embedding" and real is None:
            self.values.check_rows(args[0], args[1])
        if operator.name.endswith("_") or "out" in kwargs:
            for tensor in written:
                self.resized(tensor.untyped_storage(), self._memories.of(tensor))
        if place is self._memories.counted:
            self._note(operator, recipe, operands, memories, zip(made, new), written, is_named)
        return result

    def _is_a_draw(self, operator: Operator, args: Any) -> bool:
        """One random float, such as decides whether a layer is skipped."""
        if operator.name == "rand":
            return all(size == 1 for size in args[0]) and self._guesses.is_drawing_for_a_step()
        return operator.name == "uniform_" and args[0].numel() == 1 and self._guesses.is_drawing_for_a_step()

    def _compute(self, operator: Operator, args: Any, kwargs: Any, is_made_up: bool) -> tuple[Any] | None:
        """None if only the CPU cannot, or made-up values are at fault."""
        try:
            return (self.values.run(operator, args, kwargs),)
        except (RuntimeError, IndexError) as error:
            if (
                is_made_up
                or not operator.is_own
                or "not implemented" in str(error)
                or type(error) is NotImplementedError
            ):
                return None
            raise

    def _recipe(
        self, operator: Operator, args: Any, kwargs: Any, key: Any, operands: list[torch.Tensor]
    ) -> tuple[Recipe, tuple[Any] | None]:
        """The results too, if it took a real run to find their layouts."""
        shapes = [tensor.shape for tensor in operands]
        twins, named = on_meta(args, kwargs)
        has_mask = operator.name == "index" and any(part.element_size() == 1 for part in operands[1:])
        try:
            if has_mask or operator.name in sizes.DECIDED_BY:
                raise NotImplementedError
            if operator.is_grouped and operator.returns_nothing:
                result = None
            elif rule := self._results.get(operator.name):
                result = rule(**operator.named(twins, named))
            else:
                result = operator.op(*twins, **named)
        except (RuntimeError, NotImplementedError) as error:
            if not (
                operator.is_shaped_by_data and operator.name != "index" or _private.lacks_meta_rule(error)
            ):
                raise
            if operator.writes:
                result = None if operator.returns_nothing else operator.written(twins, named)[0]
            else:
                result, is_true = sizes.of(operator, args, kwargs, self.values, self._ledger)
                return Recipe.of(operator, args, kwargs, result, shapes), (result,) if is_true else None
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in tensors_in(result)):
            self._ledger.miss(SPARSE.format(operator.op))
            raise sizes.Unsized
        recipe = self._recipes[key] = Recipe.of(operator, twins, named, result, shapes)
        if self._is_on_cpu and cpu.is_measurable(operator, operands):
            recipe.scratch_bytes = None
        elif rule := self._scratch.get(operator.name):
            recipe.scratch_bytes = rule(**operator.named(twins, named))
        return recipe, None

    def _measure(
        self, recipe: Recipe, operator: Operator, args: Any, kwargs: Any, operands: list[torch.Tensor]
    ) -> None:
        matters = (
            bytes_of(operands) >= MEASURED_SHARE * self._ledger.peak_bytes and self._ledger.phase != "loading"
        )
        if matters or cpu.decides_layouts(operator, operands):
            cpu.measure(recipe, operator, *on_meta(args, kwargs))

    def _keep(
        self, operator: Operator, result: Any, real: Any, made: list[Any], is_known: bool, is_made_up: bool
    ) -> Any:
        for tensor, values in zip(tensors_in(result), tensors_in(real)):
            if any(tensor is new for new in made) and (is_known or not is_float(tensor)):
                self.values.keep(tensor, values, is_made_up)
        if operator.name == "_pack_padded_sequence":
            # Its counts stay on the host, where PyTorch reads them without a kernel.
            self._memories.ensure(real[1])
            return result[0], real[1]
        return result

    def _guess(
        self, operator: Operator, args: Any, kwargs: Any, result: Any, changed: list[torch.Tensor]
    ) -> None:
        if operator.name == "_amp_foreach_non_finite_check_and_unscale_":
            # GradScaler's flag stays clear, or it would skip the optimiser.
            changed = args[0]
        for tensor in changed:
            memory = self._memories.ensure(tensor)
            if not is_float(tensor):
                self.values.guess(operator, args, kwargs, tensor, memory)
            memory.forget()
        if operator.name in CHOICES and not operator.writes:
            self.values.choose(operator, args, kwargs, result, self._owners.is_working)

    def _note(
        self,
        operator: Operator,
        recipe: Recipe,
        operands: list[torch.Tensor],
        memories: list[Memory | None],
        made: Any,
        written: list[torch.Tensor],
        is_named: bool,
    ) -> None:
        owners = self._owners
        if (
            owners.awaits_pass
            and torch.is_grad_enabled()
            and any(tensor.requires_grad for tensor in operands)
        ):
            self._refuse_outside_weights(operator, operands)
            # Weights are also moved, cast and sharded outside any pass.
            if recipe.cost.flops:
                owners.begin_pass(is_training=True)
        module = owners.module()
        category = owners.category()
        blocks = []
        for tensor, memory in made:
            if block := self._memories.count(
                memory, tensor.untyped_storage().nbytes(), category, module, operator.name
            ):
                block.named = block.born if is_named else None
                blocks.append(block.number)
                if self._ledger.growth:
                    self._inherit_extra(operator, operands, memories, tensor, memory)
        if operator.name in PRODUCTS and owners.is_in_backward() not in self._blas_threads:
            self._blas_threads.add(owners.is_in_backward())
            self._ledger.allocate(
                cuda.BLAS_WORKSPACE_BYTES, "temporaries", "(cuBLAS)", "cuBLAS", self._ledger.stack()
            )
        reads = list({memory.block.number: None for memory in memories if memory and memory.block})
        modifies = [
            memory.block.number for memory in map(self._memories.of, written) if memory and memory.block
        ]
        kernel = Kernel(
            self._ledger.clock,
            operator.name,
            module,
            recipe.cost,
            reads,
            blocks,
            list(dict.fromkeys(modifies)),
            recipe.scratch_bytes or 0,
            operator.is_collective,
        )
        self._ledger.kernels.append(kernel)
        self.fusion.note(operator)
        is_sum = (
            operator.name == "add"
            and blocks
            and reads
            and owners.is_in_backward()
            and operands[0]._base is None
        )
        self._gradient_sum = kernel if is_sum else None

    def note_collective(
        self, operator: Operator, args: Any, result: Any, written: list[torch.Tensor]
    ) -> None:
        operands = tensors_in(args)
        memories = [self._memory(tensor) for tensor in operands]
        made = [tensor for tensor in tensors_in(result) if all(tensor is not other for other in operands)]
        place = self._place(None, operands, memories)[0]
        new = [(tensor, self._memories.add(tensor.untyped_storage(), place, False)) for tensor in made]
        if place is self._memories.counted:
            self._note(operator, Recipe(None, Cost(), 0, 0), operands, memories, new, written, True)

    def _refuse_outside_weights(self, operator: Operator, operands: list[torch.Tensor]) -> None:
        """Its gradient would lie on the card, and autograd would refuse that."""
        for tensor in operands:
            memory = self._memories.of(tensor)
            is_adopted = memory and memory.place is Place.CARD and not is_meta(tensor)
            if is_adopted and tensor.requires_grad and operator.name != "_to_copy":
                raise Error(OUTSIDE_WEIGHT.format(list(tensor.shape)))

    def _inherit_extra(
        self,
        operator: Operator,
        operands: list[Any],
        memories: list[Memory | None],
        result: Any,
        memory: Memory,
    ) -> None:
        """What joins or transforms the results of a loop would be larger by those of its skipped iterations."""
        sources = [
            (tensor, source.extra) for tensor, source in zip(operands, memories) if source and source.extra
        ]
        if not sources or not memory.block:
            return
        if operator.name in ("cat", "stack"):
            share = sum(extra.bytes for _, extra in sources) / bytes_of(operands)
        elif sources[0][0].shape[:1] == result.shape[:1] and sources[0][1].operator in ("cat", "stack"):
            share = sources[0][1].bytes / bytes_of(sources[0][0])
        else:
            return
        block = memory.block
        memory.extra = self._ledger.allocate(
            int(block.bytes * share), block.category, block.module, "cat", block.stack
        )
        memory.extra.is_extra = True

    def _add_in_place(self, freed: Block) -> None:
        """Autograd adds to a gradient in place if it is no view and nothing else holds it, but never while it is watched."""
        if (adding := self._gradient_sum) and freed.number == adding.reads[0]:
            total = self._ledger.blocks[adding.makes[0]]
            if total.bytes == freed.bytes:
                freed.freed = total.born
                self._gradient_sum = None
