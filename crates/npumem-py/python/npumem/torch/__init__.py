"""PyTorch on npumem: will a step fit, make it fit, and run it on our pool."""

from .._estimate import Estimate
from ._estimate import Fit, estimate, fit
from ._fit import Plan, make_fit, plans
from ._fit.compiled import Backend, backend
from ._pool import Stats, empty_cache, install, reset_peaks, stats

__all__ = [
    "Backend",
    "Estimate",
    "Fit",
    "Plan",
    "Stats",
    "backend",
    "empty_cache",
    "estimate",
    "fit",
    "install",
    "make_fit",
    "plans",
    "reset_peaks",
    "stats",
]
