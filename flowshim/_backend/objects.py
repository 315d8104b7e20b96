"""The link between a Python tensor object and the C++ tensor that it stands for."""

import ctypes
import sys
from typing import Any

from . import flow
from .symbols import PYTHON_HEADER, WORD, library, word_at

StockTensor: Any = flow.Tensor
StockParameter: Any = flow.nn.Parameter


def _find_back_pointer() -> int:
    """Where a C++ tensor keeps the address of its Python object."""
    probe = flow._C.empty((1,), dtype=flow.float32)
    inner = word_at(id(probe) + PYTHON_HEADER).value
    for offset in range(0, 8 * WORD, WORD):
        if word_at(inner + offset).value == id(probe):
            return offset
    raise ImportError("this build of OneFlow lays out its tensors in a way that flowshim does not know")


_BACK_POINTER = _find_back_pointer()
_SharedPointer = ctypes.c_size_t * 2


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
    one, other = (_SharedPointer.from_address(id(tensor) + PYTHON_HEADER) for tensor in (first, second))
    one[0], one[1], other[0], other[1] = other[0], other[1], one[0], one[1]
    word_at(one[0] + _BACK_POINTER).value = id(first)
    word_at(other[0] + _BACK_POINTER).value = id(second)


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def memory_address(tensor: Any) -> int:
    """Of a local tensor's first element. DLPack tells, for any dtype but bool."""
    capsule = flow._oneflow_internal.to_dlpack(tensor)
    return word_at(_capsule_pointer(capsule, b"dltensor")).value
