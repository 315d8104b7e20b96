"""torch.save and torch.load, in PyTorch's own file formats."""

import contextlib
import os
import pickle
from mmap import MAP_PRIVATE, MAP_SHARED
from pathlib import Path
from typing import Any

import numpy as np

from flowshim.serialization._allowed import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals
from flowshim.serialization._archive import ZIP_MAGIC, read_zip, write_zip
from flowshim.serialization._atomic import replacing
from flowshim.serialization._folders import read_folder
from flowshim.serialization._legacy import read_legacy, write_legacy
from flowshim.serialization._pickling import dump
from flowshim.serialization._rebuild import _get_layout  # noqa: F401
from flowshim.serialization._storages import Bytes
from flowshim.serialization._unpickling import Options, default_restore_location

__all__ = [
    "add_safe_globals",
    "clear_safe_globals",
    "default_restore_location",
    "get_default_mmap_options",
    "get_safe_globals",
    "load",
    "safe_globals",
    "save",
    "set_default_mmap_options",
]

DEFAULT_PROTOCOL = 2


class SourceChangeWarning(Warning):
    """Never raised; old programs name it in order to silence it."""


def _is_path(f: Any) -> bool:
    return isinstance(f, (str, os.PathLike))


def save(
    obj: Any,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes `obj` to a path or a binary file. A path holds either its old content or all of the new."""
    if not _is_path(f) and not hasattr(f, "write"):
        raise AttributeError("expected 'f' to be string, path, or a file-like object with a 'write' attribute")
    pickled, storages, afterwards = dump(obj, pickle_module, pickle_protocol, legacy=not _use_new_zipfile_serialization)
    with replacing(Path(f)) if _is_path(f) else contextlib.nullcontext(f) as file:
        (write_zip if _use_new_zipfile_serialization else write_legacy)(file, pickled, storages)
    if isinstance(written := f if _is_path(f) else getattr(f, "name", None), (str, os.PathLike)):
        for tell in afterwards:
            getattr(f, "flush", tuple)()
            tell(Path(written))


def _weights_only(asked: bool | None, pickle_module: Any) -> bool:
    def is_set(name: str) -> bool:
        return os.environ.get(name, "").lower() in ("1", "y", "yes", "true")

    if asked and pickle_module is not None:
        raise RuntimeError("Can not safely load weights when explicit pickle_module is specified")
    if is_set("TORCH_FORCE_WEIGHTS_ONLY_LOAD"):
        return True
    return (
        bool(asked) if asked is not None else pickle_module is None and not is_set("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    )


def get_default_mmap_options() -> int:
    return set_default_mmap_options.flags


class set_default_mmap_options:
    """With MAP_SHARED, writes to the tensors of `load(mmap=True)` reach the file. It is a context manager too."""

    flags = MAP_PRIVATE

    def __init__(self, flags: int) -> None:
        if flags not in (MAP_PRIVATE, MAP_SHARED):
            raise ValueError(f"expected mmap.MAP_PRIVATE or mmap.MAP_SHARED, but got {flags}")
        self._before, set_default_mmap_options.flags = get_default_mmap_options(), flags

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        set_default_mmap_options.flags = self._before


def _mapping(path: str | os.PathLike[str]) -> Bytes:
    return np.asarray(np.memmap(path, np.uint8, "r+" if get_default_mmap_options() == MAP_SHARED else "c"))


def load(
    f: Any,
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Reads a file that PyTorch or flowshim saved, or a folder that OneFlow saved."""
    name = os.fspath(f) if _is_path(f) else getattr(f, "name", "the file")
    options = Options(
        str(name),
        map_location,
        pickle_module or pickle,
        _weights_only(weights_only, pickle_module),
        {"encoding": "utf-8", **pickle_load_args},
    )
    if _is_path(f) and os.path.isdir(f):
        return read_folder(Path(f), options)
    with open(f, "rb") if _is_path(f) else contextlib.nullcontext(f) as file:
        start = file.tell()
        head = file.read(64)
        file.seek(start)
        if not head:
            raise EOFError(f"{name} is empty, or has been read to its end")
        if head.startswith(b"version https://git-lfs"):
            raise options.corrupt("it is a Git LFS pointer; run `git lfs pull`")
        if not head.startswith(ZIP_MAGIC):
            return read_legacy(file, options)
        return read_zip(file, options, _mapping(f) if mmap and _is_path(f) else None)
