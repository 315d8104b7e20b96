"""UntypedStorage, TypedStorage, and FloatStorage with its kin. Each is a handle on the memory of a tensor."""

import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from .._core import devices, dtypes
from .._core.declare import ops
from .._core.dtypes import DType
from .._core.emulation import is_emulated
from .._core.errors import refuse, require
from .._core.memory import alias, memory_of
from .._core.portable import Reduced, portable
from .._core.tensor import Tensor
from .storages import check_resizable, grow_storage, is_resizable, nbytes_of

Self = TypeVar("Self", bound="Storage")

# The classes that name a dtype in a checkpoint. Tensors of any other dtype are stored with an untyped storage.
DTYPE_NAMES = {
    "FloatStorage": "float32", "DoubleStorage": "float64", "HalfStorage": "float16", "BFloat16Storage": "bfloat16",
    "LongStorage": "int64", "IntStorage": "int32", "ShortStorage": "int16", "CharStorage": "int8",
    "ByteStorage": "uint8", "BoolStorage": "bool", "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}  # fmt: skip
_CLASS_NAMES = {f"torch.{dtype}": name for name, dtype in DTYPE_NAMES.items()}


def class_name_of(dtype: DType) -> str | None:
    return _CLASS_NAMES.get(str(dtype))


def dtype_named(name: str) -> DType:
    return getattr(sys.modules["flowshim"], name)


def _new_elements(data: tuple[Any, ...], dtype: DType, device: devices.Named | None) -> Tensor:
    """From nothing, a size or a sequence."""
    require(len(data) < 2, f"a storage takes a size or a sequence, but got {len(data)} arguments", TypeError)
    if data and not isinstance(data[0], (int, np.integer)):
        return ops.tensor(list(data[0]), dtype=dtype, device=device or "cpu")
    return ops.empty(data[0] if data else 0, dtype=dtype, device=device or "cpu")


def map_file(filename: str | os.PathLike[str], shared: bool, nbytes: int) -> Tensor:
    """Its first bytes. Unless `shared`, writes stay in this process."""
    if shared:
        with open(filename, "ab") as file:
            file.truncate(max(nbytes, file.tell()))
    require(os.path.isfile(filename), f"unable to open file <{filename}> in read-only mode: No such file or directory")
    size = os.path.getsize(filename)
    require(nbytes <= size, f"file <{filename}> size <{size}> is smaller than the required mapping size <{nbytes}>")
    if not nbytes:
        return ops.empty(0, dtype=dtypes.uint8, device="cpu")
    return ops.from_numpy(np.memmap(filename, np.uint8, "r+" if shared else "c", shape=nbytes))


class Storage:
    is_sparse = is_sparse_csr = is_hpu = False
    filename: str | None = None

    _tensor: Tensor  # any tensor in the memory
    _item: DType
    _is_own = False  # it was not taken from a tensor

    @classmethod
    def _over(cls: type[Self], tensor: Tensor, item: DType = None) -> Self:
        self = object.__new__(cls)
        self._tensor = tensor._detached() if tensor.is_meta else alias(tensor._parts if is_emulated(tensor) else tensor)
        self._item = dtypes.uint8 if issubclass(cls, UntypedStorage) else tensor.dtype if item is None else item
        return self

    def _like(self: Self, elements: Tensor) -> Self:
        return self._over(elements, self._item)

    def _elements(self, dtype: DType = None) -> Tensor:
        """All of the memory, as one dimension."""
        dtype, tensor = self._item if dtype is None else dtypes.known(dtype), self._tensor
        whole = tensor.as_strided([self.nbytes() // tensor.dtype.bytes], [1], 0)
        if dtype is not tensor.dtype and self.nbytes() % dtype.itemsize:
            whole = whole.view(dtypes.uint8)[: self.nbytes() - self.nbytes() % dtype.itemsize]
        return whole.view(dtype)

    device = property(lambda self: self._tensor.device)
    is_cuda = property(lambda self: self._tensor.is_cuda)
    _cdata = property(lambda self: id(self._tensor._extent if self._tensor.is_meta else memory_of(self._tensor)))

    def get_device(self) -> int:
        return int(self._tensor.get_device())

    def __sizeof__(self) -> int:
        return object.__sizeof__(self) + self.nbytes()

    def nbytes(self) -> int:
        return int(self._tensor._extent.nbytes) if self._tensor.is_meta else nbytes_of(self._tensor)

    def element_size(self) -> int:
        return int(self._item.itemsize)

    def size(self) -> int:
        return self.nbytes() // self.element_size()

    __len__ = _size = size

    def data_ptr(self) -> int:
        tensor = self._tensor
        if not tensor.numel() or not self.nbytes() or tensor.is_meta:
            return 0
        return int(tensor.data_ptr() - tensor.storage_offset() * tensor.dtype.bytes)

    _data_ptr = data_ptr

    def untyped(self) -> "UntypedStorage":
        return UntypedStorage._over(self._tensor)

    def tolist(self) -> list[float]:
        return list(self._elements().tolist())

    def __iter__(self) -> Iterator[float]:
        return iter(self.tolist())

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._elements()[operator.index(index)].item()
        require(index.step in (None, 1), f"Trying to slice with a step of {index.step}, but only 1 is supported")
        require(not self.is_cuda, "only a storage on the CPU can be sliced")
        start, stop, _ = index.indices(len(self))
        width = self.element_size()
        return self._like(ops.from_numpy(self._elements(dtypes.uint8)[start * width : stop * width].numpy()))

    def __setitem__(self, index: int | slice, value: float) -> None:
        self._elements()[index] = value

    def fill_(self: Self, value: float) -> Self:
        self._elements().fill_(value)
        return self

    def copy_(self: Self, source: "Storage", non_blocking: bool | None = None) -> Self:
        """Copies the bytes, whatever the dtypes."""
        require(source.nbytes() == self.nbytes(), f"size does not match: {self.nbytes()} and {source.nbytes()} bytes")
        self._elements(self._tensor.dtype).copy_(source._elements(self._tensor.dtype))
        return self

    def clone(self: Self) -> Self:
        return self._like(self._elements(self._tensor.dtype).clone())

    __copy__ = clone

    def __deepcopy__(self: Self, memo: dict[int, object]) -> Self:
        return self._like(self._tensor.__deepcopy__(memo))

    def new(self: Self) -> Self:
        return self._like(self._tensor.new_empty(0))

    def to(self: Self, *, device: devices.Named, non_blocking: bool = False) -> Self:
        whole = self._elements(self._tensor.dtype)
        moved = whole.to(device)
        return self if moved is whole else self._like(moved)

    def cpu(self: Self) -> Self:
        return self.to(device="cpu")

    def cuda(self: Self, device: devices.Named | None = None, non_blocking: bool = False) -> Self:
        return self.to(device="cuda" if device is None else device)

    def pin_memory(self: Self, device: devices.Named = "cuda") -> Self:
        return self._like(self._elements(self._tensor.dtype).pin_memory())

    def is_pinned(self, device: devices.Named = "cuda") -> bool:
        return bool(self._tensor.is_pinned())

    def resizable(self) -> bool:
        return is_resizable(self._tensor)

    def resize_(self: Self, size: int) -> Self:
        """A storage that shrinks keeps its memory: its tensors still point there."""
        size *= self.element_size()
        count = -(-size // self._tensor.dtype.bytes)
        if self._tensor.numel():
            check_resizable(self._tensor)
            grow_storage(self._tensor, count)
        elif self._is_own:
            self._tensor = alias(self._tensor.new_empty(count))
        elif size:
            refuse("resizing the storage of a tensor with no elements", "call resize_() on the tensor")
        memory_of(self._tensor).size = size
        return self

    _resize_ = resize_

    def share_memory_(self: Self) -> Self:
        self._tensor.share_memory_()
        return self

    _share_memory_ = share_memory_

    def is_shared(self) -> bool:
        return bool(self._tensor.is_shared())

    _is_shared = is_shared

    def type(self, dtype: str | Callable[..., object] | None = None, non_blocking: bool = False) -> object:
        if dtype is None:
            name = class_name_of(self._item) if isinstance(self, TypedStorage) else None
            return f"torch.{'cuda.' * self.is_cuda}{name}" if name else f"torch.storage.{type(self).__name__}"
        kind: Any = dtype
        if isinstance(dtype, str):
            kind = (CUDA_STORAGES if ".cuda." in dtype else CPU_STORAGES)[dtype.rpartition(".")[2]]
        return TypedStorage._over(self._elements().to(kind._device, kind.dtype))

    def __reduce__(self) -> Reduced:
        encode = operator.attrgetter("serialization._legacy.storage_bytes")(sys.modules["flowshim"])
        return portable("storage._load_from_bytes"), (encode(self),)

    def __repr__(self) -> str:
        dtype = f"dtype={self._item}, " * isinstance(self, TypedStorage)
        facts = f"[torch.storage.{type(self).__name__}({dtype}device={self.device}) of size {len(self)}]"
        return "...\n" + facts if self._tensor.is_meta else " " + "\n ".join(map(str, self)) + "\n" + facts


def _converter(name: str) -> Callable[[Storage], "TypedStorage"]:
    return lambda self: TypedStorage._over(self._elements().to(dtype_named(name), copy=True))


for _method in "double float half bfloat16 long int short bool float8_e4m3fn float8_e5m2".split():
    setattr(Storage, _method, _converter(_method))
for _method, _name in dict(char="int8", byte="uint8", complex_float="cfloat", complex_double="cdouble").items():
    setattr(Storage, _method, _converter(_name))


def _from_buffer(buffer: Any, byte_order: str | None, count: int, offset: int, dtype: DType) -> Tensor:
    """A copy."""
    width, raw = dtype.itemsize, np.frombuffer(buffer, np.uint8)
    require(width == 1 or byte_order is not None, "function missing required argument 'byte_order'", TypeError)
    require(width == 1 or byte_order in ("native", "little", "big"), f"invalid byte_order '{byte_order}'", ValueError)
    require(0 <= offset <= raw.size, f"offset must be between 0 and the buffer's length, {raw.size}", ValueError)
    size = raw.size - offset if count < 0 else count * width
    require(not size % width, f"buffer size ({size}) must be a multiple of element size ({width})", ValueError)
    require(offset + size <= raw.size, f"buffer has only {raw.size - offset} bytes, for a size of {size}", ValueError)
    items = raw[offset : offset + size].reshape(-1, width)
    return ops.tensor((items[:, ::-1] if byte_order == "big" else items).reshape(-1), device="cpu")


class UntypedStorage(Storage):
    __module__ = "flowshim.storage"

    def __init__(self, *data: int | Sequence[int], device: devices.Named | None = None) -> None:
        self._tensor, self._item, self._is_own = alias(_new_elements(data, dtypes.uint8, device)), dtypes.uint8, True

    def untyped(self) -> "UntypedStorage":
        return self

    @classmethod
    def from_file(cls, filename: str, shared: bool = False, nbytes: int = 0) -> "UntypedStorage":
        self = cls._over(map_file(filename, shared, nbytes))
        self.filename = os.fspath(filename) if shared else None
        return self

    @classmethod
    def from_buffer(
        cls, buffer: object, byte_order: str | None = None, count: int = -1, offset: int = 0, dtype: DType = None
    ) -> "UntypedStorage":
        require(dtype is not None, "argument 'dtype' cannot be None")
        return cls._over(_from_buffer(buffer, byte_order, count, offset, dtype))

    @classmethod
    def _new_shared(cls, size: int, *, device: devices.Named = "cpu") -> "UntypedStorage":
        return cls(size, device=device).share_memory_()

    def byteswap(self, dtype: DType) -> None:
        items = self._elements().view(-1, dtype.itemsize // 2 if dtype.is_complex else dtype.itemsize)
        items.copy_(items.flip(1))


class TypedStorage(Storage):
    __module__ = "flowshim.storage"

    def __init__(
        self,
        *data: int | Sequence[float],
        wrap_storage: UntypedStorage | None = None,
        dtype: DType = None,
        device: devices.Named | None = None,
        _internal: bool = False,
    ) -> None:
        self._item = dtypes.or_default(dtype)
        if wrap_storage is None:
            self._tensor, self._is_own = alias(_new_elements(data, self._item, device)), True
            return
        require(isinstance(wrap_storage, UntypedStorage), "Argument 'wrap_storage' must be UntypedStorage", TypeError)
        require(dtype is not None and not data, "'wrap_storage' needs a 'dtype', and takes no positional arguments")
        self._tensor, self.filename = wrap_storage._tensor, wrap_storage.filename

    dtype = property(lambda self: self._item)
    _untyped_storage = property(Storage.untyped)

    def pickle_storage_type(self) -> str | None:
        return class_name_of(self._item)

    _pickle_storage_type = pickle_storage_type

    def _new_shared(self, size: int, *, device: devices.Named | None = None) -> "TypedStorage":
        return TypedStorage(size, dtype=self._item, device=device).share_memory_()


class StorageType(type):
    """The class of FloatStorage and its kin, which make a TypedStorage and recognise one."""

    _dtype_name: str
    _device: str

    dtype = property(lambda cls: dtype_named(cls._dtype_name))

    def __call__(cls, *data: int | Sequence[float], wrap_storage: UntypedStorage | None = None) -> TypedStorage:
        return TypedStorage(*data, wrap_storage=wrap_storage, dtype=cls.dtype, device=cls._device)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, TypedStorage) and (value.dtype, value.device.type) == (cls.dtype, cls._device)

    def from_file(cls, filename: str, shared: bool = False, size: int = 0) -> TypedStorage:
        return cls(wrap_storage=UntypedStorage.from_file(filename, shared, size * cls.dtype.itemsize))

    def from_buffer(
        cls, buffer: object, byte_order: str | None = None, count: int = -1, offset: int = 0
    ) -> TypedStorage:
        return cls(wrap_storage=UntypedStorage.from_buffer(buffer, byte_order, count, offset, cls.dtype))

    _from_buffer = from_buffer


def _new_shared(cls: StorageType, size: int) -> TypedStorage:
    return cls(size).share_memory_()


def _storage_types(module: str, device: str) -> dict[str, StorageType]:
    members = {"__module__": module, "_device": device, "_new_shared": classmethod(_new_shared)}  # type: ignore[arg-type]
    return {
        name: StorageType(name, (TypedStorage,), {"_dtype_name": dtype, **members})
        for name, dtype in DTYPE_NAMES.items()
    }


CPU_STORAGES, CUDA_STORAGES = _storage_types("flowshim", "cpu"), _storage_types("flowshim.cuda", "cuda")


def _stored_in(kind: type[Self]) -> Callable[[Tensor], Self]:
    def storage_of(tensor: Tensor) -> Self:
        is_dense = str(tensor.layout) == "torch.strided"
        require(is_dense, f"Cannot access storage of a {tensor.layout} tensor", NotImplementedError)
        return kind._over(tensor)

    return storage_of


Tensor.untyped_storage = _stored_in(UntypedStorage)
Tensor.storage = Tensor._typed_storage = _stored_in(TypedStorage)
Tensor.storage_type = lambda self: (CUDA_STORAGES if self.is_cuda else CPU_STORAGES)[class_name_of(self.dtype) or ""]
