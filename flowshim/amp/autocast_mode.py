"""autocast. Each op's declaration says which precision it then runs in."""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

from .._core import devices, dtypes
from .._core.errors import require
from .._core.promotion import map_tensors
from .._core.state import context

_USUAL = {"cpu": dtypes.bfloat16, "cuda": dtypes.float16}


def is_autocast_available(device_type: str) -> bool:
    return device_type in _USUAL


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return device_type in context.autocast


def get_autocast_dtype(device_type: str) -> Any:
    return context.autocast.get(device_type, _USUAL[device_type])


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    device, enabled = ("cuda", bool(device_type)) if enabled is None else (str(device_type), enabled)
    others = {kind: dtype for kind, dtype in context.autocast.items() if kind != device}
    context.autocast = {**others, device: get_autocast_dtype(device)} if enabled else others


def _is_any_autocast_enabled() -> bool:
    return bool(context.autocast)


def is_autocast_cache_enabled() -> bool:
    return True


is_autocast_cpu_enabled = functools.partial(is_autocast_enabled, "cpu")
get_autocast_cpu_dtype = functools.partial(get_autocast_dtype, "cpu")
get_autocast_gpu_dtype = functools.partial(get_autocast_dtype, "cuda")


class autocast:
    def __init__(self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: Any = None) -> None:
        require(
            isinstance(device_type, str),
            f"Expected `device_type` of type `str`, got: `{type(device_type)}`",
            ValueError,
        )
        self.device = devices.device(device_type).type
        self.fast_dtype = dtype or context.autocast.get(self.device, _USUAL.get(self.device))
        if enabled and self.device != "cpu" and (self.device != "cuda" or devices.cuda_problem()):
            warnings.warn(f"{self.device} is not available. Disabling autocast.", stacklevel=2)
            enabled = False
        if enabled and not dtypes.is_half(dtypes.checked(self.fast_dtype)):
            warnings.warn(f"autocast does not support {self.fast_dtype}. Disabling autocast.", stacklevel=2)
            enabled = False
        self._enabled = enabled
        self._outer: dict[int, list[dict[str, Any]]] = {}  # for each thread that is inside

    def __enter__(self) -> "autocast":
        self._outer.setdefault(threading.get_ident(), []).append(context.autocast)
        others = {device: dtype for device, dtype in context.autocast.items() if device != self.device}
        context.autocast = {**others, self.device: self.fast_dtype} if self._enabled else others
        return self

    def __exit__(self, *_: Any) -> None:
        context.autocast = self._outer[threading.get_ident()].pop()

    def __call__(self, func: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(func)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return func(*args, **kwargs)

        return call


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: Any = None) -> Any:
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        ctx._autocast = context.autocast.get(device_type) if cast_inputs is None else None
        if cast_inputs is None or not is_autocast_enabled(device_type):
            return fwd(ctx, *args, **kwargs)
        args, kwargs = map_tensors((args, kwargs), lambda t: t.to(cast_inputs) if t.is_floating_point() else t)
        with autocast(device_type, enabled=False):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any) -> Any:
        with autocast(device_type, ctx._autocast, ctx._autocast is not None):
            return bwd(ctx, *args)

    return backward
