"""PyTorch on npumem: will a step fit, make it fit, and run it on our pool."""

from .._estimate import Estimate
from ._backend import Backend, backend
from ._estimate import Fit, estimate, fit
from ._pool import Stats, empty_cache, install, reset_peaks, stats

__all__ = [
    "Backend",
    "Estimate",
    "Fit",
    "Stats",
    "backend",
    "empty_cache",
    "estimate",
    "fit",
    "install",
    "reset_peaks",
    "stats",
]
