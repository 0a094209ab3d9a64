"""PyTorch on npumem: will a step fit, make it fit, and run it on our pool."""

from ._capi import Stats
from ._pool import empty_cache, install, reset_peaks, stats

__all__ = ["Stats", "empty_cache", "install", "reset_peaks", "stats"]
