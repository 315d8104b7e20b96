"""Keeps a run's writes in a folder of its own. The script sees them laid over the user's untouched files."""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import importlib
import io
import os
import pathlib
import shutil
import stat
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .patching import AfterImport, passes_on, wrap

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Libraries that open files from compiled code: the position or keyword of the path, and how they open it.
_NATIVE = {
    "torch": [
        ("save", 1, "f", "w"),
        ("load", 0, "f", "r"),
        ("from_file", 0, "filename", "a"),
        ("profiler.profile.export_chrome_trace", 1, "path", "w"),
    ],
    "safetensors": [("serialize_file", 1, "filename", "w"), ("safe_open", 0, "filename", "r")],
    "cv2": [("imwrite", 0, "filename", "w"), ("imread", 0, "filename", "r"), ("VideoWriter", 0, "filename", "w")],
    "tokenizers": [("Tokenizer.save", 1, "path", "w"), ("Tokenizer.from_file", 0, "path", "r")],
    "onnxruntime": [("InferenceSession.__init__", 1, "path_or_bytes", "r")],
    "sqlite3": [("connect", 0, "database", "a")],
}


def open_for_numpy() -> None:
    """savetxt and loadtxt hold a reference of their own to `open`."""
    with contextlib.suppress(ImportError, AttributeError):
        importlib.import_module("numpy.lib._datasource")._file_openers._file_openers[None] = builtins.open


class Overlay:
    def __init__(self, upper: str, shared: list[str]) -> None:
        """`shared` folders are written as they are: devices, this run's temporary folder and download caches."""
        self._upper = upper
        self._shared = tuple(os.path.join(os.path.realpath(folder), "") for folder in shared)
        self._deleted: set[str] = set()
        self._local = threading.local()

    def install(self) -> None:
        wrap(builtins, "open", self._guarded(self._open))
        io.open = builtins.open
        open_for_numpy()
        handlers: dict[str, Any] = {
            **dict.fromkeys(("stat", "lstat", "access", "readlink", "chdir", "listxattr", "getxattr"), self._read),
            **dict.fromkeys(("chmod", "chown", "utime", "truncate", "setxattr"), self._modify),
            **dict.fromkeys(("remove", "unlink", "rmdir"), self._remove),
            **dict.fromkeys(("rename", "replace"), self._rename),
            **dict.fromkeys(("mkdir", "mkfifo"), self._make),
            **dict.fromkeys(("symlink", "link"), self._link),
            "open": self._os_open,
            "listdir": self._listdir,
            "scandir": self._scandir,
        }
        accessor = getattr(pathlib, "_NormalAccessor", None)  # before Python 3.11, it holds its own references
        for name, handler in handlers.items():
            original = getattr(os, name, None)
            wrap(os, name, self._guarded(handler))
            for group in (os.supports_fd, os.supports_follow_symlinks):
                if original in group:
                    group.add(getattr(os, name))
            if accessor is not None and original is not None and getattr(accessor, name, None) is original:
                setattr(accessor, name, staticmethod(getattr(os, name)))
        if accessor is not None and getattr(accessor, "open", None) is builtins.open.__wrapped__:  # type: ignore[attr-defined]
            accessor.open = staticmethod(builtins.open)
        wrap(shutil, "rmtree", self._guarded(self._remove_tree))
        AfterImport({**{name: self._wrap_library for name in _NATIVE}, "h5py": self._wrap_h5py})

    def _guarded(self, handler: Callable) -> Callable:
        """Our own use of the file system, and the original's, sees it as it is."""

        def around(original: Callable, /, *args: Any, **kwargs: Any) -> Any:
            if getattr(self._local, "inside", False):
                return original(*args, **kwargs)
            with self._as_it_is(True):
                return handler(original, *args, **kwargs)

        return around

    @contextlib.contextmanager
    def _as_it_is(self, inside: bool) -> Iterator[None]:
        before, self._local.inside = getattr(self._local, "inside", False), inside
        try:
            yield
        finally:
            self._local.inside = before

    def _name(self, path: Any, directory: int | None = None, follow: bool = True) -> str | None:
        """The absolute name that the script means, or None for what is not laid over."""
        if not isinstance(path, (str, bytes, os.PathLike)) or not os.fspath(path):
            return None
        base = os.getcwd() if directory is None else os.readlink(f"/proc/self/fd/{directory}")
        name = self._plain(os.path.join(base, os.fsdecode(path)).rstrip("/") or "/")
        if name.startswith(("/dev/", "/proc/", "/sys/")):
            return None
        folder, last = os.path.split(name)
        name = os.path.normpath(os.path.join(os.path.realpath(folder), last))
        for _ in range(40 * follow):
            if not os.path.islink(self._visible(name)):
                break
            name = os.path.realpath(os.path.join(os.path.dirname(name), self._plain(os.readlink(self._visible(name)))))
        return None if (name + "/").startswith((*self._shared, "/dev/")) else name

    def _plain(self, name: str) -> str:
        return name[len(self._upper) :] or "/" if (name + "/").startswith(self._upper + "/") else name

    def _is_deleted(self, name: str) -> bool:
        return any(name == gone or name.startswith(gone + "/") for gone in self._deleted)

    def _visible(self, name: str) -> str:
        upper = self._upper + name
        if self._is_deleted(name) or (os.path.lexists(upper) and not (os.path.isdir(upper) and os.path.isdir(name))):
            return upper
        return name

    def _writable(self, name: str, keep: bool) -> str:
        """Where to write `name`; with `keep`, what it holds now is copied there first."""
        upper, visible = self._upper + name, self._visible(name)
        if not os.path.isdir(self._visible(os.path.dirname(name))):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
        os.makedirs(os.path.dirname(upper), exist_ok=True)
        if os.path.isdir(visible) and not os.path.islink(visible):
            os.makedirs(upper, exist_ok=True)
        elif visible != upper and os.path.lexists(visible):
            if not (os.path.islink(visible) or stat.S_ISREG(os.stat(visible).st_mode)):
                return visible  # a pipe or a socket holds nothing to lose
            shutil.copy2(visible, upper, follow_symlinks=False) if keep else open(upper, "wb").close()
        return upper

    def _place(self, path: Any, mode: str, directory: int | None = None, follow: bool = True) -> Any:
        name = self._name(path, directory, follow)
        if name is None:
            return path
        if not set(mode) & set("wax+"):
            visible = self._visible(name)
            return (
                path
                if visible == name
                and os.path.lexists(path)
                and directory is None
                and not os.getcwd().startswith(self._upper)
                else visible
            )
        return self._writable(name, keep="w" not in mode and "x" not in mode)

    def _open(self, original: Callable, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("opener"):  # it chooses the file, through os.open
            with self._as_it_is(False):
                return original(file, mode, *args, **kwargs)
        return original(self._place(file, mode), mode, *args, **kwargs)

    def _os_open(self, original: Callable, path: Any, flags: int, *args: Any, **kwargs: Any) -> int:
        mode = "w" if flags & os.O_TRUNC else "a" if flags & _WRITING else "r"
        return original(self._place(path, mode, kwargs.get("dir_fd")), flags, *args, **kwargs)

    def _read(self, original: Callable, path: Any, *args: Any, **kwargs: Any) -> Any:
        follow = original.__name__ not in ("lstat", "readlink") and kwargs.get("follow_symlinks", True)
        return original(self._place(path, "r", kwargs.get("dir_fd"), follow), *args, **kwargs)

    def _modify(self, original: Callable, path: Any, *args: Any, **kwargs: Any) -> Any:
        return original(
            self._place(path, "a", kwargs.get("dir_fd"), kwargs.get("follow_symlinks", True)), *args, **kwargs
        )

    def _make(self, original: Callable, path: Any, *args: Any, **kwargs: Any) -> None:
        original(self._place(path, "x", kwargs.get("dir_fd"), follow=False), *args, **kwargs)

    def _link(self, original: Callable, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        source = src if original.__name__ == "symlink" else self._place(src, "a")
        original(source, self._place(dst, "x", follow=False), *args, **kwargs)

    def _remove(self, original: Callable, path: Any, **kwargs: Any) -> None:
        name = self._name(path, kwargs.get("dir_fd"), follow=False)
        if name is None:
            return original(path, **kwargs)
        if original.__name__ == "rmdir" and self._entries(name):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), path)
        original(self._writable(name, keep=False))
        self._hide(name)

    def _remove_tree(self, original: Callable, path: Any, *args: Any, **kwargs: Any) -> None:
        name = self._name(path, kwargs.get("dir_fd"), follow=False)
        exists = name is not None and os.path.lexists(self._visible(name))
        original(
            path if name is None else self._writable(name, keep=False) if exists else self._upper + name,
            *args,
            **kwargs,
        )
        if name is not None:
            self._hide(name)

    def _rename(self, original: Callable, src: Any, dst: Any, **kwargs: Any) -> None:
        name = self._name(src, kwargs.get("src_dir_fd"), follow=False)
        source = src if name is None else self._raise_whole(name)
        os.lstat(source)  # a missing source must leave the destination as it was
        original(source, self._place(dst, "w", kwargs.get("dst_dir_fd"), follow=False))
        if name is not None:
            self._hide(name)

    def _raise_whole(self, name: str) -> str:
        if os.path.isdir(self._visible(name)) and not os.path.islink(self._visible(name)):
            for entry in self._entries(name):
                self._raise_whole(os.path.join(name, entry))
        return self._writable(name, keep=True)

    def _hide(self, name: str) -> None:
        if os.path.lexists(name):
            self._deleted.add(name)

    def _entries(self, name: str) -> list[str]:
        entries = os.listdir(self._visible(name))
        if os.path.isdir(self._upper + name):
            entries += sorted(set(os.listdir(self._upper + name)).difference(entries))
        return [e for e in entries if not self._deleted or os.path.lexists(self._visible(os.path.join(name, e)))]

    def _is_changed(self, name: str | None) -> bool:
        return name is not None and (os.path.isdir(self._upper + name) or self._is_deleted(name))

    def _listdir(self, original: Callable, path: Any = ".") -> list:
        name = self._name(path)
        return self._entries(name) if name and self._is_changed(name) else original(self._place(path, "r"))

    def _scandir(self, original: Callable, path: Any = ".") -> Any:
        name = self._name(path)
        if name and self._is_changed(name):
            return _Listing(_Entry(os.fsdecode(path), entry) for entry in self._entries(name))
        return original(self._place(path, "r"))

    @passes_on
    def _native(self, index: int, keyword: str, mode: str, original: Callable, /, *args: Any, **kwargs: Any) -> Any:
        path = args[index] if len(args) > index else kwargs.get(keyword)
        if not (isinstance(path, str) and (path == ":memory:" or path.startswith("file:"))):
            with self._as_it_is(True):
                path = self._place(path, mode)
        if len(args) > index:
            return original(*args[:index], path, *args[index + 1 :], **kwargs)
        return original(*args, **{**kwargs, keyword: path})

    def _wrap_library(self, module: Any) -> None:
        for name, index, keyword, mode in _NATIVE.get(module.__name__, ()):
            *owners, name = name.split(".")
            wrap(functools.reduce(getattr, owners, module), name, functools.partial(self._native, index, keyword, mode))

    def _wrap_h5py(self, module: Any) -> None:
        def create(original: Callable, file: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
            self._native(1, "name", mode, original, file, name, mode, *args, **kwargs)

        wrap(module.File, "__init__", create)


class _Entry:
    """What os.scandir yields, answered through the overlay."""

    def __init__(self, folder: str, name: str) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> str:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())


class _Listing(contextlib.AbstractContextManager):
    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
