"""Files that are named by their SHA-256, and chains of them in which a later part overrides an earlier one."""

import hashlib
import io
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

_MOST_PARTS = 64
_SMALL_BYTES = 256 << 10  # so much may always be written again, to keep a chain short
_MOST_REWRITTEN = 8  # times what has changed


@dataclass(frozen=True)
class Part:
    sha256: str
    count: int  # of its items
    mark: int  # it has what came after the last part's mark, up to this one
    signature: tuple[int, ...]  # of the file, when it was known to be whole


@dataclass(frozen=True)
class Contents:
    """What a chain must hold now."""

    mark: int
    item_bytes: int
    count_after: Callable[[int], int]
    blocks_after: Callable[[int], Iterable[np.ndarray]]


def signature_of(file: Path | int) -> tuple[int, ...]:
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def checksum_of(file: BinaryIO) -> str:
    digest = hashlib.sha256()
    while block := file.read(1 << 22):
        digest.update(block)
    file.seek(0)
    return digest.hexdigest()


def blocks_in(file: BinaryIO) -> Iterator[np.ndarray]:
    while file.tell() < os.fstat(file.fileno()).st_size:
        yield np.lib.format.read_array(file)


def _write(folder: Path, blocks: Iterable[np.ndarray]) -> str:
    digest, partial = hashlib.sha256(), folder / f".partial-{secrets.token_hex(8)}"
    try:
        with open(partial, "xb") as file:
            for block in blocks:
                np.save(packed := io.BytesIO(), block)
                digest.update(packed.getbuffer())
                file.write(packed.getbuffer())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(folder / digest.hexdigest())
    finally:
        partial.unlink(missing_ok=True)
    return digest.hexdigest()


def extended(chain: list[Part], folder: Path, contents: Contents) -> list[Part]:
    """Writes one part with what is new. It takes in the last parts that are no larger, if that costs little."""

    def mark(length: int) -> int:
        return chain[length - 1].mark if length else 0

    length = next((i for i, x in enumerate(chain) if signature_of(folder / x.sha256) != x.signature), len(chain))
    if not (new := contents.count_after(mark(length))):
        return chain[:length]
    whole, is_long = contents.count_after(0), length >= _MOST_PARTS
    allowed = whole if is_long else max(_MOST_REWRITTEN * new, _SMALL_BYTES // contents.item_bytes)
    if sum(part.count for part in chain[:length]) + new > 2 * whole and whole <= _MOST_REWRITTEN * allowed:
        length = 0  # most of the chain has been overridden
    while length and chain[length - 1].count <= 2 * contents.count_after(mark(length)):
        if contents.count_after(mark(length - 1)) > allowed:
            break
        length -= 1
    name = _write(folder, contents.blocks_after(mark(length)))
    return [*chain[:length], Part(name, contents.count_after(mark(length)), contents.mark, signature_of(folder / name))]
