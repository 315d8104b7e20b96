"""Functions and variables that OneFlow's library exports, but its Python module does not."""

import ctypes
from typing import Any

from . import internal

# PyDLL keeps the GIL: freeing a OneFlow tensor may free its Python object.
library = ctypes.PyDLL(internal.__file__)
WORD = ctypes.sizeof(ctypes.c_void_p)
PYTHON_HEADER = object.__basicsize__


def function(symbol: str, returns: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *arguments)((symbol, library))


def word_at(address: int) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(address)
