"""How much memory there is, so that a table too large for it is refused before OneFlow aborts."""

import resource
from pathlib import Path
from typing import Any

import flowshim as fs

_WORTH_CHECKING = 64 << 20


def _kibibytes(file: str) -> dict[str, int]:
    fields = (line.split() for line in Path(file).read_text().splitlines())
    return {field[0].rstrip(":"): int(field[1]) << 10 for field in fields if field[-1:] == ["kB"]}


def free_host_memory() -> int:
    """The least of what the machine, the container and this process's limits leave."""
    machine, process = _kibibytes("/proc/meminfo"), _kibibytes("/proc/self/status")
    room = [machine.get("MemAvailable", machine["MemFree"]) + machine.get("SwapFree", 0)]
    for file in (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if file.exists() and (text := file.read_text().strip()).isdigit():
            room.append(int(text) - process.get("RssAnon", 0))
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
            f"{free / 1e9:.1f} GB. flowshim.embedding.LargeEmbedding({rows}, {width}, path=...) keeps the rows "
            "out of memory, and takes the place of nn.Embedding: see docs/large-embeddings.md."
        )
