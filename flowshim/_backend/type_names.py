"""Renames a type that was written in C. Its `__module__` is the start of its name, and cannot be assigned."""

import ctypes

from .symbols import WORD, word_at

_names: list[ctypes.Array[ctypes.c_char]] = []  # the types point into these


def move_to_module(kind: type, module: str) -> None:
    _names.append(ctypes.create_string_buffer(f"{module}.{kind.__name__}".encode()))
    word_at(id(kind) + 3 * WORD).value = ctypes.addressof(_names[-1])  # CPython's tp_name
