"""An allocator can be installed only once in a process, so each measurement gets a fork."""

import multiprocessing
import sys
from collections.abc import Callable


def run_in_fork(work: Callable[..., None], *arguments: object) -> None:
    """Ends this process too if the fork fails."""
    child = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    child.start()
    child.join()
    if child.exitcode != 0:
        sys.exit(1)
