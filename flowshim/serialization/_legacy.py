"""The format of PyTorch before 1.6: five pickles, and then each storage after its length."""

import functools
import io
import os
import pickle
import struct
from typing import Any, BinaryIO

from flowshim._core.tensor import Tensor
from flowshim.serialization._storages import Kind, Storage
from flowshim.serialization._unpickling import Options, _tensor_part

_MAGIC = 0x1950A86A20F9469CFC6C
_VERSION = 1001
_MACHINE = {"protocol_version": _VERSION, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}


def write_legacy(file: BinaryIO, pickled: bytes, storages: dict[str, Storage]) -> None:
    for part in (_MAGIC, _VERSION, _MACHINE):
        pickle.dump(part, file, 2)
    file.write(pickled)
    pickle.dump(list(storages), file, 2)
    for storage in storages.values():
        file.write(struct.pack("<q", len(storage)))
        file.write(storage.encode())


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass


class _Anything:
    __init__ = __setstate__ = __setitem__ = append = extend = add = _ignore

    def __call__(self, *args: Any) -> "_Anything":
        return self


class _Scanner(pickle._Unpickler):
    """Reads a pickle without importing or calling anything, to learn the kind of each storage."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="latin1")
        self.kinds: dict[str, Kind] = {}

    def find_class(self, module: str, name: str) -> Any:
        part = _tensor_part(module, name)
        return part if isinstance(part, Kind) else type(name, (_Anything,), {})

    def persistent_load(self, reference: tuple) -> Any:
        if reference[0] == "module":
            return reference[1]
        self.kinds[reference[2]] = reference[1]
        return _Anything()


def _scan(file: BinaryIO, options: Options) -> tuple[Any, dict[str, Kind]]:
    scanner = _Scanner(file)
    try:
        return scanner.load(), scanner.kinds
    except NotImplementedError:
        raise
    except Exception as error:
        raise options.corrupt("it is neither a zip archive nor a series of whole pickles") from error


def read_legacy(file: BinaryIO, options: Options) -> Any:
    for expected in (_MAGIC, _VERSION):
        if _scan(file, options)[0] != expected:
            raise options.corrupt("Invalid magic number; a file from pickle.dump is read with pickle.load")
    _scan(file, options)  # a description of the machine
    start = file.tell()
    _, kinds = _scan(file, options)
    keys, _ = _scan(file, options)
    position, places = file.tell(), {}
    file_size = file.seek(0, os.SEEK_END)
    for key in keys:
        file.seek(position)
        size = int.from_bytes(file.read(8), "little") * kinds[key].stored().itemsize if key in kinds else file_size
        places[key], position = (position + 8, size), position + 8 + size
        if position > file_size:
            raise options.corrupt(f"it ends inside storage {key}")

    @functools.cache
    def load_storage(key: str, location: str) -> Tensor:
        if key not in places:
            raise options.corrupt(f"it has no storage {key}")
        file.seek(places[key][0])
        return options.place(kinds[key].decode(file.read(places[key][1])), location)

    def persistent_load(reference: tuple) -> Any:
        if reference[0] == "module":
            return reference[1]
        _, _, key, location, _, view = reference
        storage = load_storage(key, location)
        return storage if view is None else storage[view[1] : view[1] + view[2]]

    file.seek(start)
    first_storage = min((offset for offset, _ in places.values()), default=position)
    result = options.unpickle(io.BytesIO(file.read(first_storage - start)), persistent_load)
    file.seek(position)  # several checkpoints may follow each other in one file
    return result
