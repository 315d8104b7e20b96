"""Making meta tensors, and converting them. Nothing is allocated or drawn."""

import math

from ..._backend import flow
from ..._core import devices, dtypes, layouts
from ..._core.arguments import Number, Shape, integer, integers, number, sizes
from ..._core.declare import ops
from ..._core.dtypes import DType
from ..._core.errors import require
from ..._core.state import context, state
from ..._core.tensor import Tensor
from ..._ops.conversions import FORMATS, parse_to
from ..._ops.creation import size_of
from ..calls import Call, by_body
from .tensor import META, RULES, Meta, described, following

Options = dict[str, object]


def _strides_for(shape: Shape, wanted: object, like: Tensor | None = None) -> layouts.Strides | None:
    if wanted in (FORMATS["channels_last"], FORMATS["channels_last_3d"]):
        rank = 4 if wanted is FORMATS["channels_last"] else 5
        require(len(shape) == rank, f"required rank {rank} tensor to use {wanted} format")
        return layouts.channels_last_strides(shape)
    if like is None or wanted is FORMATS["contiguous_format"] or like.is_contiguous():
        return None
    return layouts.ordered_by([like.stride()], shape)


def _made(shape: Shape, default: DType, options: Options, like: Tensor | None = None) -> Tensor:
    dtype = default if options.get("dtype") is None else dtypes.known(options["dtype"])
    result = described(shape, dtype, _strides_for(shape, options.get("memory_format"), like))
    return result.requires_grad_(bool(options.get("requires_grad")))


def _goes_elsewhere(call: Call) -> bool:
    device = call.kwargs.get("device")
    return device is not None and devices.device(device).type != "meta"


@RULES.of("zeros ones empty rand randn")
def _of_size(*size: object, **options: object) -> Tensor:
    return _made(size_of(size, options), state.default_dtype, options)


@RULES.of("full")
def _full(size: Shape, fill_value: Number, **options: object) -> Tensor:
    return _made(sizes(size), dtypes.result_type(number(fill_value)), options)


@RULES.of("randint")
def _randint(*args: object, **options: object) -> Tensor:
    return _made(sizes(options["size"] if "size" in options else args[-1]), dtypes.int64, options)


@RULES.of("randperm")
def _randperm(n: int, **options: object) -> Tensor:
    return _made(sizes(n), dtypes.int64, options)


@RULES.of("eye")
def _eye(n: int, m: int | None = None, **options: object) -> Tensor:
    return _made(sizes([n, n if m is None else m]), state.default_dtype, options)


@RULES.of("linspace logspace")
def _spaced(start: Number, end: Number, steps: int, base: float = 10, **options: object) -> Tensor:
    return _made(sizes(steps), state.default_dtype, options)


@RULES.of("arange")
def _arange(start: Number | None = None, end: Number | None = None, step: Number = 1, **options: object) -> Tensor:
    first, last, step = map(number, (0, start, step) if end is None else (start or 0, end, step))
    require(step != 0 and (last - first) * step >= 0, "upper bound and lower bound inconsistent with step sign")
    is_whole = not any(isinstance(value, float) for value in (first, last, step))
    count = -((first - last) // step) if is_whole else math.ceil((last - first) / step)
    return _made([count], dtypes.int64 if is_whole else state.default_dtype, options)


@RULES.of("empty_strided")
def _empty_strided(size: Shape, stride: Shape, **options: object) -> Tensor:
    made = _made([], state.default_dtype, options)
    return described(sizes(size), made.dtype, integers(stride)).requires_grad_(made.requires_grad)


@RULES.generic("zeros_like ones_like empty_like full_like rand_like randn_like randint_like")
def _like(call: Call) -> object:
    input = call.first
    if not _goes_elsewhere(call):
        return _made(input.shape, input.dtype, call.kwargs, input)
    strides = _strides_for(input.shape, None, input) or layouts.contiguous_strides(input.shape)
    twin = ops.empty_strided(input.shape, strides, dtype=input.dtype, device=call.kwargs["device"])
    return call.function(twin, *call.args[1:], **call.kwargs)


@RULES.generic("new_zeros new_ones new_empty new_full new_tensor new_empty_strided")
def _new(call: Call) -> object:
    options = {key: value for key, value in call.kwargs.items() if value is not None}
    factory = getattr(ops, call.name.removeprefix("new_"))
    return factory(*call.args[1:], **{"dtype": call.first.dtype, "device": META, **options})


@RULES.generic("tensor as_tensor asarray")
def _of_data(call: Call) -> object:
    named = call.bound().arguments
    data, options = call.args[0], named | named.get("options", {})
    if not isinstance(data, Tensor):
        with context.changed(default_device=None):
            data = ops.as_tensor(data, options.get("dtype"))
    elif options.get("device") is not None or call.name != "tensor":
        data = data.to(options.get("device"), options.get("dtype"))
        if call.name != "tensor" or not data.is_meta:
            return data
    return _made(data.shape, data.dtype, options)


@RULES.of("to")
def _to(input: Tensor, *args: object, copy: bool = False, **options: object) -> Tensor:
    device, dtype, _, wanted = parse_to(*args, **options)
    if device is not None and device.type != "meta":
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    is_in_format = wanted in (None, FORMATS["preserve_format"]) or input.is_contiguous(wanted)
    if input.is_meta and dtype in (None, input.dtype) and is_in_format and not copy:
        return input
    return following(described(input.shape, dtype or input.dtype, _strides_for(input.shape, wanted, input)), [input])


@RULES.of("cpu")
def _cpu(input: Meta, memory_format: object = None) -> Tensor:
    return _to(input, "cpu")


@RULES.of("clone")
def _clone(input: Meta, *, memory_format: object = None) -> Tensor:
    return _to(input, copy=True, memory_format=memory_format)


@RULES.of("contiguous")
def _contiguous(input: Meta, memory_format: object = None) -> Tensor:
    return _to(input, memory_format=memory_format or FORMATS["contiguous_format"])


@RULES.of("detach")
def _detach(input: Meta) -> Tensor:
    return input._detached()


@RULES.generic("view")
def _view(call: Call) -> object:
    input, wanted = call.first, call.kwargs.get("dtype", call.args[-1])
    if not isinstance(wanted, flow.dtype):
        view = input.reshape(*call.args[1:], shape=call.kwargs.get("size"))
        message = "view size is not compatible with input tensor's size and stride. Use .reshape(...) instead."
        require(view._own.storage is input._own.storage, message)
        return view
    shape, old, new = list(input.shape), input.dtype.itemsize, dtypes.known(wanted).itemsize
    if old != new:
        require(shape and shape[-1] * old % new == 0, f"cannot view {input.dtype} of shape {shape} as {wanted}")
        shape[-1] = shape[-1] * old // new
    result = described(shape, dtypes.known(wanted), input.stride() if old == new else None)
    result._own.storage = input._own.storage
    return result


@RULES.of("as_strided")
def _as_strided(input: Meta, size: Shape, stride: Shape, storage_offset: int | None = None) -> Tensor:
    shift = 0 if storage_offset is None else integer(storage_offset) - input.storage_offset()
    return input._view(sizes(size), integers(stride), shift)


@RULES.generic("real conj resolve_conj resolve_neg")
def _itself(call: Call) -> object:
    input = call.first
    if call.name == "real" and input.is_complex():
        return following(described(input.shape, dtypes.real_of(input.dtype)), [input])
    return by_body(call)
