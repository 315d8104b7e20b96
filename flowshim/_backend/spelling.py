"""Makes OneFlow's dtypes, devices and sizes print and pickle as PyTorch's do."""

import functools
import re
from typing import Any

from . import flow, sizes
from .symbols import WORD, word_at

_stock_dtype_text = flow.dtype.__str__
_stock_index = flow.device.index.fget


def dtype_name(dtype: Any) -> str:
    return str(_stock_dtype_text(dtype).rpartition(".")[2])


def _dtype_text(dtype: Any) -> str:
    return f"torch.{dtype_name(dtype)}"


@functools.cache
def _itemsize(dtype: Any) -> int:
    """OneFlow's own table lacks bfloat16 and the dtypes that have no kernels."""
    bits = re.search(r"\d+$", dtype_name(dtype))
    return int(bits[0]) // 8 if bits else 1


def _device_index(device: Any) -> int | None:
    return None if device.type == "cpu" else int(_stock_index(device))


def device_text(device: Any) -> str:
    return str(device.type) if device.index is None else f"{device.type}:{device.index}"


def device_repr(device: Any) -> str:
    return f"device(type={device.type!r}" + (")" if device.index is None else f", index={device.index})")


def _keep_stock_names_in(module: Any, name: str) -> None:
    original = getattr(module, name)

    @functools.wraps(original)
    def with_stock_names(*args: Any, **kwargs: Any) -> Any:
        flow.dtype.__str__ = _stock_dtype_text
        try:
            return original(*args, **kwargs)
        finally:
            flow.dtype.__str__ = _dtype_text

    setattr(module, name, with_stock_names)


def _make_mutable(kind: type) -> None:
    flags, immutable = word_at(id(kind) + 21 * WORD), 1 << 8  # CPython's tp_flags, and Py_TPFLAGS_IMMUTABLETYPE
    if flags.value == kind.__flags__:
        flags.value &= ~immutable


def install() -> None:
    flow.dtype.__str__ = flow.dtype.__repr__ = _dtype_text
    flow.dtype.itemsize = flow.dtype.bytes = property(_itemsize)
    # A name alone pickles as the one object of that name, so `is` still holds after a copy.
    flow.dtype.__reduce_ex__ = lambda dtype, protocol: dtype_name(dtype)
    flow.dtype.__module__ = "flowshim"
    flow.device.index = property(_device_index)
    flow.device.__str__, flow.device.__repr__ = device_text, device_repr
    _make_mutable(flow.Size)
    flow.Size.__new__ = staticmethod(sizes.new_size)
    flow.Size.__repr__ = flow.Size.__str__ = lambda size: f"torch.Size({list(size)})"
    # OneEmbedding hands str(dtype) to C++.
    _keep_stock_names_in(flow.one_embedding, "_init")
