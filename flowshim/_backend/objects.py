"""The link between a Python tensor object and the C++ tensor that it stands for."""

import collections
import ctypes
import itertools
import sys
import types
from array import array
from collections.abc import Iterable
from typing import Any

from . import flow
from .symbols import PYTHON_HEADER, WORD, WORDS, library, word_at

StockTensor: Any = flow.Tensor
StockParameter: Any = flow.nn.Parameter


# Where OneFlow 0.9.0 keeps things, in words. A shared pointer takes two.
BACK_POINTER, NODE, OUTPUT_NUMBER, _IMPLEMENTATION = 4, 6, 8, 9  # in a tensor
_DATA, _DATA_END = 3, 8  # in the implementation of a local, eager one: its storage, offset and blob
_BYTES, _BYTES_END = 1, 7  # in a storage: its size, and the pointer to its memory with the function that frees that
_PRODUCER = 9  # in a storage
_BLOB = 6  # in the implementation
_STORAGE, _STORAGE_END = 9, 12  # in a blob: its storage, and what the scheduler orders the accesses to that by
_HANDLE = PYTHON_HEADER // WORD  # in a Python tensor


def inner_of(tensor: Any) -> int:
    """Where the C++ tensor is, in words."""
    return WORDS[id(tensor) // WORD + _HANDLE] // WORD


def _check_layout() -> None:
    probe = flow._C.empty((3,), dtype=flow.float32)[2:]
    inner = inner_of(probe)
    if WORDS[inner + BACK_POINTER] != id(probe) or WORDS[WORDS[inner + _IMPLEMENTATION] // WORD + _DATA + 2] != 2:
        raise ImportError("this build of OneFlow lays out its tensors in a way that flowshim does not know")


_check_layout()


def _swap(first: int, second: int, count: int, before: Iterable[None] = ()) -> None:
    """In one step, so that no other thread sees half of it. `before` is run through in the same step."""
    one, other = slice(first, first + count), slice(second, second + count)
    writes = map(WORDS.__setitem__, (one, other), (array("Q", WORDS[other]), array("Q", WORDS[one])))
    _do_all(itertools.chain(before, writes))


_do_all = collections.deque(maxlen=0).extend  # type: ignore[var-annotated]


def build_results_as(tensor: type, parameter: type) -> None:
    """From now on, OneFlow makes its results as these subclasses."""
    for symbol, subclass in (
        ("_ZN7oneflow3one19PyTensorObject_TypeE", tensor),
        ("_ZN7oneflow3one22PyParameterObject_TypeE", parameter),
    ):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(subclass))
        ctypes.c_void_p.in_dll(library, symbol).value = id(subclass)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "oneflow":
            members = vars(module)
            for key, old, new in (("Tensor", StockTensor, tensor), ("Parameter", StockParameter, parameter)):
                if members.get(key) is old:
                    members[key] = new


def exchange(first: Any, second: Any) -> None:
    """Makes each Python object stand for the other's C++ tensor. Graphs keep the C++ tensors that they hold."""
    _swap(id(first) // WORD + _HANDLE, id(second) // WORD + _HANDLE, 2)
    WORDS[inner_of(first) + BACK_POINTER] = id(first)
    WORDS[inner_of(second) + BACK_POINTER] = id(second)


def exchange_data(first: Any, second: Any) -> None:
    """Gives each of two local, eager tensors the other's memory, shape, dtype and device. Autograd sees no change."""
    one, other = (WORDS[inner_of(tensor) + _IMPLEMENTATION] // WORD + _DATA for tensor in (first, second))
    _swap(one, other, _DATA_END - _DATA)


def _storage_of(tensor: StockTensor) -> int:
    return WORDS[WORDS[WORDS[inner_of(tensor) + _IMPLEMENTATION] // WORD + _DATA] // WORD] // WORD


def stream_of(tensor: StockTensor) -> int:
    """The address of the stream that made a local, eager tensor."""
    return WORDS[_storage_of(tensor) + _PRODUCER]


def exchange_storage(
    first: StockTensor, second: StockTensor, copy: tuple[memoryview, memoryview] | None = None
) -> None:
    """Gives all tensors in the first one's memory that of the second, and the other way round. No op may be pending.

    `copy` is a source and a target. No other thread gets a turn, and so loses a write, between that and the exchange.
    """
    copying = () if copy is None else map(copy[1].__setitem__, [slice(None)], copy[:1])
    _swap(_storage_of(first) + _BYTES, _storage_of(second) + _BYTES, _BYTES_END - _BYTES, copying)


def trade_storages(first: StockTensor, second: StockTensor) -> None:
    """Puts each of two new views in the other's storage, with its own dtype, shape and offset. No op has seen them."""
    one, other = (WORDS[inner_of(tensor) + _IMPLEMENTATION] // WORD for tensor in (first, second))
    blobs = [WORDS[implementation + _BLOB] // WORD + _STORAGE for implementation in (one, other)]
    if [WORDS[blob] // WORD for blob in blobs] != [_storage_of(first), _storage_of(second)]:
        raise RuntimeError("this build of OneFlow lays out its tensors in a way that flowshim does not know")
    _swap(blobs[0], blobs[1], _STORAGE_END - _STORAGE)
    _swap(one + _DATA, other + _DATA, 2)


_MEMBER_BYTES = 5 * WORD  # of a PyMemberDef
_allocate_for_good = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("PyMem_RawMalloc", ctypes.pythonapi))


def read_unset_slots_as_none(kind: type) -> None:
    """OneFlow makes tensors without calling __init__, and an AttributeError for each would be slow."""
    member_of_descriptor, object_or_none = 5, 6  # CPython's PyMemberDescrObject.d_member, and T_OBJECT
    for descriptor in vars(kind).values():
        if isinstance(descriptor, types.MemberDescriptorType):
            # The descriptor gets a copy: by the class's own definition, CPython releases the slot's value.
            place = id(descriptor) // WORD + member_of_descriptor
            definition = _allocate_for_good(_MEMBER_BYTES)
            ctypes.memmove(definition, WORDS[place], _MEMBER_BYTES)
            ctypes.c_int.from_address(definition + WORD).value = object_or_none
            WORDS[place] = definition


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def memory_address(tensor: Any) -> int:
    """Of a local tensor's first element. DLPack tells, for any dtype but bool."""
    capsule = flow._oneflow_internal.to_dlpack(tensor)
    return word_at(_capsule_pointer(capsule, b"dltensor")).value
