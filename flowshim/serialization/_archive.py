"""The zip format, which PyTorch has written since 1.6."""

import contextlib
import functools
import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any, BinaryIO

import flowshim as fs
from flowshim._core.errors import OutOfMemoryError, refuse
from flowshim._ops.storage_types import Storage
from flowshim.serialization._storages import Bytes, Kind, Run, dtype_of, mapped_elements, read_elements
from flowshim.serialization._unpickling import Options

ZIP_MAGIC = b"PK\x03\x04"
_ALIGNMENT = 64  # lets PyTorch map a storage straight from the file
_LOCAL_HEADER, _ZIP64_FIELD = 30, 20


def _write_record(archive: Any, name: str, data: Any) -> None:
    entry = zipfile.ZipInfo(f"archive/{name}")
    entry.file_size = len(data)
    large = entry.file_size * 1.05 > zipfile.ZIP64_LIMIT
    padding = -(archive.fp.tell() + _LOCAL_HEADER + len(entry.filename) + 4 + _ZIP64_FIELD * large) % _ALIGNMENT
    entry.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
    with archive.open(entry, "w", force_zip64=large) as record:
        record.write(data)


def write_zip(file: BinaryIO, pickled: bytes, storages: dict[str, Run]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        _write_record(archive, "data.pkl", pickled)
        _write_record(archive, "byteorder", b"little")
        for key, storage in storages.items():
            _write_record(archive, f"data/{key}", storage.encode())
        _write_record(archive, "version", b"3\n")


def _mapped(mapping: Bytes, entry: zipfile.ZipInfo, alignment: int) -> Bytes | None:
    """A record's bytes, if they can be used where they lie."""
    header = mapping[entry.header_offset :][:_LOCAL_HEADER].tobytes()
    if entry.compress_type != zipfile.ZIP_STORED or len(header) < _LOCAL_HEADER or not header.startswith(ZIP_MAGIC):
        return None
    start = entry.header_offset + _LOCAL_HEADER + sum(struct.unpack("<HH", header[-4:]))
    fits = entry.file_size and not start % alignment and start + entry.file_size <= mapping.size
    return mapping[start : start + entry.file_size] if fits else None


def read_zip(file: BinaryIO, options: Options, mapping: Bytes | None = None) -> Any:
    """`mapping` is the same file in memory."""
    damage = zipfile.BadZipFile, EOFError, KeyError, ValueError, zlib.error, NotImplementedError, OSError, struct.error
    try:
        archive = zipfile.ZipFile(file)
    except damage as error:
        raise options.corrupt("the end of its zip archive is missing or damaged") from error
    records = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "constants.pkl" in records:
        refuse("a TorchScript archive", "load it in PyTorch, and save its state_dict()")

    @contextlib.contextmanager
    def opened(name: str) -> Iterator[IO[bytes]]:
        if name not in records:
            raise options.corrupt(f"it has no record {name}")
        try:
            with archive.open(records[name]) as record:
                if records[name].CRC == 0:  # PyTorch can be told to leave checksums out
                    record._expected_crc = None  # type: ignore[attr-defined]
                yield record
        except OutOfMemoryError:
            raise
        except (*damage, RuntimeError) as error:
            raise options.corrupt(f"record {name} is damaged ({error})") from error

    def read(name: str) -> bytes:
        with opened(name) as record:
            return record.read()

    is_big_endian = "byteorder" in records and read("byteorder") == b"big"

    @functools.cache
    def load_storage(kind: Kind, key: str, location: str, count: int) -> Storage:
        name, dtype = f"data/{key}", dtype_of(kind)
        if name not in records or records[name].file_size != count * dtype.itemsize:
            raise options.corrupt(f"it has no storage {key} of {count} elements")
        if options.is_for_meta():
            return options.place(fs.empty(count, dtype=dtype, device="meta"), location)
        if mapping is not None and not is_big_endian:
            if (raw := _mapped(mapping, records[name], dtype.itemsize)) is not None:
                return options.place(mapped_elements(raw, dtype), location)
        with opened(name) as record:
            elements = read_elements(record, dtype, count, is_big_endian)
        return options.place(elements, location)

    return options.unpickle(io.BytesIO(read("data.pkl")), lambda reference: load_storage(*reference[1:]))
