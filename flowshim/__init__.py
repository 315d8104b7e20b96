"""PyTorch's API and behaviour, computed by OneFlow: `import flowshim as torch`."""

# ruff: noqa: E402, F401, I001
import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from . import _native
from ._backend import allocator as _allocator, flow as _flow, inline as _inline, ranks as _ranks

_native.install()
if _native.plugin is None:
    _allocator.bypass_pool()
    _inline.enter_if_possible()

from ._core import connection as _connection, dtypes as _dtypes, exports as _exports
from ._core.devices import device
from ._core.dtypes import can_cast, finfo, iinfo, promote_types, result_type
from ._core.errors import OutOfMemoryError
from ._core.generator import Generator, default_generator
from ._core.grad_mode import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from ._core.printing import set_printoptions
from ._core.tensor import Tensor
from ._ops import conversions as _conversions, legacy_types as _legacy_types
from ._ops.conversions import layout, memory_format
from ._ops.dlpack import to_dlpack
from ._ops.pickling import _rebuild_tensor
from ._ops.storage_types import CPU_STORAGES as _CPU_STORAGES, TypedStorage, UntypedStorage
from . import _cuda, _kinds, _latecomers, _standins
from ._settings import (
    _assert, _check, are_deterministic_algorithms_enabled, get_default_device, get_default_dtype,
    get_float32_matmul_precision, get_num_interop_threads, get_num_threads,
    is_deterministic_algorithms_warn_only_enabled, is_inference_mode_enabled, is_storage, is_tensor, set_default_device,
    set_default_dtype, set_default_tensor_type, set_float32_matmul_precision, set_flush_denormal,
    set_num_interop_threads, set_num_threads, typename, use_deterministic_algorithms,
)  # fmt: skip
from .random import get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from .torch_version import __version__

Size, dtype, newaxis = _flow.Size, _flow.dtype, None
Storage = _CPU_STORAGES["FloatStorage"]
_DTYPE_ALIASES = {
    "float": "float32", "double": "float64", "half": "float16", "int": "int32", "long": "int64", "short": "int16",
    "cfloat": "complex64", "cdouble": "complex128", "chalf": "complex32",
}  # fmt: skip
globals().update(_dtypes.SUPPORTED, **_dtypes.EMULATED, **_dtypes.REFUSED)
globals().update({alias: globals()[name] for alias, name in _DTYPE_ALIASES.items()})
globals().update(_conversions.FORMATS, **_conversions.LAYOUTS, **_legacy_types.CPU_TYPES, **_CPU_STORAGES)
_exports.export(globals())
del globals()["embedding"]  # the package of that name can be called as the op

# Loaded on first use, to keep the import short: name -> the module that has it.
_ELSEWHERE = {
    "is_anomaly_enabled": "autograd", "is_anomaly_check_nan_enabled": "autograd", "set_anomaly_enabled": "autograd",
    "vmap": "func", "save": "serialization", "load": "serialization", "autocast": "amp", "GradScaler": "amp",
    "is_autocast_enabled": "amp", "get_autocast_dtype": "amp", "get_autocast_gpu_dtype": "amp",
    "get_autocast_cpu_dtype": "amp", "is_autocast_cpu_enabled": "amp", "is_autocast_cache_enabled": "amp",
}  # fmt: skip


def _make_wrapper_subclass(*args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
    return _importlib.import_module("._library.wrapper_subclasses", __package__).make_wrapper_subclass(*args, **kwargs)


Tensor._make_wrapper_subclass = staticmethod(_make_wrapper_subclass)


def __getattr__(name: str) -> _typing.Any:
    if name in _ELSEWHERE:
        return globals().setdefault(name, getattr(_importlib.import_module(f".{_ELSEWHERE[name]}", __name__), name))
    if name.isidentifier() and name != "redirect" and not name.startswith("__"):
        try:
            return _importlib.import_module(f".{name}", __name__)
        except ModuleNotFoundError as error:
            if error.name != f"{__name__}.{name}":
                raise
    raise _exports.missing(__name__, name)


_standins.install()
_latecomers.install()
_native.set_num_threads(get_num_threads())
if _ranks.after_import():
    _importlib.import_module(".distributed._watch", __name__).start(_ranks.master_address)
