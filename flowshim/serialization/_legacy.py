"""The format of PyTorch before 1.6: five pickles, and then each storage after its length."""

import functools
import io
import os
import pickle
import struct
from typing import Any, BinaryIO

from flowshim._ops.storage_types import Storage, StorageType, TypedStorage, UntypedStorage
from flowshim.serialization._storages import Kind, Run, dtype_of, read_elements
from flowshim.serialization._unpickling import Options, _tensor_part

_MAGIC = 0x1950A86A20F9469CFC6C
_VERSION = 1001
_MACHINE = {"protocol_version": _VERSION, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
_HEAD = b"".join(pickle.dumps(part, 2) for part in (_MAGIC, _VERSION, _MACHINE))
_ONLY_KEY = pickle.dumps(["0"], 2)


def write_legacy(file: BinaryIO, pickled: bytes, storages: dict[str, Run]) -> None:
    file.write(_HEAD)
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
        return part if isinstance(part, StorageType) or part is UntypedStorage else type(name, (_Anything,), {})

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
        size = int.from_bytes(file.read(8), "little") * dtype_of(kinds[key]).itemsize if key in kinds else file_size
        places[key], position = (position + 8, size), position + 8 + size
        if position > file_size:
            raise options.corrupt(f"it ends inside storage {key}")

    @functools.cache
    def load_storage(key: str, location: str) -> Storage:
        if key not in places:
            raise options.corrupt(f"it has no storage {key}")
        file.seek(places[key][0])
        dtype = dtype_of(kinds[key])
        return options.place(read_elements(file, dtype, places[key][1] // dtype.itemsize), location)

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


def storage_bytes(storage: Storage) -> bytes:
    """What a plain pickle holds for a storage: a file with that alone. There may be millions, so no pickler is made."""
    run = Run.of(storage if isinstance(storage, TypedStorage) else TypedStorage._over(storage._elements()))
    kind = pickle.GLOBAL + f"torch\n{run.class_name or 'ByteStorage'}\n".encode()
    items = b"".join(map(_opcodes, ("0", run.location, len(run), None)))
    reference = b"\x80\x02" + pickle.MARK + _opcodes("storage") + kind + items + pickle.TUPLE + pickle.BINPERSID
    return b"".join((_HEAD, reference, pickle.STOP, _ONLY_KEY, struct.pack("<q", len(run)), run.encode()))


def _opcodes(value: object) -> bytes:
    return pickle.dumps(value, 2)[2:-1]


class _ReferenceReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        found = _tensor_part(module, name)
        if not isinstance(found, StorageType) and found is not UntypedStorage:
            raise pickle.UnpicklingError(f"the bytes of a storage name {module}.{name}")
        return found

    def persistent_load(self, reference: object) -> object:
        return reference


def _load_from_bytes(b: bytes) -> Storage:
    file, options = io.BytesIO(b), Options("a pickled storage", None, pickle, False, {})
    try:
        magic, _, _, (_, kind, _, location, count, view), _ = (_ReferenceReader(file).load() for _ in range(5))
    except (ValueError, TypeError, EOFError) as error:
        raise options.corrupt("it holds no storage") from error
    dtype = dtype_of(kind)
    if magic != _MAGIC or file.read(8) != struct.pack("<q", count) or count * dtype.itemsize > len(b) - file.tell():
        raise options.corrupt("it ends inside the storage")
    storage = options.place(read_elements(file, dtype, count), location)
    return storage if view is None else storage[view[1] : view[1] + view[2]]


_load_from_bytes.__module__ = "torch.storage"
