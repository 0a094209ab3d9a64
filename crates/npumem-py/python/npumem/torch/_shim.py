"""Compiles and loads the C++ that joins the pool to PyTorch.

PyTorch's allocator interfaces are outside its stable ABI, so a shim is built against the installed headers.
"""

import hashlib
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import torch

from .. import _native

SOURCES = Path(__file__).parent / "shims"
TESTED_VERSIONS = "2.7.1, 2.10, 2.13 and 2.14"
SHOWN_COMPILER_CHARACTERS = 3000


def load(name: str, packages: Sequence[ModuleType], libraries: Sequence[str] = ()) -> _native.Shim:
    """The shim `name`, for these packages and their libraries."""
    flags = ["-std=c++20", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-w"]
    # Inline code in torch_npu's headers calls functions that it does not export. This drops that code.
    flags += ["-fvisibility=hidden", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
    flags.append(f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}")
    for package in packages:
        root = Path(package.__path__[0])
        flags += [f"-I{root / 'include'}", f"-L{root / 'lib'}"]
        # Where torch_npu keeps its copy of CANN's headers.
        flags += [f"-I{folder}" for folder in root.glob("include/third_party/*/inc")]
    python_headers = Path(sysconfig.get_path("include"))
    flags.append(f"-I{python_headers}")
    flags += [f"-l{library}" for library in (*libraries, "torch_cpu", "c10")]
    versions = ", ".join(f"{package.__name__} {package.__version__}" for package in packages)
    source = SOURCES / f"{name}.cpp"
    inputs: list[object] = [
        versions,
        torch.version.git_version,
        os.uname().machine,
        sys.version,
        (python_headers / "Python.h").exists(),
        flags,
        _native.C_HEADER,
    ]
    inputs += [file.read_bytes() for file in (source, *sorted(SOURCES.glob("*.h")))]
    built = _cache() / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}.so"
    if not built.exists():
        _compile(source, flags, versions, built)
    try:
        return _native.Shim(_native.__file__, built)
    except _native.Error as error:
        raise _native.Error(
            f"cannot load npumem's allocator for {versions}: {error}; delete that file to build it again"
        ) from error


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "npumem"


def _compile(source: Path, flags: Sequence[str], versions: str, built: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    try:
        built.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=built.parent)
    except OSError as error:
        raise _native.Error(
            f"cannot write to {built.parent}: {error.strerror}; name another folder in XDG_CACHE_HOME"
        ) from error
    # Built apart and renamed, because the other ranks of a job do the same.
    with scratch as folder:
        Path(folder, "npumem.h").write_text(_native.C_HEADER, encoding="utf-8")
        draft = Path(folder, built.name)
        command = [*compiler, str(source), f"-I{folder}", *flags, "-o", str(draft)]
        try:
            ran = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        except OSError as error:
            raise _native.Error(
                f"cannot run `{compiler[0]}`: {error.strerror}; the first `install` needs a C++20 compiler, "
                "so install g++ or name one in CXX"
            ) from error
        if ran.returncode != 0:
            raise _native.Error(
                f"`{compiler[0]}` cannot build npumem's allocator for {versions}; it needs C++20, and is tested "
                f"with versions {TESTED_VERSIONS}:\n{ran.stderr[:SHOWN_COMPILER_CHARACTERS]}"
            )
        draft.replace(built)
