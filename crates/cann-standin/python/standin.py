"""Imports the real torch_npu on the stand-in for CANN, which must be on LD_LIBRARY_PATH.

Set TORCH_DEVICE_BACKEND_AUTOLOAD=0, so that importing torch does not import torch_npu too early.
"""

import ctypes
import importlib
import subprocess
import tempfile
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


def import_torch_npu() -> ctypes.CDLL:
    """Returns the stand-in, for its switches and counters."""
    root = Path(torch.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/forget.so"
        command = ["c++", "-std=c++20", "-shared", "-fPIC", "-xc++", "-", "-o", built]
        command += [f"-I{root / 'include'}", f"-L{root / 'lib'}", "-lc10"]
        subprocess.run(command, input=FORGET_CUDA_OPTIONS, text=True, check=True)
        ctypes.CDLL(built).forget()
    library = ctypes.CDLL("libascendcl.so")
    library.standinSetCapacity.argtypes = [ctypes.c_size_t]
    library.standinDelayCopies.argtypes = [ctypes.c_uint64]
    importlib.import_module("torch_npu")
    return library
