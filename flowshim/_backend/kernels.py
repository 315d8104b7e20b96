"""Any of OneFlow's ops, by its name. Its Python module leaves out most gradients, and the statistics that they need."""

import ctypes
import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from . import engine, internal
from .objects import StockTensor
from .symbols import PYTHON_HEADER, WORD, WORDS, procedure

# The type of a setting must be the op's own. int and float stand for 64 bits, and a tuple is a shape.
Setting = bool | int | float | np.int32 | np.float32 | tuple[int, ...]
Inputs = Mapping[str, StockTensor | list[StockTensor] | None]

_FIELDS = {bool: "at_bool", int: "at_int64", float: "at_double", np.int32: "at_int32", np.float32: "at_float"}
_dispatch = procedure("_ZN7oneflow3one12OpInterpUtil8DispatchERKNS0_6OpExprERKNS0_11TensorTupleEPS5_", 4)
_describe_error = procedure("_ZN7oneflow14GetErrorStringERKSt10shared_ptrINS_12StackedErrorEE", 2)
_Outcome = ctypes.c_size_t * 3  # a Maybe<void>: whether all is well, and otherwise a shared pointer to the error
_serial_numbers = itertools.count()


def _as_text(setting: Setting) -> str:
    if isinstance(setting, tuple):
        return f"at_shape {{ dim: {list(setting)} }}"
    return f"{_FIELDS[type(setting)]}: {str(setting).lower()}"


@functools.lru_cache(maxsize=512)
def _expression(
    name: str, inputs: tuple[tuple[str, int], ...], outputs: tuple[str, ...], settings: tuple[tuple[str, Setting], ...]
) -> object:
    builder = internal.one.OpBuilder(name, f"flowshim-{name}-{next(_serial_numbers)}")
    for argument, count in inputs:
        builder.input(argument, count)
    for argument in outputs:
        builder.output(argument, 1)
    for key, setting in settings:
        builder.attr(key, _as_text(setting))
    return builder.build()


def _address(bound: object) -> int:
    """Of the C++ object behind one of pybind11's."""
    return WORDS[(id(bound) + PYTHON_HEADER) // WORD]


def launch(name: str, inputs: Inputs, outputs: Sequence[str] = (), /, **settings: Setting) -> list[StockTensor]:
    """Outside autograd. Inputs that are None are left out. An op that writes to an input needs it contiguous."""
    groups = [(key, each if isinstance(each, list) else [each]) for key, each in inputs.items() if each is not None]
    counts = tuple((key, len(group)) for key, group in groups)
    expression = _expression(name, counts, tuple(outputs), tuple(settings.items()))
    given = internal.TensorTuple([tensor for _, group in groups for tensor in group])
    results, outcome = internal.TensorTuple([None] * len(outputs)), _Outcome()
    was_enabled = engine.is_grad_enabled()
    engine.set_grad_enabled(False)
    _dispatch(ctypes.addressof(outcome), _address(expression), _address(given), _address(results))
    engine.set_grad_enabled(was_enabled)
    if not outcome[0] & 1:
        message = ctypes.c_char_p()
        _describe_error(ctypes.addressof(message), ctypes.addressof(outcome) + WORD)
        raise RuntimeError((message.value or b"").decode())
    return [results[i] for i in range(len(outputs))]
