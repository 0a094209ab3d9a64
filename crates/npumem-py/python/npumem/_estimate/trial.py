"""What is asked of one dry run, and what it reports. Neither needs PyTorch."""

from dataclasses import dataclass, field
from typing import Any, Literal

Device = Literal["npu", "cuda", "cpu"]
# A file and a line.
Site = tuple[str, int]


@dataclass(frozen=True)
class Trial:
    device: Device
    # What the code is told of its card.
    card_name: str
    card_bytes: int
    # What is being tried, in a search for the largest.
    value: int | None = None
    # When it is stopped.
    seconds: float = 0
    # A script and its arguments, or else a model and its recipe, or else the code is a `make_step`.
    command: list[str] = field(default_factory=list)
    model: dict[str, Any] | None = None
    ranks: int | None = None
    # What a remedy changes: settings that are no flags, whether gradients stay from batch to batch, and layers.
    settings: dict[str, int] = field(default_factory=dict)
    accumulates: bool = False
    checkpoints: bool = False
    # That of `make_fit`, if the job is to run under it, and the speed of a copy to the host.
    budget: int | None = None
    link_bytes_per_second: float = 0
    # A script is ended after so many steps of its optimiser.
    most_steps: int | None = None
    # Even "cpu" names the card, for a step that would otherwise leave it empty.
    is_all_on_card: bool = False
    # The branches on made-up values that go the other way.
    flipped: frozenset[Site] = frozenset()
    # Made-up integers are large, to show whether they decide a size.
    has_large_numbers: bool = False
    # A size that depends on data is the least that it can be, and not the most.
    has_least_sizes: bool = False
    # No loop is cut short.
    is_long_way: bool = False

    @property
    def is_step(self) -> bool:
        """In a step, a tensor that names no device is on the card."""
        return not self.command


@dataclass
class Report:
    # As `mem_analysis::Observed` reads it.
    observed: dict[str, Any]
    peak_bytes: int
    # What it needs even if all that may count too much counts nothing.
    least_bytes: int
    # The branches on made-up values of which only one side was seen, in order.
    branches: list[Site] = field(default_factory=list)
    # Where a made-up number that has no bound was read.
    numbers: list[Site] = field(default_factory=list)
    has_weights_on_card: bool = True
    # Those of the iterations that were not run.
    skipped_kernels: int = 0
    is_stopped: bool = False
    # What ended the run early.
    failure: Any = None
