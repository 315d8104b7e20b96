"""Tensors from data, sizes and ranges."""

import math
import warnings
from typing import Any

import numpy as np

from .. import _prims as prims
from .._backend import flow
from .._core import devices, dtypes, limits
from .._core.arguments import Number, integer, integers, number, sizes
from .._core.arrays import Array, from_array
from .._core.declare import op, ops
from .._core.emulation import is_emulated
from .._core.errors import NeedsEmulation, refuse, reject_real_torch, require
from .._core.known import note_range
from .._core.memory import alias, mark_exported, memory_of
from .._core.primitives import cast, check_fits, filled
from .._core.raw import check_rank
from .._core.results import laid_out
from .._core.state import state
from .._core.tensor import Tensor
from .conversions import format_strides
from .storage_types import Storage, map_file

_HINTS = {"pin_memory", "memory_format", "names"}


def place_for(options: dict[str, Any], like: Tensor | None = None) -> dict[str, Any]:
    """Where a factory's result goes. OneFlow's `placement` and `sbp` make it a global tensor."""
    for key in options.keys() - _HINTS - {"device", "requires_grad", "layout", "placement", "sbp"}:
        raise TypeError(f"got an unexpected keyword argument '{key}'")
    if options.get("layout") is not None and str(options["layout"]) != "torch.strided":
        refuse(f"making a tensor with layout={options['layout']}", "use sparse_coo_tensor() or to_sparse()")
    if options.get("placement") is not None:
        return {"placement": options["placement"], "sbp": options["sbp"]}
    if like is not None and options.get("device") is None:
        return devices.place_of(like)
    return {"device": devices.usable(options.get("device"))}


def pinned_if_asked(result: Tensor, options: dict[str, Any]) -> Tensor:
    """Without a GPU it is a hint."""
    return result.pin_memory() if options.get("pin_memory") and devices.cuda_problem() is None else result


def made(result: Tensor, options: dict[str, Any]) -> Tensor:
    if options.get("memory_format") is not None:
        result = laid_out(result, format_strides(result, options["memory_format"]))
    result = pinned_if_asked(result, options)
    memory_of(result).exact_layout = True
    return result.requires_grad_() if options.get("requires_grad") else result


def size_of(size: Any, options: dict[str, Any]) -> list[int]:
    if "size" in options:
        return sizes(options.pop("size"))
    require(size, "missing 1 required argument: 'size'", TypeError)
    return sizes(size)


def _plain_data(data: Any, found: set[Any]) -> Any:
    """Nested lists that NumPy can read. Notes the dtype of each kind of leaf in `found`."""
    if isinstance(data, Tensor):
        found.add(dtypes.checked(data.dtype))
        require(data.numel() == 1, "only one element tensors can be converted to Python scalars", ValueError)
        return data.item()
    if isinstance(data, (np.ndarray, np.generic)):
        if data.dtype.kind not in "iu" or data.dtype.name in dtypes.SUPPORTED or None not in found:
            found.add(dtypes.from_numpy(data.dtype))
        return data
    if isinstance(data, (int, float, complex)):
        found.add(dtypes.of_number(data))
        return data
    if isinstance(data, (str, bytes, dict, set)) or not hasattr(data, "__len__") or not hasattr(data, "__getitem__"):
        raise (TypeError if isinstance(data, (str, bytes)) else RuntimeError)(
            f"Could not infer dtype of {type(data).__name__}"
        )
    reject_real_torch(data)
    items = data if isinstance(data, (list, tuple)) else list(data)
    kinds = set(map(type, items))
    if kinds <= {int, float, bool}:
        found.update(dtypes.of_number(kind()) for kind in kinds)
        return items
    return [_plain_data(item, found) for item in items]


def require_in_range(values: Array, dtype: dtypes.DType) -> None:
    """As in PyTorch, an unsigned dtype takes the negatives of its values too."""
    if dtypes.category(dtype) == dtypes.INTEGRAL and values.size and values.dtype.kind in "iufO":
        limits = dtypes.iinfo(dtype)
        least, most = np.array([values.min(), values.max()], values.dtype).tolist()
        fits = (limits.min or -limits.max) <= least and most < limits.max + 1
        require(fits, f"value cannot be converted to type {limits.dtype} without overflow")


def _as_array(data: Any, dtype: Any) -> tuple[Array, Any]:
    found: set[Any] = set() if dtype is None else {None}
    plain = _plain_data(data, found)
    if dtype is None:
        dtype = state.default_dtype if not found else found.pop()
        for other in found:
            dtype = dtypes.promote_types(dtype, other)
    try:
        array = np.asarray(plain)
    except ValueError:
        raise ValueError("expected sequences of one length at each dimension, but the data is ragged") from None
    if array.dtype == object and not dtypes.is_float(dtype):
        raise RuntimeError("Overflow when unpacking long")
    if not isinstance(data, np.ndarray):  # an array is cast, as a tensor is
        require_in_range(array, dtype)
    return array, dtype


@op(view=True)
def tensor(data: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    dtype = None if dtype is None else dtypes.checked(dtype)
    if is_emulated(data):
        raise NeedsEmulation("meta" if data.is_meta else data.dtype)
    if isinstance(data, Tensor):
        return made(
            (data.detach() if data.is_sparse or data._is_stand_in else alias(data)).to(
                options.get("device"), dtype, copy=True
            ),
            options,
        )
    return made(from_array(*_as_array(data, dtype), place_for(options)), options)


@op(view=True)
def from_numpy(ndarray: Any) -> Tensor:
    require(isinstance(ndarray, np.ndarray), f"expected np.ndarray (got {type(ndarray).__name__})", TypeError)
    require(
        ndarray.dtype.isnative, "given numpy array has byte order different from the native byte order.", ValueError
    )
    dtype = dtypes.from_numpy(ndarray.dtype)
    if any(step < 0 or step % ndarray.itemsize for step in ndarray.strides):
        raise ValueError(
            "At least one stride in the given numpy array is negative, or no multiple of the element size. "
            "Make a copy with array.copy()."
        )
    check_rank(ndarray.shape)
    if not ndarray.size:
        return filled(ndarray.shape, 0, dtype, {"device": devices.CPU})
    # OneFlow tells C's `long long` from `long`, though they are the same here.
    return made(mark_exported(flow.from_numpy(np.asarray(ndarray).view(dtypes.to_numpy(dtype)))), {})


@op(view=True)
def as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Tensor:
    if isinstance(data, np.ndarray) and data.dtype.name in (*dtypes.SUPPORTED, *dtypes.EMULATED):
        return from_numpy(data).to(devices.usable(device), dtype)
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    return tensor(data, dtype=dtype, device=device)


@op(view=True)
def asarray(obj: Any, *, dtype: Any = None, device: Any = None, copy: Any = None, requires_grad: Any = None) -> Tensor:
    if isinstance(obj, Storage):
        obj = obj._elements(dtype)
    result = as_tensor(obj, dtype, device)
    result = result.clone() if copy else result
    return result.requires_grad_() if requires_grad else result


@op(view=True)
def frombuffer(buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    length = count * dtypes.checked(dtype).bytes if count >= 0 else -1
    raw = np.frombuffer(buffer, np.uint8, length, offset)
    require(raw.size, "both buffer length and count must not be 0", ValueError)
    return from_numpy(raw).view(dtype).requires_grad_(requires_grad)


@op(view=True)
def from_file(
    filename: str, shared: bool | None = None, size: int = 0, *, dtype: object = None, **options: object
) -> Tensor:
    dtype = dtypes.or_default(dtype)
    require(place_for(options).get("device") == devices.CPU, "a file can only be mapped on the CPU")
    return made(map_file(filename, bool(shared), size * dtype.itemsize).view(dtype), options)


def fill_number(value: Any, dtype: Any) -> Any:
    value = number(value)
    if not dtypes.is_float(dtype) and dtype is not dtypes.bool_:
        limits = dtypes.iinfo(dtype)
        if not (-limits.max if dtype is dtypes.uint8 else limits.min) <= value <= limits.max:
            raise RuntimeError(f"value cannot be converted to type {limits.dtype} without overflow")
    return value


@op(view=True)
def full(size: Any, fill_value: Number, *, dtype: Any = None, **options: Any) -> Tensor:
    dtype = dtypes.or_default(dtype, dtypes.of_number(number(fill_value)))
    return made(filled(sizes(size), fill_number(fill_value, dtype), dtype, place_for(options)), options)


@op(view=True)
def full_like(input: Tensor, fill_value: Number, *, dtype: Any = None, **options: Any) -> Tensor:
    dtype = dtypes.or_default(dtype, input.dtype)
    place = place_for(options, input)
    if "sbp" in place and "placement" not in options:
        place["sbp"] = [flow.sbp.broadcast if sbp == flow.sbp.partial_sum else sbp for sbp in input.sbp]
    result = filled(input.shape, fill_number(fill_value, dtype), dtype, place)
    result = pinned_if_asked(laid_out(result, format_strides(input, options.get("memory_format"))), options)
    return result.requires_grad_() if options.get("requires_grad") else result


@op(function=False, method=True, view=True)
def new_full(self: Tensor, size: Any, fill_value: Number, *, dtype: Any = None, **options: Any) -> Tensor:
    dtype = dtypes.or_default(dtype, self.dtype)
    return made(filled(sizes(size), fill_number(fill_value, dtype), dtype, place_for(options, self)), options)


def _declare_fillers(name: str, value: int) -> None:
    @op(name, view=True)
    def of_size(*size: Any, dtype: Any = None, **options: Any) -> Tensor:
        shape = size_of(size, options)
        if not value and "sparse" in str(options.get("layout")):
            empty = ops.sparse_coo_tensor(shape, dtype=dtype, device=options.get("device"))
            return empty.to_sparse(layout=options["layout"]).requires_grad_(options.get("requires_grad", False))
        return made(filled(shape, value, dtypes.or_default(dtype), place_for(options)), options)

    @op(f"{name}_like", view=True)
    def like(input: Tensor, **options: Any) -> Tensor:
        return full_like(input, value, **options)

    @op(f"new_{name}", function=False, method=True, view=True)
    def new(self: Tensor, *size: Any, **options: Any) -> Tensor:
        shape = size_of(size, options)
        return new_full(self, shape, value, **options)


_declare_fillers("zeros", 0)
_declare_fillers("ones", 1)
_declare_fillers("empty", 0)  # so that a weight that was never set cannot differ from run to run


@op(function=False, method=True, view=True)
def new_tensor(self: Tensor, data: Any, *, dtype: Any = None, **options: Any) -> Tensor:
    place = {} if options.get("device") is not None else devices.place_of(self)
    return tensor(data, dtype=dtypes.or_default(dtype, self.dtype), **{**options, **place})


@op(view=True)
def scalar_tensor(s: Number, *, dtype: Any = None, **options: Any) -> Tensor:
    return full((), s, dtype=dtypes.or_default(dtype), **options)


@op(view=True)
def empty_strided(size: Any, stride: Any, *, requires_grad: bool = False, **options: Any) -> Tensor:
    shape, steps = sizes(size), integers(stride)
    reach = 1 + sum((n - 1) * step for n, step in zip(shape, steps)) if all(shape) else 0
    return ops.empty(reach, **options).as_strided(shape, steps).detach().requires_grad_(requires_grad)


@op(function=False, method=True, view=True)
def new_empty_strided(
    self: Tensor, size: Any, stride: Any, *, dtype: Any = None, device: Any = None, **options: Any
) -> Tensor:
    return empty_strided(size, stride, dtype=dtype or self.dtype, device=device or self.device, **options)


@op(view=True)
def empty_permuted(size: Any, physical_layout: Any, *, requires_grad: bool = False, **options: Any) -> Tensor:
    stored = ops.empty([size[d] for d in physical_layout], **options)
    return stored.permute(np.argsort(physical_layout).tolist()).detach().requires_grad_(requires_grad)


@op(view=True)
def arange(start: Any = None, end: Any = None, step: Any = 1, *, dtype: Any = None, **options: Any) -> Tensor:
    if end is None:
        start, end = 0, start
    start, end, step = (number(value) for value in (0 if start is None else start, end, step))
    whole = not any(isinstance(value, float) for value in (start, end, step))
    dtype = dtypes.or_default(dtype, dtypes.int64 if whole else None)
    require(step != 0, "step must be nonzero")
    require(math.isfinite(start) and math.isfinite(end), f"unsupported range: {start} -> {end}")
    require((end - start) * step >= 0, "upper bound and lower bound inconsistent with step sign")
    count = -((start - end) // step) if whole else math.ceil((end - start) / step)
    if not dtypes.is_float(dtype):
        start, step = int(start), int(step)
    place = place_for(options)
    check_fits([count], dtype, place)
    if "device" in place and place["device"].type == "cuda" and 0 < count <= limits.MOST_COUNTED:
        values = prims.arange(0, count, 1, dtype=dtypes.int64, **place)
        values = values if whole or not dtypes.is_float(dtype) else cast(values, dtypes.float64)
        values = values if step == 1 else values * step
        values = cast(values + start if start else values, dtype)
        return made(note_range(values, *sorted((start, start + (count - 1) * step))), options)
    return made(from_array(start + np.arange(count) * step, dtype, place), options)


@op(view=True)
def range_op(start: Any, end: Any, step: Any = 1, *, dtype: Any = None, **options: Any) -> Tensor:
    warnings.warn("torch.range is deprecated: use torch.arange, which leaves out the end", stacklevel=2)
    values = number(start) + np.arange(math.floor((number(end) - number(start)) / number(step)) + 1) * number(step)
    return made(from_array(values, dtypes.or_default(dtype), place_for(options)), options)


def _spaced(start: Any, end: Any, steps: Any, dtype: Any) -> Array:
    """Counted from the nearer end, and from whole ends for an integer dtype."""
    steps = integer(steps, "steps")
    require(steps >= 0, "number of steps must be non-negative")
    for value in (start, end):
        dtypes.of_number(number(value))  # which hands complex ends on
    start, end = ((float if dtypes.is_float(dtype) else int)(number(value)) for value in (start, end))
    if steps == 1:
        return np.array([start], np.float64)
    index, step = np.arange(steps), (end - start) / (steps - 1)
    if dtype is dtypes.float32:
        start, end = float(np.float32(start)), float(np.float32(end))
        step = float(np.float32(end - start) / np.float32(steps - 1))
    return np.where(index < steps // 2, start + step * index, end - step * (steps - 1 - index))


@op(view=True)
def linspace(start: Any, end: Any, steps: int, *, dtype: Any = None, **options: Any) -> Tensor:
    dtype = dtypes.or_default(dtype)
    return made(from_array(_spaced(start, end, steps, dtype), dtype, place_for(options)), options)


@op(view=True)
def logspace(start: Any, end: Any, steps: int, base: float = 10.0, *, dtype: Any = None, **options: Any) -> Tensor:
    dtype = dtypes.or_default(dtype)
    exponents = _spaced(start, end, steps, dtypes.float64 if dtypes.is_float(dtype) else dtype)
    with np.errstate(all="ignore"):
        return made(from_array(np.power(float(base), exponents), dtype, place_for(options)), options)


@op(view=True)
def eye(n: int, m: int | None = None, *, dtype: Any = None, **options: Any) -> Tensor:
    shape = sizes([integer(n, "n"), integer(n if m is None else m, "m")])
    dtype, place = dtypes.or_default(dtype), place_for(options)
    check_fits(shape, dtype, place)
    return made(from_array(np.eye(shape[0], shape[1], dtype=np.bool_), dtype, place), options)


@op(view=True)
def tril_indices(row: int, col: int, offset: int = 0, *, dtype: Any = dtypes.int64, **options: Any) -> Tensor:
    return from_array(
        np.stack(np.tril_indices(row, offset, col)), dtypes.or_default(dtype, dtypes.int64), place_for(options)
    )


@op(view=True)
def triu_indices(row: int, col: int, offset: int = 0, *, dtype: Any = dtypes.int64, **options: Any) -> Tensor:
    return from_array(
        np.stack(np.triu_indices(row, offset, col)), dtypes.or_default(dtype, dtypes.int64), place_for(options)
    )


Tensor._of_number = staticmethod(lambda value, dtype: full((), value, dtype=dtype))
Tensor._of_array = staticmethod(tensor)
