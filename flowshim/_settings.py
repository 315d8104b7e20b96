"""Settings: default dtype and device, threads, determinism."""

import warnings
from typing import Any

from . import _native
from ._core import devices, dtypes
from ._core.errors import require
from ._core.precision import deterministic, set_determinism, set_precisions, uses_tf32
from ._core.state import context, state
from ._core.tensor import Tensor
from ._ops.legacy_types import tensor_type
from ._ops.storage_types import Storage

_hints: dict[str, Any] = {"matmul": "high", "interop": 1}


def set_default_dtype(d: Any) -> None:
    require(
        dtypes.is_float(dtypes.checked(d)), "only floating-point types are supported as the default type", TypeError
    )
    state.default_dtype = dtypes.checked(d)


def get_default_dtype() -> Any:
    return state.default_dtype


def set_default_device(device: Any) -> None:
    context.default_device = None if device is None or devices.device(device).type == "cpu" else devices.device(device)


def get_default_device() -> Any:
    chosen = context.default_device or devices.CPU
    return devices.device(context.current_gpu) if chosen.type == "cuda" and chosen.index is None else chosen


def set_default_tensor_type(t: Any) -> None:
    kind = tensor_type(t)
    if kind.is_cuda:
        devices.gpu_index()
    set_default_device("cuda" if kind.is_cuda else None)
    set_default_dtype(kind.dtype)


def get_num_threads() -> int:
    return state.threads


def set_num_threads(threads: int) -> None:
    require(threads > 0, "set_num_threads expects a positive integer")
    state.threads = int(threads)
    _native.set_num_threads(state.threads)


def get_num_interop_threads() -> int:
    return int(_hints["interop"])


def set_num_interop_threads(threads: int) -> None:
    _hints["interop"] = threads


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    set_determinism(all=bool(mode), warn_only=bool(warn_only))


def are_deterministic_algorithms_enabled() -> bool:
    return deterministic["all"]


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return deterministic["warn_only"]


def set_float32_matmul_precision(precision: str) -> None:
    """On a GPU, "medium" is TF32 too."""
    if precision not in ("highest", "high", "medium"):
        warnings.warn(f"{precision} is not one of 'highest', 'high' and 'medium', so nothing changes", stacklevel=2)
        return
    set_precisions(matmul="ieee" if precision == "highest" else "tf32")
    _hints["matmul"] = "medium" if precision == "medium" else "high"


def get_float32_matmul_precision() -> str:
    return str(_hints["matmul"]) if uses_tf32("matmul") else "highest"


def set_flush_denormal(mode: bool) -> bool:
    """False says that the setting is not available."""
    return False


def is_inference_mode_enabled() -> bool:
    return context.inference


def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor)


def is_storage(obj: Any) -> bool:
    return isinstance(obj, Storage)


def typename(obj: Any) -> str:
    if isinstance(obj, Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return str(named.__qualname__ if named.__module__ == "builtins" else f"{named.__module__}.{named.__qualname__}")


def _assert(condition: Any, message: str) -> None:
    if not isinstance(condition, Tensor) and hasattr(type(condition), "__torch_function__"):  # a proxy of fx's
        condition.__torch_function__(_assert, (type(condition),), (condition, message), {})
    else:
        require(condition, message, AssertionError)


def _check(cond: Any, message: Any = None) -> None:
    if not cond:
        raise RuntimeError(message() if message else "Expected cond to be True, but got False.")
