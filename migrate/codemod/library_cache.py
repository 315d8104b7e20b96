"""Keeps what is known of each release of a library, so that it is read once."""

import contextlib
import hashlib
import json
import os
import tempfile
from functools import cached_property
from pathlib import Path

_FORMAT = 1  # a file of another format is passed over, and written anew


class LibraryCache:
    """Values are JSON. Nothing is lost if the folder cannot be written, or is deleted."""

    def __init__(self, name: str, version: str, location: Path) -> None:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "flowmigrate")
        release = hashlib.sha256(os.fsencode(f"{_FORMAT} {version} {location}")).hexdigest()[:16]
        self._path = folder / f"{name}-{release}.json"
        self._changed = False

    @cached_property
    def _entries(self) -> dict[str, list[object]]:
        return self._read()

    def _read(self) -> dict[str, list[object]]:
        try:
            entries = json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            return {}
        return entries if isinstance(entries, dict) else {}

    def get(self, key: str, stamp: str) -> object:
        """None unless it was put with the same stamp."""
        entry = self._entries.get(key)
        return entry[1] if isinstance(entry, list) and entry[:1] == [stamp] else None

    def put(self, key: str, stamp: str, value: object) -> None:
        self._entries[key], self._changed = [stamp, value], True

    def save(self) -> None:
        if self._changed:
            with contextlib.suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile("w", dir=self._path.parent, delete=False) as file:
                    json.dump({**self._read(), **self._entries}, file)
                os.replace(file.name, self._path)
            self._changed = False


def stamp_of(path: Path) -> str:
    """An editable install changes with no new version."""
    try:
        found = path.stat()
    except OSError:
        return ""
    return f"{found.st_mtime_ns} {found.st_size}"
