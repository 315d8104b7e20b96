"""One writer for a path: a lock between processes, and within a process the table that opened it last."""

import errno
import fcntl
import os
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO


@dataclass
class _Lock:
    file: BinaryIO
    claims: list["Claim"] = field(default_factory=list)


_locks: dict[Path, _Lock] = {}  # a process does not conflict with its own POSIX locks, so it keeps count
_guard = threading.RLock()
os.register_at_fork(after_in_child=_locks.clear)


def _locked(path: Path) -> BinaryIO:
    file = open(path / "lock", "ab")
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        if error.errno not in (errno.EACCES, errno.EAGAIN):
            raise
        raise RuntimeError(
            f"{path} is open for writing already. close() that table, use another path, or pass read_only=True."
        ) from None
    return file


class Claim:
    """The kernel ends it when the process dies. A notebook's cell that runs again takes over from its last run."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with _guard:
            if path not in _locks or not os.fstat(_locks[path].file.fileno()).st_nlink:
                _locks[path] = _Lock(_locked(path))
            self._lock = _locks[path]
            self._lock.claims.append(self)

    def require(self) -> None:
        if _locks.get(self._path) is not self._lock or self._lock.claims[-1] is not self:
            raise RuntimeError(
                f"{self._path} has since been opened for writing by another table, so this one cannot save there. "
                "Give each table a path of its own."
            )

    def release(self) -> None:
        with _guard:
            self._lock.claims.remove(self)
            if not self._lock.claims:
                self._lock.file.close()
                if _locks.get(self._path) is self._lock:
                    del _locks[self._path]
