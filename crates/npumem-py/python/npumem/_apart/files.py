"""Keeps this process's writes, renames and removals from the user's files, while it still sees its own."""

import fcntl
import os
import shutil
import stat
import sys
import tempfile
from contextlib import suppress

from .. import _native
from .shadow import Shadow

UNGUARDED = "NPUMEM_UNGUARDED"
NO_GUARD = (
    "this system cannot keep a dry run from your files, as it allows neither mount namespaces nor Landlock "
    f"(Linux 5.13). Set {UNGUARDED}=1 to run with only Python's own writes redirected"
)
DEVICES = ["/dev/null", "/dev/zero", "/dev/tty", "/dev/pts"]


def protect(scratch: str, kept: set[int]) -> None:
    """`scratch` is an empty folder. Every open file but those in `kept` stops being the parent's."""
    is_linux = sys.platform == "linux"
    if is_linux:
        _native.leave_parent()
    inherited = [number for number in map(int, os.listdir("/dev/fd")) if number not in kept]
    is_covered = is_linux and _cover(scratch)
    # In a folder that is covered, this is a new one.
    os.makedirs(temporary := os.path.join(scratch, "tmp"))
    os.environ["TMPDIR"] = tempfile.tempdir = temporary
    for number in inherited:
        with suppress(OSError):
            _detach(number)
    if not is_covered:
        if not (is_linux and _native.forbid_writes([scratch, *DEVICES])) and not os.environ.get(UNGUARDED):
            raise _native.Error(NO_GUARD)
        Shadow(scratch).start()


def _cover(scratch: str) -> bool:
    try:
        _native.cover_files(scratch)
    except OSError:
        # Docker's default settings forbid it.
        return False
    return True


def _detach(number: int) -> None:
    """A descriptor shares its file and its position with the parent's, so it gets one of its own."""
    kind = os.fstat(number).st_mode
    access = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE
    name = f"/dev/fd/{number}"
    if stat.S_ISDIR(kind):
        own = os.open(os.readlink(name), os.O_RDONLY)
    elif not stat.S_ISREG(kind):
        own = os.open(os.devnull, os.O_RDWR)
    else:
        if access == os.O_RDONLY:
            own = os.open(name, os.O_RDONLY)
        else:
            with (
                tempfile.TemporaryFile() as copy,
                open(name if access == os.O_RDWR else os.devnull, "rb") as real,
            ):
                shutil.copyfileobj(real, copy)
                own = os.dup(copy.fileno())
        os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(own, number, inheritable=False)
    os.close(own)
