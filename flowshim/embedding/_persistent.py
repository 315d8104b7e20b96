"""OneEmbedding's persistent tables. Its reader and writer abort on a mistake, so all is checked first."""

import errno
import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from flowshim._backend import flow
from flowshim.serialization._atomic import sync_folder

Rows = tuple[np.ndarray, np.ndarray]


def _shard_folders(root: Path, count: int) -> list[Path]:
    return [root / f"{rank:0{len(str(count))}d}-{count}" for rank in range(count)]


def _check_name(snapshot: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,99}", snapshot):
        raise ValueError(f"a snapshot's name is up to 100 letters, digits, '_', '.' and '-', not {snapshot!r}")


def write(root: Path, snapshot: str, world_size: int, line: int, chunks: Iterable[Rows], needed_bytes: int) -> None:
    """The writer commits even when it is interrupted, so it works in a folder that is renamed at the end."""
    _check_name(snapshot)
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise FileExistsError(f"{root} exists already: OneEmbedding's table is written to a new or empty folder")
    root.parent.mkdir(parents=True, exist_ok=True)
    if needed_bytes > shutil.disk_usage(root.parent).free:
        raise OSError(
            errno.ENOSPC, f"the table needs {needed_bytes / 1e6:.0f} MB, which is more than is free", str(root)
        )
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=root.parent) as scratch:
        partial = Path(scratch, "table")
        partial.mkdir()
        folders = list(map(str, _shard_folders(partial, world_size)))
        with flow.one_embedding.make_persistent_table_writer(
            folders, snapshot, flow.int64, flow.float32, line
        ) as writer:
            for ids, values in chunks:
                writer.write(np.ascontiguousarray(ids, np.int64), np.ascontiguousarray(values, np.float32))
        for file in partial.rglob("*"):
            sync_folder(file)
        partial.rename(root)
    sync_folder(root.parent)


def _settings(folder: Path, snapshot: str) -> tuple[int, ...]:
    listing = folder / "snapshots" / snapshot / "LIST"
    if not listing.is_file():
        present = ", ".join(sorted(entry.name for entry in folder.glob("snapshots/*"))) or "none"
        raise FileNotFoundError(f"{folder} has no snapshot {snapshot!r}. It has: {present}")
    names = "KEY_SIZE", "VALUE_SIZE", "PHYSICAL_BLOCK_SIZE", "NUM_LOGICAL_BLOCKS_PER_CHUNK"
    key_size, value_size, block_size, _ = (int((folder / name).read_text()) for name in names)
    logical_block = math.ceil(value_size / block_size) * block_size
    for index in listing.read_text().split():
        chunk, places = index.removeprefix("index-"), np.fromfile(listing.with_name(index), np.uint64)
        per_block, per_chunk = logical_block // value_size, int((folder / names[3]).read_text())
        used = int(places.max()) - int(chunk) * per_chunk * per_block + 1 if len(places) else 0
        needs = {
            f"keys/key-{chunk}": used * key_size,
            f"values/value-{chunk}": math.ceil(used / per_block) * logical_block,
        }
        for name, size in needs.items():
            if (folder / name).stat().st_size < size:
                raise RuntimeError(f"OneEmbedding's table is damaged: {folder / name} is cut short")
    return key_size, value_size, block_size


def read(root: Path, snapshot: str, width: int) -> Callable[[], Iterator[Rows]]:
    """Checks the table, and returns what iterates over its ids and lines."""
    _check_name(snapshot)
    counts = {int(match[1]) for entry in root.glob("*") if (match := re.fullmatch(r"\d+-(\d+)", entry.name))}
    if len(counts) != 1:
        raise FileNotFoundError(f"{root} does not hold one OneEmbedding table, which has folders such as 0-1")
    folders = _shard_folders(root, counts.pop())
    settings = {_settings(folder, snapshot) for folder in folders}
    key_size, value_size, block_size = settings.pop()
    if settings or key_size not in (4, 8) or value_size % (4 * width):
        raise ValueError(f"{root} has lines of {value_size // 4} floats, which is no multiple of embedding_dim {width}")

    def chunks() -> Iterator[Rows]:
        key_type = flow.int64 if key_size == 8 else flow.int32
        with flow.one_embedding.make_persistent_table_reader(
            list(map(str, folders)), snapshot, key_type, flow.float32, value_size // 4, block_size
        ) as reader:
            for ids, lines in reader:
                yield ids.astype(np.int64), lines

    return chunks
