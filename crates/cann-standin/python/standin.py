"""Imports the real torch_npu on the stand-in for CANN, which must be first on LD_LIBRARY_PATH.

Set TORCH_DEVICE_BACKEND_AUTOLOAD=0, so that importing torch does not import torch_npu too early.
"""

import ctypes
import importlib
import os
import subprocess
import warnings
from pathlib import Path

import torch

# A CUDA build of torch has registered these options already, and torch_npu aborts on a duplicate.
FORGET_CUDA_OPTIONS = """
#if __has_include(<c10/core/AllocatorConfig.h>)
#include <c10/core/AllocatorConfig.h>
#define FORGET c10::CachingAllocator::AcceleratorAllocatorConfig::getMutableKeys().erase
#else
#define FORGET
#endif
extern "C" void forget() {
  FORGET("pinned_reserve_segment_size_mb");
  FORGET("per_process_memory_fraction");
}
"""

_kernels = torch.library.Library("aten", "IMPL")


def _fill_by_copy(tensor: torch.Tensor, value: float) -> torch.Tensor:
    return tensor.copy_(torch.full(tensor.shape, value, dtype=tensor.dtype))


def _forget_cuda_options() -> None:
    """It is compiled once, beside the stand-in."""
    root = Path(torch.__file__).parent
    folder = Path(os.environ["LD_LIBRARY_PATH"].split(os.pathsep)[0])
    built = folder / f"forget-{torch.__version__}.so"
    if not built.exists():
        draft = folder / f"forget-{os.getpid()}"
        command = ["c++", "-std=c++20", "-shared", "-fPIC", "-xc++", "-", "-o", str(draft)]
        command += [f"-I{root / 'include'}", f"-L{root / 'lib'}", "-lc10"]
        subprocess.run(command, input=FORGET_CUDA_OPTIONS, text=True, check=True)
        draft.replace(built)
    ctypes.CDLL(str(built)).forget()


def import_torch_npu() -> ctypes.CDLL:
    """Returns the stand-in, for its switches and counters."""
    _forget_cuda_options()
    library = ctypes.CDLL("libascendcl.so")
    library.standinSetCapacity.argtypes = [ctypes.c_size_t]
    library.standinDelayCopies.argtypes = [ctypes.c_uint64]
    importlib.import_module("torch_npu")
    # Before 2.13, a graph's capture and replay fill in the generator's state, which would take a kernel.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _kernels.impl("fill_.Scalar", _fill_by_copy, "PrivateUse1")
    return library
