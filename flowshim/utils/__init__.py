"""torch.utils. Submodules load on first use."""

import importlib
import importlib.util
from types import ModuleType

from .._core import emulation as _emulation
from .._core.errors import require as _require
from .._core.tensor import Tensor as _Tensor


def swap_tensors(t1: _Tensor, t2: _Tensor) -> None:
    """Each object takes the other's values, gradient, attributes and class."""
    for tensor in (t1, t2):
        _require(tensor.is_leaf and not tensor._is_view(), "Cannot swap a tensor that a graph or its base refers to")
    _emulation.swap(t1, t2)
    t1.__dict__, t2.__dict__ = t2.__dict__, t1.__dict__
    t1.__class__, t2.__class__ = t2.__class__, t1.__class__


def __getattr__(name: str) -> ModuleType:
    if name.startswith("__") or importlib.util.find_spec(f"{__name__}.{name}") is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
