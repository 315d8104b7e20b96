"""Making packed tensors."""

import functools
from collections.abc import Sequence

import numpy as np

from ..._core import dtypes, layouts
from ..._core.arguments import Shape, integers, number, sizes
from ..._core.arrays import Array, from_array
from ..._core.declare import ops
from ..._core.dtypes import DType
from ..._core.errors import require
from ..._core.state import state
from ..._core.tensor import Tensor
from ..._ops.conversions import FORMATS
from ..._ops.creation import place_for, require_in_range, size_of
from ..calls import Call
from .conversions import converted, in_order, numpy_dtype
from .tensor import PARTS, RULES, packed

Options = dict[str, object]
RULES.composed("empty_permuted new_empty_strided")


def finished(tensor: Tensor, options: Options) -> Tensor:
    if options.get("memory_format") not in (None, FORMATS["preserve_format"]):
        tensor = tensor.contiguous(memory_format=options["memory_format"])
    return tensor.requires_grad_() if options.get("requires_grad") else tensor


def where_to(options: Options) -> Options:
    """Those that are for the factory of the parts too."""
    return {key: value for key, value in options.items() if key not in ("dtype", "requires_grad", "memory_format")}


def _parts_of(array: Array, dtype: DType) -> Array:
    part, count = PARTS[dtype]
    if not array.size:
        return np.zeros((*array.shape, count), dtypes.to_numpy(part))
    return np.asarray(array)[..., None].view(dtypes.to_numpy(part))


def of_array(array: Array, dtype: DType, options: Options) -> Tensor:
    """With a copy of its values."""
    place = place_for(where_to(options))
    if dtype not in PARTS or dtype.is_floating_point or dtype is dtypes.complex32:
        if array.dtype.kind == "c":
            return converted(of_array(array, dtypes.complex128, options), dtype)
        if dtype in PARTS:
            return converted(from_array(array, dtypes.float64, place), dtype)
        return from_array(array, dtype, place)
    with np.errstate(all="ignore"):
        array = np.asarray(array, order="C").astype(numpy_dtype(dtype), copy=False)
    return packed(from_array(_parts_of(array, dtype), PARTS[dtype][0], place), dtype)


def _leaves(data: object, found: set[DType]) -> object:
    """Nested lists that NumPy can read. Notes the dtype of each kind of leaf in `found`."""
    if isinstance(data, Tensor):
        found.add(data.dtype)
        require(data.numel() == 1, "only one element tensors can be converted to Python scalars", ValueError)
        return data.item()
    if isinstance(data, (np.ndarray, np.generic)):
        name = data.dtype.name
        found.add(dtypes.EMULATED[name] if name in dtypes.EMULATED else dtypes.from_numpy(data.dtype))
        return data
    if isinstance(data, (int, float, complex)):
        found.add(dtypes.result_type(data))
        return data
    require(isinstance(data, Sequence) and not isinstance(data, (str, bytes)), f"Could not infer dtype of {type(data)}")
    return [_leaves(item, found) for item in data]  # type: ignore[attr-defined]


@RULES.of("tensor")
def tensor(data: object, *, dtype: DType = None, **options: object) -> Tensor:
    if isinstance(data, Tensor):
        return finished(data.detach().to(options.get("device"), dtype, copy=True), options)
    found: set[DType] = set()
    leaves = _leaves(data, found)
    dtype = (
        functools.reduce(dtypes.promote_types, found or [state.default_dtype]) if dtype is None else dtypes.known(dtype)
    )
    if isinstance(data, np.ndarray):
        return finished(of_array(data, dtype, options), options)
    values = np.asarray(leaves, object if dtype is dtypes.uint64 else None)
    require(dtype.is_complex or values.dtype.kind != "c", f"a complex number cannot be made a {dtype}", TypeError)
    require_in_range(values, dtype)
    return finished(of_array(values, dtype, options), options)


@RULES.of("from_numpy")
def from_numpy(ndarray: Array) -> Tensor:
    dtype = dtypes.EMULATED[ndarray.dtype.name]
    return packed(ops.from_numpy(_parts_of(ndarray, dtype)), dtype)


@RULES.of("as_tensor")
def as_tensor(data: object, dtype: DType = None, device: object = None) -> Tensor:
    if isinstance(data, np.ndarray):
        return ops.from_numpy(data).to(place_for({"device": device})["device"], dtype)
    return data.to(device, dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


@RULES.generic("asarray from_dlpack")
def _through_others(call: Call) -> object:
    assert call.declaration is not None
    return call.declaration.body(*call.args, **call.kwargs)


@RULES.of("frombuffer")
def frombuffer(
    buffer: object, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    raw = ops.frombuffer(buffer, dtype=dtypes.uint8, count=max(count * dtype.itemsize, -1), offset=offset)
    return raw.view(dtype).requires_grad_(requires_grad)


@RULES.of("full")
def full(size: Shape, fill_value: object, *, dtype: DType = None, **options: object) -> Tensor:
    value = number(fill_value)
    dtype = dtypes.result_type(value) if dtype is None else dtypes.known(dtype)
    if isinstance(value, complex) and not dtype.is_complex:
        require(not value.imag, f"value cannot be converted to type {dtype} without overflow")
        value = value.real
    if dtype not in PARTS:
        return ops.full(size, value, dtype=dtype, **options)
    one = tensor(value, dtype=dtype, **where_to(options))
    return finished(one.expand(sizes(size)).clone(memory_format=FORMATS["contiguous_format"]), options)


@RULES.generic("zeros empty ones")
def _filled(call: Call) -> Tensor:
    options = dict(call.kwargs)
    shape, dtype = size_of(call.args, options), dtypes.known(options.pop("dtype"))
    if call.name == "ones":
        return full(shape, 1, dtype=dtype, **options)
    part, count = PARTS[dtype]
    return finished(packed(ops.zeros(*shape, count, dtype=part, **where_to(options)), dtype), options)


@RULES.of("scalar_tensor")
def scalar_tensor(s: object, *, dtype: DType = None, **options: object) -> Tensor:
    return full((), s, dtype=dtype or state.default_dtype, **options)


@RULES.of("empty_strided")
def empty_strided(size: Shape, stride: Shape, *, dtype: DType, **options: object) -> Tensor:
    part, count = PARTS[dtypes.known(dtype)]
    steps = [*(step * count for step in integers(stride)), 1]
    parts = ops.empty_strided([*sizes(size), count], steps, dtype=part, **where_to(options))
    return finished(packed(parts, dtypes.known(dtype)), options)


def _inherited(call: Call) -> Options:
    given = {key: value for key, value in call.kwargs.items() if value is not None}
    return {"dtype": call.first.dtype, "device": call.first.device, **given}


@RULES.generic("new_zeros new_ones new_empty new_full new_tensor")
def _new(call: Call) -> object:
    return getattr(ops, call.name.removeprefix("new_"))(*call.args[1:], **_inherited(call))


@RULES.generic("zeros_like ones_like empty_like full_like rand_like randn_like randint_like")
def _like(call: Call) -> Tensor:
    like, options, factory = call.first, _inherited(call), getattr(ops, call.name.removesuffix("_like"))
    requires_grad, wanted = (
        options.pop("requires_grad", False),
        options.pop("memory_format", FORMATS["preserve_format"]),
    )
    if call.name == "randint_like":
        result = factory(*call.args[1:], size=like.shape, **options)
    elif wanted is not FORMATS["preserve_format"] or like.is_contiguous():
        result = factory(like.shape, *call.args[1:], **options)
    else:
        strides = layouts.ordered_by([like.stride()], like.shape)
        result = in_order(factory(like.shape, *call.args[1:], **options), strides) if "rand" not in call.name else None
        if result is None:
            result = ops.empty_strided(like.shape, strides, dtype=options["dtype"], device=options["device"])
            (result.normal_ if call.name == "randn_like" else result.uniform_)(generator=options.get("generator"))
    return finished(result, {"requires_grad": requires_grad, "memory_format": wanted})
