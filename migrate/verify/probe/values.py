"""Reads and overwrites tensors of either framework, and measures how far two arrays are apart."""

from __future__ import annotations

import contextlib
import math
import os
import sys
import sysconfig
from collections.abc import Iterator
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .tables import TABLES, assign

_NOT_THE_USERS = tuple(
    os.path.join(folder, "") for folder in (os.path.dirname(__file__), sysconfig.get_paths()["stdlib"])
)
_PIECE = 2**16
FRAMEWORKS = ("torch", "flowshim", "oneflow")
_ROUNDING = {"float16": 8 * 2.0**-10, "bfloat16": 8 * 2.0**-7}


class Gap(NamedTuple):
    """`error` and `scale` are root mean squares: of the difference, and of the reference."""

    error: float
    largest: float
    scale: float


def is_pytorch(framework: object) -> bool:
    """Under the redirect, flowshim's `__name__` is "torch" too."""
    return getattr(framework, "__package__", None) == "torch"


def _is_sparse(tensor: object) -> bool:
    return "sparse" in str(getattr(tensor, "layout", ""))


def _is_complex(tensor: object) -> bool:
    return dtype_name(tensor).startswith("complex")


class Reading(contextlib.ContextDecorator):
    """While we read a tensor, what its subclass calls in `__torch_function__` is not the program's doing."""

    depth = 0

    def __enter__(self) -> None:
        Reading.depth += 1

    def __exit__(self, *_: object) -> None:
        Reading.depth -= 1


@Reading()
def to_array(tensor: Any, copy: bool = True) -> np.ndarray | None:
    """None for a tensor that has no plain values, such as a nested, meta or lazy one. Complex ones come as pairs."""
    if isinstance(tensor, np.ndarray):
        return np.asarray(tensor, order="C") if tensor.dtype.kind in "fiub" else None
    if (table := TABLES.get(id(tensor))) is not None:
        tensor = table.to_dense()
    try:
        value = tensor.detach()
        if _is_sparse(value):
            value = value.to_dense()
        if _is_complex(value):
            pairs = value.cpu().cdouble().resolve_conj().contiguous().numpy()[..., None].view(np.float64)
            return np.array(pairs, np.float64 if dtype_name(value) == "complex128" else np.float32)
        dtype, value = dtype_name(value), value.cpu()
        # Of the tensor itself, .numpy() would forbid a later resize_.
        if (
            not copy
            and dtype == "float32"
            and is_pytorch(sys.modules.get(type(value).__module__))
            and hasattr(np, "from_dlpack")
        ):
            array = np.from_dlpack(value)
        else:
            array = (value.float() if dtype.startswith(("bfloat16", "float8")) else value.clone()).numpy()
    except (RuntimeError, TypeError, ValueError, BufferError, AttributeError):
        return None
    return np.asarray(array, order="C") if array.dtype.kind in "fiub" else None


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def like(framework: Any, tensor: Any, array: np.ndarray) -> Any:
    make = framework.from_numpy if is_pytorch(framework) else framework.tensor
    array = np.asarray(array[..., 0] + 1j * array[..., 1]) if _is_complex(tensor) else array
    return make(array).to(device=tensor.device, dtype=tensor.dtype)


def with_values(framework: ModuleType, tensor: Any, want: np.ndarray, got: np.ndarray) -> Any:
    """A tensor of the values `want` that passes its gradient on to this one, whose values `got` are close to them."""
    if not tensor.requires_grad:
        return like(framework, tensor, want)
    with np.errstate(all="ignore"):
        return tensor + like(framework, tensor, np.asarray(np.where(np.isfinite(want), want - got, 0)))


@Reading()
def overwrite(framework: Any, tensor: Any, array: np.ndarray) -> None:
    """Changes the values behind autograd's back. A tensor whose elements share memory is left as it is."""
    if id(tensor) in TABLES and tuple(tensor.shape) == array.shape:
        return assign(TABLES[id(tensor)], array)
    if _is_sparse(tensor) or (*tensor.shape, *[2] * _is_complex(tensor)) != array.shape:
        return
    if _wrote_unseen(framework, tensor, array):
        return
    if all(stride or size < 2 for stride, size in zip(tensor.stride(), tensor.shape)):
        with framework.no_grad():
            try:
                tensor.data.copy_(like(framework, tensor, array))
            except RuntimeError:  # made in inference mode, and read-only since
                pass


def _wrote_unseen(framework: ModuleType, tensor: Any, array: np.ndarray) -> bool:
    """flowshim refuses the gradient of some ops, such as an LSTM, once their result was written through `.data`."""
    if (
        framework.__package__ != "flowshim"
        or tensor.is_leaf
        or tensor.is_cuda
        or dtype_name(tensor) != array.dtype.name
    ):
        return False
    with contextlib.suppress(RuntimeError, TypeError, ValueError):
        np.copyto(tensor.detach().numpy(), array)
    written = to_array(tensor, copy=False)
    return written is not None and bool(np.array_equal(written, array, equal_nan=True))


def tensors_in(framework: Any, value: Any, path: str = "", depth: int = 3) -> Iterator[tuple[str, Any]]:
    if isinstance(value, framework.Tensor):
        yield path, value
    elif depth and isinstance(value, (dict, list, tuple)):
        for index, (key, item) in enumerate(value.items() if isinstance(value, dict) else enumerate(value)):
            if index == 256:
                break
            yield from tensors_in(framework, item, f"{path}[{key!r}]", depth - 1)


def rms(array: np.ndarray) -> float:
    flat = array.reshape(-1)
    with np.errstate(all="ignore"):
        total = float(flat @ flat) if flat.dtype == np.float32 else 0.0
        if not 1e-25 < total < math.inf:
            flat = flat[np.isfinite(flat)].astype(np.float64)
            total = float(flat @ flat)
    return math.sqrt(total / flat.size) if flat.size else 0.0


def _measure_plainly(want: np.ndarray, got: np.ndarray) -> Gap | None:
    """The usual case, in pieces that fit the cache: finite float32 values of an ordinary size."""
    want, got = want.reshape(-1), got.reshape(-1)
    errors = squares = largest = 0.0
    with np.errstate(all="ignore"):
        for start in range(0, want.size, _PIECE):
            piece = want[start : start + _PIECE]
            difference = piece - got[start : start + _PIECE]
            errors += float(difference @ difference)
            squares += float(piece @ piece)
            largest = max(largest, float(difference.max()), -float(difference.min()))
    if not (errors < math.inf and squares < 1e12 * want.size) or 0 < largest < 1e-15 or 0 < squares < 1e-25:
        return None
    return Gap(math.sqrt(errors / want.size), largest, math.sqrt(squares / want.size))


def measure(want: np.ndarray, got: np.ndarray, ignore_share: float = 0.0) -> Gap:
    """NaN and infinity must be in the same places. `ignore_share` of the elements, the worst, are left out."""
    if want.dtype == got.dtype == np.float32 and (gap := _measure_plainly(want, got)):
        if not ignore_share or gap.error <= 1e-6 * gap.scale:
            return gap
    if np.array_equal(want, got):
        return Gap(0.0, 0.0, rms(want))
    kind = np.float32 if want.dtype == got.dtype == np.float32 else np.float64
    want, got = want.reshape(-1).astype(kind, copy=False), got.reshape(-1).astype(kind, copy=False)
    with np.errstate(all="ignore"):
        difference = np.abs(want - got)
    largest = float(difference.max())
    if not math.isfinite(largest):
        difference[(want == got) | (np.isnan(want) & np.isnan(got))] = 0
        if not np.isfinite(difference).all():
            return Gap(math.inf, math.inf, rms(want))
        largest = float(difference.max())
    scale = rms(want)
    if scale > 1e6:  # an attention mask's -1e9 must not hide the scores beside it
        masked = np.abs(want) >= 1e8
        if not masked.all() and not difference[masked].any():
            scale = rms(want[~masked])
    ignored = int(difference.size * ignore_share)
    if ignored:
        difference = np.partition(difference, -ignored)[:-ignored]
    return Gap(rms(difference), largest, scale)


def is_close(want: np.ndarray, got: np.ndarray, dtype: str, strictly: bool = False) -> bool:
    """Whether every element is within what the roundings of a few ops add up to, or `strictly` those of one."""
    if want.shape != got.shape or want.dtype.kind != "f":
        return want.shape == got.shape and bool(np.array_equal(want, got))
    gap, share = measure(want, got), _ROUNDING.get(dtype, 1e-4)
    return gap.error <= 0.1 * share * gap.scale if strictly else gap.largest <= share * gap.scale


def plain(value: Any) -> Any:
    """A setting as data that any interpreter can read, or None if it is not a simple one."""
    if isinstance(value, np.generic):
        value = value.item()
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind(value) if kind is not str or len(str(value)) < 80 else None
    if (type(value) in (tuple, list) or type(value).__name__ == "Size") and len(value) < 9:
        items = tuple(map(plain, value))
        return None if None in items else items
    return None


def user_line() -> str | None:
    """The innermost `file:line` on the stack that is neither a library's nor ours."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        if is_users(frame.f_code.co_filename, str(frame.f_globals.get("__name__", "")).partition(".")[0]):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return None


@lru_cache(maxsize=4096)
def is_users(path: str, package: str) -> bool:
    return not (package in FRAMEWORKS or path.startswith(("<", *_NOT_THE_USERS)) or "-packages/" in path)
