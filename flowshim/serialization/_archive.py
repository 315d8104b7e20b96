"""The zip format, which PyTorch has written since 1.6."""

import functools
import io
import struct
import zipfile
import zlib
from typing import Any, BinaryIO

from flowshim._core.errors import refuse
from flowshim._core.tensor import Tensor
from flowshim.serialization._storages import Kind, Storage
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


def write_zip(file: BinaryIO, pickled: bytes, storages: dict[str, Storage]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        _write_record(archive, "data.pkl", pickled)
        _write_record(archive, "byteorder", b"little")
        for key, storage in storages.items():
            _write_record(archive, f"data/{key}", storage.encode())
        _write_record(archive, "version", b"3\n")


def read_zip(file: BinaryIO, options: Options) -> Any:
    damage = zipfile.BadZipFile, EOFError, KeyError, ValueError, zlib.error, NotImplementedError, OSError, struct.error
    try:
        archive = zipfile.ZipFile(file)
    except damage as error:
        raise options.corrupt("the end of its zip archive is missing or damaged") from error
    records = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "constants.pkl" in records:
        refuse("a TorchScript archive", "load it in PyTorch, and save its state_dict()")

    def read(name: str) -> bytes:
        if name not in records:
            raise options.corrupt(f"it has no record {name}")
        try:
            with archive.open(records[name]) as record:
                if records[name].CRC == 0:  # PyTorch can be told to leave checksums out
                    record._expected_crc = None  # type: ignore[attr-defined]
                return record.read()
        except (*damage, RuntimeError) as error:
            raise options.corrupt(f"record {name} is damaged ({error})") from error

    order = ">" if "byteorder" in records and read("byteorder") == b"big" else "<"

    @functools.cache
    def load_storage(kind: Kind, key: str, location: str, count: int) -> Tensor:
        raw = read(f"data/{key}")
        if len(raw) != count * kind.stored().itemsize:
            raise options.corrupt(f"storage {key} has {len(raw)} bytes for {count} elements")
        return options.place(kind.decode(raw, order), location)

    return options.unpickle(io.BytesIO(read("data.pkl")), lambda reference: load_storage(*reference[1:]))
