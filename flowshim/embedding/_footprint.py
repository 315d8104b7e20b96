"""The memory that OneEmbedding's stores take, as OneFlow allocates it. A line is a row with its optimizer state."""

import math
from dataclasses import dataclass

MEBIBYTE = 1 << 20
BLOCK_BYTES = 4096  # the disk is read and written in these
MOST_KEYS = 16384  # that flowshim asks for at once
BUFFERED_LINES = 131072  # every level of a store has buffers for a query of this length
LONGEST_LINE = 2**32 // BUFFERED_LINES - 4  # in bytes: the buffers' sizes are computed in 32 bits
_KEY = 8


def _with_spare(capacity: int) -> int:
    return capacity + max(4096, int(capacity * 0.05))


def _index_slots(rows: int) -> int:
    return math.ceil(_with_spare(rows) / 0.75)


def _row_number_bytes(rows: int) -> int:
    return 8 if _index_slots(rows) >= 2**31 else 4


def full_cache_reads_right(rows: int, line: int) -> bool:
    """Its lookup computes offsets in the type of its row numbers, and past 2^32 floats gives other rows in silence."""
    return _row_number_bytes(rows) == 8 or _with_spare(rows) * (line // 4) <= 2**32


def bytes_on_disk(rows: int, line: int) -> int:
    blocks = math.ceil(line / BLOCK_BYTES)
    return math.ceil(rows / (blocks * BLOCK_BYTES // line)) * blocks * BLOCK_BYTES


@dataclass(frozen=True)
class Bytes:
    device: int = 0
    host: int = 0

    def __add__(self, other: "Bytes") -> "Bytes":
        return Bytes(self.device + other.device, self.host + other.host)


@dataclass(frozen=True)
class Footprint:
    rows: int
    line: int  # in bytes
    buffered: int = BUFFERED_LINES

    def _level(self, lines: int, index: int, on_host: bool) -> Bytes:
        """A cache has its index and its buffers on the GPU, wherever its lines are."""
        buffers = self.buffered * (self.line + 2 * _KEY + 12)
        return Bytes(index + buffers) + (Bytes(host=lines * self.line) if on_host else Bytes(lines * self.line))

    def _full_cache(self, on_host: bool) -> Bytes:
        index = _index_slots(self.rows) * (_KEY + _row_number_bytes(self.rows))
        return self._level(_with_spare(self.rows), index, on_host)

    def _lru_cache(self, mebibytes: int, on_host: bool) -> Bytes:
        sets = math.ceil(_with_spare(mebibytes * MEBIBYTE // self.line) / 32)
        return self._level(32 * sets, sets * (32 * (_KEY + 1) + 4), on_host) if mebibytes else Bytes()

    def of(self, store: str, cache: int = 0, host_cache: int = 0) -> Bytes:
        """The caches are in MiB."""
        total = Bytes(host=self.buffered * (self.line + _KEY + 4)) + self._lru_cache(cache, on_host=False)
        if store != "cached_ssd":
            return total + self._full_cache(on_host=store == "cached_host_mem")
        disk_index = (2 * _KEY + 1) << math.ceil(self.rows / 0.8).bit_length()
        blocks = min(MOST_KEYS, self.buffered) * bytes_on_disk(1, self.line)
        return total + self._lru_cache(host_cache, on_host=True) + Bytes(host=disk_index + blocks)
