"""Where built files are kept, and how a whole one is told from a damaged one."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import stat
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from .errors import Unavailable

_UNUSED_SECONDS = 30 * 24 * 3600


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _candidates() -> tuple[Path, Path]:
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    try:
        temporary = tempfile.gettempdir()
    except FileNotFoundError:  # the whole file system is read-only
        temporary = "/tmp"
    return home / "flowshim", Path(temporary, f"flowshim-{os.getuid()}")


def _is_trusted(folder: Path) -> bool:
    """Code is loaded from here, so no other user may be able to write to it. An image is often built by root."""
    try:
        found = folder.stat()
    except OSError:
        return False
    return folder.is_absolute() and found.st_uid in (os.getuid(), 0) and not found.st_mode & stat.S_IWOTH


def readable_folders() -> list[Path]:
    return [folder for folder in _candidates() if _is_trusted(folder) and os.access(folder, os.R_OK | os.X_OK)]


def writable_folder() -> Path:
    for folder in _candidates():
        with contextlib.suppress(OSError):
            if folder.is_absolute():
                folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        if _is_trusted(folder) and os.access(folder, os.W_OK):
            return folder
    raise Unavailable(f"{_candidates()[0].parent} cannot be written to. Set XDG_CACHE_HOME to a folder that can")


def _seal(contents: bytes) -> bytes:
    return b"flowshim%08x" % zlib.crc32(contents)


def keep(made: Path, target: Path) -> None:
    """Moves a file into place, with a checksum at its end, where the linker and the loader do not look."""
    contents = made.read_bytes()
    made.write_bytes(contents + _seal(contents))
    made.chmod(0o644)
    os.replace(made, target)


def is_whole(path: Path) -> bool:
    """To be asked before loading: a library that was cut short kills the process with SIGBUS."""
    try:
        contents = path.read_bytes()
    except OSError:
        return False
    return contents.endswith(_seal(contents[: -len(_seal(b""))]))


@contextlib.contextmanager
def alone(folder: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    with open(os.open(folder / "lock", os.O_WRONLY | os.O_CREAT, 0o600), "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:  # some network file systems have no locks; then each process builds
            pass
        yield


def drop_unused(folder: Path) -> None:
    """Old builds, and the scratch folders of builds that were killed."""
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if path.name != "lock" and time.time() - path.stat().st_atime > _UNUSED_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
