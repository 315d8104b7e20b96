"""How much memory there is, so that a table too large for it is refused before OneFlow aborts."""

import functools
import resource
from pathlib import Path
from typing import Any

import flowshim as fs

_WORTH_CHECKING = 64 << 20


def _kibibytes(file: str) -> dict[str, int]:
    fields = (line.split() for line in Path(file).read_text().splitlines())
    return {field[0].rstrip(":"): int(field[1]) << 10 for field in fields if field[-1:] == ["kB"]}


def _container_limits() -> list[int]:
    files = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
    return [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]


@functools.cache
def total_host_memory() -> int:
    return min([_kibibytes("/proc/meminfo")["MemTotal"], *_container_limits()])


def free_host_memory() -> int:
    """The least of what the machine, the container and this process's limits leave."""
    machine, process = _kibibytes("/proc/meminfo"), _kibibytes("/proc/self/status")
    room = [machine.get("MemAvailable", machine["MemFree"]) + machine.get("SwapFree", 0)]
    room += [limit - process.get("RssAnon", 0) for limit in _container_limits()]
    for kind, used in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        limit, _ = resource.getrlimit(kind)
        if limit != resource.RLIM_INFINITY:
            room.append(limit - process.get(used, 0))
    return max(0, min(room))


def device_memory(index: int | None = None) -> int:
    return fs.cuda.get_device_properties(index).total_memory


def check_table_fits(rows: int, width: int, device: Any, dtype: Any) -> None:
    needed = int(rows) * int(width) * fs.empty(0, dtype=dtype).element_size()
    if needed < _WORTH_CHECKING:
        return
    place = fs.empty(0, device=device).device
    if place.type == "meta":
        return
    free = device_memory(place.index) if place.type == "cuda" else free_host_memory()
    if needed > free:
        raise fs.OutOfMemoryError(
            f"An embedding table of {rows} x {width} needs {needed / 1e9:.1f} GB, and {place.type} has "
            f"{free / 1e9:.1f} GB. `flowmigrate run --large-tables DIR` keeps the rows out of memory with no line "
            "changed, as flowshim.embedding.large_tables(DIR) does in code. Or write "
            f"flowshim.embedding.LargeEmbedding({rows}, {width}, path=...): see docs/large-embeddings.md."
        )
