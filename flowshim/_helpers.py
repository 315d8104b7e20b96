"""Small functions of the root module that libraries call: checks, symbolic numbers, and devices' modules."""

import functools
import importlib
import math
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TypeVar

from ._core import devices
from ._core.errors import require
from ._core.precision import deterministic, set_determinism
from ._core.tensor import Tensor

Message = Callable[[], object] | None
Number = int | float
_Value = TypeVar("_Value")
_DEBUG_MODES = ("default", "warn", "error")


def _check_with(error_type: type[Exception], cond: bool, message: Message = None) -> None:
    if not cond:
        raise error_type(str(message()) if message else "Expected cond to be True, but got False.")


def _check_is_size(i: int, message: Message = None, *, max: int | None = None) -> None:
    _check_with(RuntimeError, i >= 0 and (max is None or i <= max), message)


def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: Message = None) -> None:
    require(isinstance(cond, Tensor), f"cond must be a tensor, but got {type(cond)}", TypeError)
    _check_with(error_type, cond.is_meta or bool(cond.all()), message)


def _assert_async(input: Tensor, assert_msg: str = "Expected Tensor with single nonzero value, but got zero") -> None:
    require(input.is_meta or bool(input), assert_msg)


_check_index, _check_value, _check_type, _check_not_implemented = (
    functools.partial(_check_with, kind) for kind in (IndexError, ValueError, TypeError, NotImplementedError)
)
_check_tensor_all = functools.partial(_check_tensor_all_with, RuntimeError)

# No size is symbolic here, so these are Python's own.
sym_float, sym_int, sym_sqrt = float, int, math.sqrt


def sym_max(a: Number, b: Number) -> Number:
    return float(max(a, b)) if float in (type(a), type(b)) else max(a, b)


def sym_min(a: Number, b: Number) -> Number:
    return float(min(a, b)) if float in (type(a), type(b)) else min(a, b)


def sym_not(a: bool) -> bool:
    return not a


def sym_ite(b: bool, t: _Value, f: _Value) -> _Value:
    return t if b else f


def sym_sum(*args: int | Iterable[int]) -> int:
    return sum(part if isinstance(part, int) else sum(part) for part in args)


def cond(
    pred: bool | Tensor,
    true_fn: Callable[..., _Value],
    false_fn: Callable[..., _Value],
    operands: Iterable[object] = (),
) -> _Value:
    return (true_fn if pred else false_fn)(*operands)


def while_loop(
    cond_fn: Callable[..., bool | Tensor], body_fn: Callable[..., Iterable[object]], carried_inputs: Iterable[object]
) -> tuple[object, ...]:
    carried = tuple(carried_inputs)
    while cond_fn(*carried):
        carried = tuple(body_fn(*carried))
    return carried


def _get_accelerator(check: bool = False) -> devices.device:
    return devices.device("cpu" if devices.cuda_problem() else "cuda")


def get_device_module(device: devices.device | str | None = None) -> ModuleType:
    is_device = isinstance(device, (str, devices.device, type(None)))
    require(is_device, f"Invalid value of device '{device}', expect torch.device, str, or None")
    kind = (_get_accelerator() if device is None else devices.device(device)).type
    require(kind in ("cpu", "cuda", "mps", "xpu", "mtia"), f"Device '{kind}' has no module torch.{kind}")
    return importlib.import_module(f"flowshim.{kind}")


def get_deterministic_debug_mode() -> int:
    return 0 if not deterministic["all"] else 1 if deterministic["warn_only"] else 2


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    mode = _DEBUG_MODES.index(debug_mode) if debug_mode in _DEBUG_MODES else debug_mode
    require(mode in (0, 1, 2), f"invalid value of debug_mode, expected 0, 1, 2 or one of {_DEBUG_MODES}")
    set_determinism(all=mode != 0, warn_only=mode == 1)
