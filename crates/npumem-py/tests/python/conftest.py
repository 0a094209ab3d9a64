import os
from contextlib import nullcontext
from functools import partial

import pytest


@pytest.fixture(scope="module")
def training_device():
    """The CPU, or the card that NPUMEM_TEST_CARD names."""
    # Most test files must not load these.
    import architectures
    import torch
    from training import train

    torch.set_num_threads(1)
    if card := os.environ.get("NPUMEM_TEST_CARD"):
        # The usual workspaces are larger than these models.
        os.environ.update(CUBLAS_WORKSPACE_CONFIG=":16:8", CUBLASLT_WORKSPACE_SIZE="128")
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.set_default_device(card)
        train(architectures.ALL["llama"])


@pytest.fixture(scope="module")
def one_dry_run():
    """Each refusal would take seconds to start its own."""
    from npumem.torch._fit import sizer

    with sizer.Interpreter() as interpreter, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizer, "Interpreter", partial(nullcontext, interpreter))
        yield


@pytest.fixture
def slow_link(monkeypatch):
    """Kernels then run again wherever they can."""
    from npumem.torch._fit import link

    monkeypatch.setattr(link.Link, "speed", lambda *_: 1e6)
