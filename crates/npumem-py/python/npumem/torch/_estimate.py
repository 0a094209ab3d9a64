"""What a training step needs, with no device and no weights."""

import html
import math
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import SupportsFloat

import torch

from .. import _commands
from .._answer import Answer, without_folder
from .._native import Error, parse_size, rough_size, usable_bytes
from . import _dry_run
from ._dry_run import data_parallel, files
from ._dry_run.step import CATEGORIES, Step

MakeStep = Callable[[], Callable[[], object]]
MODULES_SHOWN = 8
# Copies to the host below this share of the peak are logging, and not offloading.
OFFLOADING_SHARE = 0.01
OFFLOADING = (
    "The code copies tensors to the host, as offloading does. They count as on the card, and so does what is made "
    "from them, so the real step may need far less."
)
DEFAULT_ALLOCATOR = "the default allocator"
EXPANDABLE_SEGMENTS = "expandable segments"
NOT_COUNTED = "Not counted: scratch inside kernels, such as a convolution's workspace, and the buffers of communication libraries."
NOT_COUNTED_ON_CPU = (
    "Not counted: scratch inside kernels, except for convolutions, LSTMs and fused encoder layers."
)


class Estimate:
    """The memory of a steady step. It is a model's estimate.

    `by_category` and `by_module` each add up to `peak_live_bytes`. With a capacity, it is true if the step fits.
    """

    def __init__(self, step: Step, device: str, capacity: int | None) -> None:
        self._step = step
        live = step.live_at_peak()
        self.device = device
        self._is_on_cpu = device.startswith("cpu")
        self.peak_live_bytes = sum(block.bytes for block in live)
        self.build_peak_bytes = step.build_peak_bytes
        self.first_step_peak_bytes = step.first_step_peak_bytes
        self.needed_bytes = step.needed_bytes
        self.by_category: dict[str, int] = dict.fromkeys(CATEGORIES, 0)
        by_module: Counter[str] = Counter()
        for block in live:
            self.by_category[block.category] += block.bytes
            by_module[block.module] += block.bytes
        self.by_module = dict(by_module.most_common())
        self.assumptions = [*step.assumptions, NOT_COUNTED_ON_CPU if self._is_on_cpu else NOT_COUNTED]
        if step.offloaded_bytes > OFFLOADING_SHARE * self.peak_live_bytes:
            self.assumptions.append(OFFLOADING)
        if step.growth_bytes() > 0:
            self.assumptions.append(
                f"The step leaves {rough_size(step.growth_bytes())} more behind than it found. If every step does, later ones need more."
            )
        self.capacity_bytes = capacity
        self.reserve_bytes = 0 if capacity is None or self._is_on_cpu else capacity - usable_bytes(capacity)
        self.fits = None if capacity is None else self.needed_bytes <= self.usable_bytes

    @property
    def usable_bytes(self) -> int:
        """The capacity, less what a card keeps for its runtime and for collectives."""
        return (self.capacity_bytes or 0) - self.reserve_bytes

    def __bool__(self) -> bool:
        return self.fits is not False

    def save_recording(self, path: str | os.PathLike[str]) -> None:
        """Writes the step as a memory snapshot, for `replay`, `plan` and PyTorch's viewer."""
        files.write_whole(path, files.snapshot(self._step))

    def save_graph(self, path: str | os.PathLike[str]) -> None:
        """Writes the step as graph JSON with costs. Plan it with `--donate-inputs`."""
        files.write_whole(path, files.graph(self._step))

    @cached_property
    def replay(self) -> Answer:
        """What each allocator would need for the step, and the lines that hold the memory."""
        with tempfile.TemporaryDirectory() as folder:
            self.save_recording(path := Path(folder) / "step")
            answer = _commands.replay(path, capacity=None if self.fits is None else self.usable_bytes)
            return without_folder(answer, folder)

    @cached_property
    def recomputation(self) -> Answer | None:
        """If the step does not fit: the plan that runs kernels again so that it does, or why there is none."""
        if self.fits is not False:
            return None
        with tempfile.TemporaryDirectory() as folder:
            self.save_graph(path := Path(folder) / "step")
            flags = {"recompute": True, "replay_random": True, "donate_inputs": True}
            answer = _commands.plan(path, capacity=self.usable_bytes, profile="aligned", **flags)
            return without_folder(answer, folder)

    @cached_property
    def verdict_text(self) -> str | None:
        """The verdict in words, if there is a capacity."""
        if self.fits is None:
            return None
        margin = rough_size(abs(self.usable_bytes - self.needed_bytes))
        if self.fits and self.build_peak_bytes > self.usable_bytes:
            place = (
                "That does not fit."
                if self._is_on_cpu
                else "If that is on the card, the job runs out of memory."
            )
            return (
                f"The step fits, with {margin} to spare, but building the model holds {rough_size(self.build_peak_bytes)}. "
                f'{place} Build it on "meta", and shard or cast it before `to_empty`. {self._allocators()}'
            ).strip()
        if self.fits:
            return f"Fits, with {margin} to spare. {self._allocators()}".strip()
        if OFFLOADING in self.assumptions:
            return f"Not known to fit: with nothing offloaded, it needs {margin} too much. {OFFLOADING}"
        return f"Does not fit: it needs {margin} too much. {self._way_to_fit()}"

    def _allocators(self) -> str:
        if self._is_on_cpu:
            return ""
        allocator = allocator_that_fits(self)
        if allocator == DEFAULT_ALLOCATOR:
            return "A model of the default allocator fits too."
        if allocator == EXPANDABLE_SEGMENTS:
            return "By their models, the default allocator does not fit and expandable segments do."
        return "That is for live bytes: by their models, neither the default allocator nor expandable segments fit."

    def _way_to_fit(self) -> str:
        lasting = self.by_category["parameters"] + self.by_category["optimizer_state"]
        if lasting > self.usable_bytes:
            return f"Recomputation cannot help, as parameters and optimiser state alone take {rough_size(lasting)}."
        passes = self._step.passes
        if not passes.has_backward:
            return "`npumem.torch.backend` cannot help, as the step has no backward pass."
        if passes.peak_outside_bytes > self.usable_bytes:
            return (
                f"Recomputation cannot help, as the step needs {rough_size(passes.peak_outside_bytes)} outside its "
                "forward and backward pass. If that is the optimiser, `fused=True` or `foreach=False` may need less."
            )
        if passes.has_recurrent_layers:
            return (
                "`npumem.torch.backend` is not advised, as PyTorch does not compile RNN, GRU or LSTM layers. "
                "Try checkpointing each layer."
            )
        plan = self.recomputation
        assert plan is not None
        if not plan.fits:
            return f"With recomputation: {plan.verdict_text}"
        reach = (
            f"Recomputation would reach {rough_size(plan.needed_bytes)}, for {plan.extra_percent:.1f}% more time "
            "by a cost model with no fusion."
        )
        if passes.has_collectives:
            return f"{reach} Collectives may break a compiled graph, so try checkpointing each layer."
        budget = self.usable_bytes - passes.held_before_bytes
        if budget < passes.gradient_bytes:
            return (
                f"`npumem.torch.backend` cannot help: {rough_size(passes.held_before_bytes)} is held when a forward pass "
                f"begins, and it adds all {rough_size(passes.gradient_bytes)} of the gradients at once."
            )
        advice = [
            reach,
            f'Compile the model and its loss as one graph, with `npumem.torch.backend("{_size_to_type(budget)}")`.',
        ]
        if data_parallel.NOTE in self.assumptions:
            advice.append("Set `torch._dynamo.config.optimize_ddp = False`, or PyTorch breaks that graph.")
        if not self._is_on_cpu:
            advice.append("That budget leaves no room for kernels' scratch or the allocator's waste.")
        return " ".join(advice)

    def _module_groups(self) -> list[tuple[str, int]]:
        groups: Counter[str] = Counter()
        for module, size in self.by_module.items():
            groups[re.sub(r"\.\d+(?=\.|$)", ".*", module)] += size
        return groups.most_common(MODULES_SHOWN)

    def __repr__(self) -> str:
        def share(name: str, size: int) -> str:
            return f"  {rough_size(size):>11} {size / max(1, self.peak_live_bytes):>7.1%}  {name}"

        lines = [
            f"A steady step on {self.device}, estimated with no device: peak {rough_size(self.peak_live_bytes)}"
        ]
        lines += [share(name, size) for name, size in self.by_category.items()]
        lines += [
            "",
            "The largest modules at the peak",
            *(share(*group) for group in self._module_groups()),
            "",
        ]
        if self.build_peak_bytes > self.needed_bytes:
            lines.append(f"Building the model holds more: {rough_size(self.build_peak_bytes)}.")
        if self.first_step_peak_bytes > self.peak_live_bytes:
            lines.append(f"The first step needs more: {rough_size(self.first_step_peak_bytes)}.")
        if self.needed_bytes > max(self.peak_live_bytes, self.first_step_peak_bytes):
            lines.append(
                f"With kernels' scratch, as measured on this CPU, it needs {rough_size(self.needed_bytes)}."
            )
        lines += self.assumptions
        if self.capacity_bytes is not None:
            sizes = (
                rough_size(size) for size in (self.capacity_bytes, self.reserve_bytes, self.usable_bytes)
            )
            lines += [
                "",
                "Capacity {}, less a reserve of {}, leaves {}.".format(*sizes),
                str(self.verdict_text),
            ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return notebook_page(repr(self), self)


def notebook_page(text: str, estimate: Estimate) -> str:
    """A step that holds no memory has no replay."""
    page = estimate.replay._repr_html_() if estimate.peak_live_bytes else None
    return f'<pre style="white-space:pre-wrap">{html.escape(text)}</pre>{page or ""}'


def _size_to_type(size: int) -> str:
    """Rounded down, by less than 1%."""
    for unit, shift in [("MiB", 20), ("KiB", 10)]:
        if size >> shift >= 100:
            return f"{size >> shift}{unit}"
    return str(size)


def allocator_that_fits(estimate: Estimate) -> str | None:
    """For a card, by the models of the framework's allocator."""
    model = "torch_npu" if estimate.device.startswith("npu") else "pytorch"
    if estimate.replay[f"{model}_model"].fits:
        return DEFAULT_ALLOCATOR
    return EXPANDABLE_SEGMENTS if estimate.replay[f"{model}_expandable_model"].fits else None


def size_of(capacity: float | str) -> int:
    if isinstance(capacity, str):
        return parse_size(capacity)
    if not isinstance(capacity, SupportsFloat) or not math.isfinite(capacity):
        raise Error(f"`{capacity}` is no size; give bytes, or a size such as '8GiB'")
    return parse_size(str(int(capacity)))


def estimate(
    make_step: MakeStep, device: str | torch.device = "npu", *, capacity: float | str | None = None
) -> Estimate:
    """The memory of a steady step on `device`: "npu", "cuda" or "cpu".

    `make_step()` builds the model and its optimiser, and returns a function that runs one step. It runs on tensors
    that have shapes and no data, so build a model from its configuration and load no weights.
    """
    capacity_bytes = None if capacity is None else size_of(capacity)
    return Estimate(_dry_run.run(make_step, str(device)), str(device), capacity_bytes)
