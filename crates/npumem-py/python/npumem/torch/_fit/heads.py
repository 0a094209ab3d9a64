"""A model's heads, whose logits are lazy for as long as the loss is chunked."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from .hosted import Hosted
from .link import Link
from .logits import LazyHead
from .watcher import quiet

# A smaller head is no vocabulary.
FEWEST_CLASSES = 1000


def _heads_of(model: nn.Module) -> list[nn.Linear]:
    """The layers that give logits. To take another for one costs only a little time."""
    linears = [it for it in model.modules() if type(it) is nn.Linear]
    parts: list[Any] = [it for it in model.modules() if hasattr(type(it), "get_output_embeddings")]
    named = [it.get_output_embeddings() for it in parts]
    widest = max(reversed(linears), key=lambda it: it.out_features, default=None)
    return [it for it in linears if (it in named or it is widest) and it.out_features >= FEWEST_CLASSES]


class Heads:
    def __init__(self, model: nn.Module, on_whole_logits: Callable[[int], None]) -> None:
        self.layers = _heads_of(model)
        self._lazy = [LazyHead(it, on_whole_logits) for it in self.layers]

    def working_bytes(self) -> int:
        return max((it.working_bytes() for it in self._lazy), default=0)

    def take_logits_bytes(self) -> int:
        """What ordinary losses would have held since this was last asked."""
        total = sum(it.logits_bytes for it in self._lazy)
        for head in self._lazy:
            head.logits_bytes = 0
        return total

    @contextmanager
    def lazy(self, untaped: Callable[[], Any]) -> Iterator[None]:
        with ExitStack() as stack:
            for head in self._lazy:
                stack.callback(head.install(untaped))
            yield

    def keep_logits(self, link: Link) -> None:
        """Those that are still around can be computed after their weights have changed or gone."""
        for source in [it for head in self._lazy for it in head.sources]:
            with quiet, torch.no_grad():
                source.keep_weights(lambda it: it if isinstance(it, Hosted) else Hosted.of(it, link))
