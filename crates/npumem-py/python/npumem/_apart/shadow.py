"""Where the kernel cannot cover the files: Python's writes go to a shadow folder, and its reads look there first."""

import builtins
import errno
import functools
import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import wrapt

READERS = ("stat", "lstat", "access", "readlink", "chdir")
CHANGERS = ("chmod", "chown", "utime", "truncate", "setxattr")
OTHERS = (
    "open",
    "mkdir",
    "listdir",
    "scandir",
    "rename",
    "replace",
    "remove",
    "unlink",
    "rmdir",
    "symlink",
    "link",
)
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT

# Native code that takes a path: its module, its name, the place of that argument, and whether it writes there.
NATIVE = [
    ("sqlite3", "connect", 0, True),
    ("torch", "save", 1, True),
    ("torch.jit", "save", 1, True),
    ("torch.jit", "load", 0, False),
    ("safetensors.torch", "save_file", 1, True),
    ("safetensors.torch", "load_file", 0, False),
    ("tokenizers", "Tokenizer.save", 0, True),
    ("pyarrow", "memory_map", 0, False),
]


class Shadow:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._root = os.path.join(scratch, "shadow")
        self._real = SimpleNamespace(
            **{name: getattr(os, name, None) for name in READERS + CHANGERS + OTHERS}
        )
        self._open = io.open
        # Real files and folders that count as gone.
        self._removed: set[str] = set()

    def start(self) -> None:
        for name in READERS:
            self._replace(name, self._redirected(getattr(self._real, name), self._to_read))
        for name in CHANGERS:
            self._replace(name, self._redirected(getattr(self._real, name), self._to_write))
        for name in OTHERS:
            self._replace(
                name, getattr(self, "_os_" + {"replace": "rename", "unlink": "remove"}.get(name, name))
            )
        builtins.open = io.open = self._io_open
        # Its faster way works on descriptors of the real folders.
        shutil.rmtree = self._remove_tree  # type: ignore[assignment]
        for module, name, place, writes in NATIVE:
            wrapt.register_post_import_hook(functools.partial(self._wrap_native, name, place, writes), module)

    def _replace(self, name: str, function: Callable[..., Any]) -> None:
        real = getattr(self._real, name)

        def on_paths(*args: Any, **kwargs: Any) -> Any:
            is_by_descriptor = any(
                value is not None for key, value in kwargs.items() if key.endswith("dir_fd")
            )
            return (real if is_by_descriptor else function)(*args, **kwargs)

        setattr(os, name, on_paths)
        for abilities in (os.supports_follow_symlinks, os.supports_fd):
            if real in abilities:
                abilities.add(on_paths)

    @staticmethod
    def _redirected(function: Any, redirect: Callable[[Any], Any]) -> Callable[..., Any]:
        return lambda path, *args, **kwargs: function(redirect(path), *args, **kwargs)

    def _wrap_native(self, name: str, place: int, writes: bool, module: Any) -> None:
        def redirect(function: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
            if len(args) > place and isinstance(args[place], str | os.PathLike) and args[place] != ":memory:":
                path = (self._to_write if writes else self._to_read)(args[place])
                args = (*args[:place], path, *args[place + 1 :])
            return function(*args, **kwargs)

        # PyTorch 2.16 has no `jit.save`. Landlock refuses whatever is not redirected.
        if hasattr(module, name.partition(".")[0]):
            wrapt.wrap_function_wrapper(module, name, redirect)

    def _names(self, path: Any) -> tuple[str, str] | None:
        """The real path and its twin in the shadow. None for what needs no shadow."""
        if isinstance(path, int):
            return None
        real = os.path.abspath(os.fsdecode(path)).removeprefix(self._root) or "/"
        is_free = real.startswith((self._scratch, "/proc/")) or os.path.dirname(real) in ("/dev", "/dev/fd")
        return None if is_free else (real, self._root + real)

    def _exists(self, path: str) -> bool:
        return bool(self._real.access(path, os.F_OK, follow_symlinks=False))

    def _is_folder(self, path: str) -> bool:
        return self._exists(path + "/.")

    def _is_shown(self, real: str) -> bool:
        return self._exists(real) and not any((real + "/").startswith(gone + "/") for gone in self._removed)

    def _to_read(self, path: Any) -> Any:
        if not (names := self._names(path)):
            return path
        real, twin = names
        if self._exists(twin) and not self._is_folder(twin):
            return twin
        return real if self._is_shown(real) or not (self._exists(twin) or self._exists(real)) else twin

    def _to_write(self, path: Any, keeps_content: bool = True) -> Any:
        if not (names := self._names(path)):
            return path
        real, twin = names
        if self._is_shown(parent := os.path.dirname(real)) and not self._exists(self._root + parent):
            self._to_write(parent) if parent != "/" else self._real.mkdir(self._root)
        if self._is_shown(real) and not self._exists(twin):
            if self._is_folder(real):
                self._real.mkdir(twin)
            elif keeps_content:
                with self._open(real, "rb") as source, self._open(twin, "wb") as copy:
                    shutil.copyfileobj(source, copy)
        return twin

    def _io_open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("opener"):
            file = self._to_write(file, "w" not in mode) if set(mode) & set("wax+") else self._to_read(file)
        return self._open(file, mode, *args, **kwargs)

    def _os_open(self, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        path = self._to_write(path, not flags & os.O_TRUNC) if flags & WRITING else self._to_read(path)
        return self._real.open(path, flags, *args, **kwargs)

    def _os_mkdir(self, path: Any, *args: Any, **kwargs: Any) -> None:
        self._real.mkdir(self._to_write(path), *args, **kwargs)

    def _os_symlink(self, target: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        self._real.symlink(target, self._to_write(path), *args, **kwargs)

    def _os_link(self, source: Any, path: Any, **kwargs: Any) -> None:
        self._real.link(self._to_write(source), self._to_write(path), **kwargs)

    def _entries(self, path: Any) -> list[Any]:
        entries = {}
        real, twin = self._names(path) or (None, None)
        if real and twin and self._is_folder(twin):
            entries = {entry.name: entry for entry in self._real.scandir(twin)}
            if not self._is_shown(real):
                return list(entries.values())
        for entry in self._real.scandir(path if self._to_read(path) == real else self._to_read(path)):
            if not real or os.path.join(real, os.fsdecode(entry.name)) not in self._removed:
                entries.setdefault(entry.name, entry)
        return list(entries.values())

    def _os_listdir(self, path: Any = ".") -> list[Any]:
        return [entry.name for entry in self._entries(path)]

    def _os_scandir(self, path: Any = ".") -> Any:
        return _Entries(iter(self._entries(path)))

    def _os_remove(self, path: Any, **_: Any) -> None:
        os.lstat(path)
        real, twin = self._names(path) or (None, path)
        if self._exists(twin):
            (self._real.rmdir if self._is_folder(twin) and not os.path.islink(twin) else self._real.remove)(
                twin
            )
        if real and self._exists(real):
            self._removed.add(real)

    def _os_rmdir(self, path: Any, **_: Any) -> None:
        if self._entries(path):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
        self._os_remove(path)

    def _remove_tree(self, path: Any, ignore_errors: bool = False, *_: Any, **__: Any) -> None:
        if ignore_errors and not os.path.isdir(path):
            return
        for entry in self._entries(path):
            remove = self._remove_tree if entry.is_dir(follow_symlinks=False) else self._os_remove
            remove(os.path.join(path, entry.name))
        self._os_remove(path)

    def _os_rename(self, source: Any, target: Any, **_: Any) -> None:
        for folder, _folders, files in os.walk(source):
            for name in (".", *files):
                self._to_write(os.path.join(folder, name))
        self._real.replace(self._to_write(source), self._to_write(target, keeps_content=False))
        if (names := self._names(source)) and self._exists(names[0]):
            self._removed.add(names[0])


class _Entries(nullcontext[Iterator[Any]]):
    """As `os.scandir` returns them."""

    def __iter__(self) -> Iterator[Any]:
        return self.enter_result

    def __next__(self) -> Any:
        return next(self.enter_result)

    def close(self) -> None:
        """There is nothing to close."""
