"""Functions and variables that OneFlow's library exports, but its Python module does not."""

import ctypes
from collections.abc import Callable
from typing import Any

from . import internal

# PyDLL keeps the GIL: freeing a OneFlow tensor may free its Python object.
library = ctypes.PyDLL(internal.__file__)
WORD = ctypes.sizeof(ctypes.c_void_p)
PYTHON_HEADER = object.__basicsize__


def function(symbol: str, returns: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *arguments)((symbol, library))


def address_of(symbol: str) -> int:
    return ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value or 0


def word_at(address: int) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(address)


# All of memory, to be indexed by address // WORD and by address. It is ten times as quick as word_at().
_EVERYTHING = memoryview((ctypes.c_char * (1 << 47)).from_address(0))
BYTES = _EVERYTHING.cast("B")
WORDS = BYTES.cast("Q")


def procedure(symbol: str, argument_count: int) -> Callable[..., None]:
    """A function of addresses or integers that returns nothing."""
    call: Callable[..., None] = function(symbol, None, *[ctypes.c_size_t] * argument_count)
    return call


def checked_procedure(symbol: str, argument_count: int) -> Callable[..., None]:
    """The same for one that returns Maybe<void>, which is written to a hidden first argument."""
    call = procedure(symbol, argument_count + 1)

    def checked(*arguments: int) -> None:
        outcome = (ctypes.c_size_t * 4)()
        call(ctypes.addressof(outcome), *arguments)
        if not outcome[0] & 1:  # the mark of a plain value, as against a pointer to an error
            raise RuntimeError(f"OneFlow failed in {symbol}")

    return checked
