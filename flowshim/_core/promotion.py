"""How an op's arguments are cast before its body runs, and its results after."""

import functools
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backend import engine, flow, gpus
from . import dtypes
from .arguments import broadcast, number, tensors_in
from .devices import place_of
from .dtypes import DType, bool_, float32, is_float, is_half
from .primitives import MOST_DIMS, MOST_REDUCED_DIMS, cast, constant, hollow
from .state import state
from .tensor import Tensor, state_of

Body = Callable[..., Any]


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in (tuple, list):
        return type(value)(map_tensors(item, change) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(map_tensors(item, change) for item in value))
    if type(value) is dict:
        return {key: map_tensors(item, change) for key, item in value.items()}
    return value


def _narrowed(result: Any, dtype: DType) -> Any:
    return map_tensors(result, lambda tensor: cast(tensor, dtype) if tensor.dtype is float32 else tensor)


def _widened(tensor: Tensor, dtype: DType) -> Tensor:
    """A cast that PyTorch makes inside its kernel. What it saves is the original."""
    if tensor.dtype is dtype:
        return tensor
    result = cast(tensor, dtype)
    if engine.is_grad_enabled():
        state_of(result).memory.cast_of = weakref.ref(tensor)
    return result


def widen_halves(body: Body, unless: Callable[..., bool] | None = None, one_dtype: bool = False) -> Body:
    """Half precision is computed in float32: the CPU has few such kernels, and sums need the room.

    `unless` is asked about a call on a GPU, with its arguments.
    """

    @functools.wraps(body)
    def run(*args: Any, **kwargs: Any) -> Any:
        tensors = tensors_in((*args, *kwargs.values()) if kwargs else args)
        halves = [tensor for tensor in tensors if is_half(tensor.dtype)]
        if not halves:
            return body(*args, **kwargs)
        wanted = kwargs.get("dtype") or next(tensor.dtype for tensor in tensors if is_float(tensor.dtype))
        if one_dtype and any(is_float(t.dtype) and t.dtype is not wanted for t in tensors):
            raise RuntimeError(f"expected all operands to have the same dtype, but got {[t.dtype for t in tensors]}")
        if unless and halves[0].is_cuda and unless(*args, **kwargs):
            return body(*args, **kwargs)
        args, kwargs = map_tensors((args, kwargs), lambda t: _widened(t, float32) if is_half(t.dtype) else t)
        result = body(*args, **kwargs)
        return _narrowed(result, wanted) if is_half(wanted) else result

    return run


def has_half_products(tensor: Tensor) -> bool:
    """Whether cuBLAS and cuDNN take it as it is, and add up in float32. They abort on bfloat16 before Ampere."""
    if not is_half(tensor.dtype) or not tensor.is_cuda:
        return False
    gpu = tensor.device.index if tensor.is_local else flow.env.get_local_rank()
    return tensor.dtype is dtypes.float16 or gpus.PROPERTIES[gpu].major >= 8


def _is_half_product(*args: object, alpha: object = 1, **kwargs: object) -> bool:
    """A product may overflow float16 before `alpha` has scaled it down."""
    first = tensors_in((*args, *kwargs.values()))[0]
    return has_half_products(first) and (alpha == 1 or first.dtype is dtypes.bfloat16)


def widen_halves_on_cpu(body: Body) -> Body:
    """For products, whose operands must agree in dtype, and which a GPU runs faster in half precision."""
    return widen_halves(body, _is_half_product, one_dtype=True)


@dataclass(frozen=True)
class Promote:
    """The first `count` arguments are tensors or numbers that meet in one dtype and broadcast."""

    count: int = 1
    to_float: bool = False  # integers become the default float
    to_bool: bool = False  # the result is a truth value
    keep_numbers: bool = False  # the body takes Python numbers; otherwise they become 0-dim tensors
    pointwise: bool = True  # the result has the broadcast shape
    integers_only: bool = False
    floats_only: bool = False
    on_gpu: tuple[DType, ...] = ()  # the half types in which the body, with no setting given, rounds only once there

    def __call__(self, body: Body) -> Body:
        count = self.count

        @functools.wraps(body)
        def run(*args: Any, **kwargs: Any) -> Any:
            operands: list[Any] = [x if x is None or isinstance(x, Tensor) else _as_operand(x) for x in args[:count]]
            tensors = [x for x in operands if isinstance(x, Tensor)]
            if not tensors:
                if count == 1 or len(operands) < count or operands[0] is None:
                    raise TypeError(f"{body.__name__.removesuffix('_op')}(): argument 'input' must be Tensor")
                operands[0] = Tensor._of_number(operands[0], dtypes.result_type(*operands))
                tensors = operands[:1]
            dtype = self._dtype(operands, body)
            wide = float32 if is_half(dtype) else dtype
            like = tensors[0]
            if len(tensors) > 1:
                like = next((t for t in tensors if t.is_cuda or not t.is_local), like)
                if self.pointwise and any(t.shape != like.shape for t in tensors):
                    broadcast(t.shape for t in tensors)

            if wide is not dtype and like.is_cuda and dtype in self.on_gpu and not any(kwargs.values()):
                if all(_is_held_by(dtype, x) for x in operands):
                    wide, operands = dtype, [x if x is None or isinstance(x, Tensor) else float(x) for x in operands]
            if self.pointwise and not all(t.numel() for t in tensors):
                tensors = tensors_in((*args, *kwargs.values()))
                return hollow(broadcast(t.shape for t in tensors), *tensors, dtype=bool_ if self.to_bool else dtype)
            converted = [self._converted(x, dtype, wide, like) for x in operands]
            if self.pointwise and count > 1 and _has_too_many_dims(tensors):
                shape = broadcast(t.shape for t in tensors)
                lines = [x.expand(shape).reshape(-1) if isinstance(x, Tensor) else x for x in converted]
                result = body(*lines, *args[count:], **kwargs).reshape(shape)
            else:
                result = body(*converted, *args[count:], **kwargs)
            return result if wide is dtype else _narrowed(result, dtype)

        return run

    def _dtype(self, operands: list[Any], body: Body) -> DType:
        dtype = operands[0].dtype if self.count == 1 else dtypes.result_type(*operands)
        if is_float(dtype):
            if not self.integers_only:
                return dtype
        elif not self.floats_only:
            return state.default_dtype if self.to_float else dtype
        raise NotImplementedError(f"{body.__name__.removesuffix('_op')} is not implemented for {dtype}")

    def _converted(self, operand: Any, dtype: DType, wide: DType, like: Tensor) -> Any:
        if isinstance(operand, Tensor):
            if operand is not like and not operand.shape and operand.is_local:
                operand = beside(operand, like)
            return _widened(cast(operand, dtype) if self.to_bool else operand, wide)
        if operand is None or (self.keep_numbers and not (self.to_bool and wide is not dtype)):
            return int(operand) if type(operand) is bool and dtype is not bool_ else operand
        return cast(constant(operand, like, dtype=dtype if self.to_bool else wide), wide)


def _is_held_by(half: DType, operand: Tensor | float | None) -> bool:
    """OneFlow's half kernels round a number before they use it, and PyTorch's do not."""
    if isinstance(operand, Tensor):
        return operand.dtype is half or operand.dtype is bool_
    if not operand or abs(operand) == math.inf:
        return True
    bits, least, most = (11, 2.0**-14, 65504.0) if half is dtypes.float16 else (8, 2.0**-126, 2.0**127)
    return least <= abs(operand) <= most and math.ldexp(math.frexp(operand)[0], bits).is_integer()


def _has_too_many_dims(tensors: list[Tensor]) -> bool:
    rank = max(len(tensor.shape) for tensor in tensors)
    return rank > MOST_DIMS or (rank > MOST_REDUCED_DIMS and any(t.shape != tensors[0].shape for t in tensors))


def _as_operand(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim:
        dtypes.from_numpy(value.dtype)
        return Tensor._of_array(value)
    value = number(value)
    dtypes.of_number(value)
    return value


def beside(tensor: Tensor, like: Tensor) -> Tensor:
    """A local tensor, moved to where `like` is."""
    if not like.is_local:
        return tensor.to_global(**place_of(like)) if tensor.is_local else tensor
    return tensor.to(like.device) if like.is_cuda or tensor.is_cuda else tensor


UNARY = Promote()
UNARY_KERNEL = Promote(on_gpu=dtypes.HALVES)
UNARY_FLOAT = Promote(to_float=True)
FLOATS_ONLY = Promote(floats_only=True)
BINARY = Promote(2)
BINARY_FLOAT = Promote(2, to_float=True)
