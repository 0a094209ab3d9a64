"""PyTorch on npumem: will a step fit, make it fit, and run it on our pool."""

from ._backend import Backend, backend
from ._estimate import Estimate, estimate
from ._fit import Fit, fit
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
