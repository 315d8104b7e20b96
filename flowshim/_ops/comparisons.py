"""Comparisons, logic, bits, and choosing by a mask."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.arguments import Operand, broadcast, number, tensor_argument
from .._core.declare import method, op, ops
from .._core.dtypes import bool_, is_float
from .._core.errors import require
from .._core.primitives import bare, carried, carrier, cast, constant, hollow
from .._core.promotion import Promote, beside
from .._core.tensor import Tensor
from .._native import accelerated
from .common import INF, on_host
from .creation import fill_number

COMPARE = Promote(2, to_bool=True, keep_numbers=True, on_gpu=dtypes.HALVES)
TEST = Promote(to_bool=True, on_gpu=dtypes.HALVES)
BITS = Promote(2, integers_only=True)


def _declare_comparison(name: str, kernel: Callable[..., Tensor], *also: str) -> None:
    @op(name, method=True, inplace=True, operator=name, also=also, cast=COMPARE, saves=())
    def compare(input: Operand, other: Operand) -> Tensor:
        return kernel(input, other)


_declare_comparison("eq", prims.equal)
_declare_comparison("ne", prims.not_equal, "not_equal")
_declare_comparison("lt", prims.less, "less")
_declare_comparison("le", prims.less_equal, "less_equal")
# OneFlow's own kernels for these two call NaN greater than anything.
_declare_comparison("gt", lambda a, b: prims.less(b, a), "greater")
_declare_comparison("ge", lambda a, b: prims.less_equal(b, a), "greater_equal")


def _declare_logic(name: str, kernel: Callable[..., Tensor], bitwise: Any) -> None:
    @op(f"logical_{name}", method=True, inplace=True, cast=Promote(2, to_bool=True), saves=())
    def logical(input: Operand, other: Operand) -> Tensor:
        return kernel(cast(input, bool_), cast(other, bool_))

    @op(f"bitwise_{name}", method=True, inplace=True, operator=name, cast=BITS, saves=(), host=True)
    def bits(input: Operand, other: Operand) -> Tensor:
        """Truth values stay on the device; OneFlow has no kernels for the bits of integers."""
        return kernel(input, other) if input.dtype is bool_ else on_host(bitwise, input, other)


_declare_logic("and", prims.logical_and, np.bitwise_and)
_declare_logic("or", prims.logical_or, np.bitwise_or)
_declare_logic("xor", prims.logical_xor, np.bitwise_xor)


@op(method=True, inplace=True, cast=TEST, saves=())
def logical_not(input: Tensor) -> Tensor:
    return prims.logical_not(cast(input, bool_))


@op(method=True, inplace=True, cast=Promote(integers_only=True), saves=())
def bitwise_not(input: Tensor) -> Tensor:
    return prims.logical_not(input) if input.dtype is bool_ else -input - 1


@method
@accelerated
def __invert__(self: Tensor) -> Tensor:
    require(
        dtypes.category(self.dtype) <= dtypes.INTEGRAL,
        "~ (operator.invert) is only implemented on integer and Boolean-type tensors",
        TypeError,
    )
    return bitwise_not(self)


@op(method=True, inplace=True, operator="lshift", cast=BITS, host=True)
def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    return on_host(np.left_shift, input, other)


@op(method=True, inplace=True, operator="rshift", cast=BITS, host=True)
def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    return on_host(np.right_shift, input, other)


def _declare_test(name: str, test: Callable[[Tensor], Tensor], for_integers: bool = False, *also: str) -> None:
    @op(name, method=True, cast=TEST, saves=())
    def run(input: Tensor) -> Tensor:
        return test(bare(input)) if is_float(input.dtype) else constant(for_integers, input, input.shape, bool_)


_declare_test("isnan", prims.isnan)
_declare_test("isinf", prims.isinf)
_declare_test("isfinite", prims.isfinite, True)
_declare_test("isposinf", lambda x: x == INF)
_declare_test("isneginf", lambda x: x == -INF)
_declare_test("isreal", lambda x: constant(True, x, x.shape, bool_), True)


@op(method=True, cast=TEST, saves=())
def signbit(input: Tensor) -> Tensor:
    return (input < 0) | (1 / carried(bare(input)) == -INF) if is_float(input.dtype) else input < 0


@op(method=True, saves=(), layout=layouts.pointwise)
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    require(input.dtype is tensor_argument(other, "isclose").dtype, f"{input.dtype} did not match {other.dtype}")
    require(rtol >= 0 and atol >= 0, "rtol and atol must be greater than or equal to zero")
    close = input == other
    a, b = (bare(x) if is_float(x.dtype) else x.float() for x in (input, other))
    error = (a - b).abs()
    close = close | (error.isfinite() & (error <= atol + b.abs() * rtol))
    return close | (a.isnan() & b.isnan()) if equal_nan else close


@op(method=True, view=True)
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@op(method=True, view=True)
def equal(input: Tensor, other: Tensor) -> bool:
    return input.shape == tensor_argument(other, "equal").shape and bool((input == other).all())


@op(saves=("condition",), layout=layouts.pointwise_of(3))
def where(condition: Tensor, input: Operand = None, other: Operand = None) -> Any:
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if condition.dtype is not bool_:
        require(
            condition.dtype is dtypes.uint8,
            f"where expected condition to be a boolean tensor, but got {condition.dtype}",
        )
        condition = cast(condition, bool_)
    choices = [x if isinstance(x, Tensor) else number(x) for x in (input, other)]
    dtype = dtypes.result_type(*choices)
    tensors = [x for x in (condition, *choices) if isinstance(x, Tensor)]
    shape = tuple(broadcast(tensor.shape for tensor in tensors))
    if not all(shape):
        return hollow(shape, *tensors, dtype=dtype)
    like = next((tensor for tensor in tensors if tensor.is_cuda or not tensor.is_local), condition)

    def spread(x: Operand, dtype: Any) -> Tensor:
        if not isinstance(x, Tensor):
            return constant(x, like, shape, dtype)
        x = cast(x if x.shape else beside(x, like), dtype)
        return x if x.shape == shape else x.expand(shape)

    moved = dtype if like.is_cuda and dtype in (dtypes.float16, bool_) else carrier(dtype)
    return cast(prims.where(spread(condition, bool_), *(spread(x, moved) for x in choices)), dtype)


@op(
    "where",
    function=False,
    method=True,
    hidden=True,
    module="torch.Tensor",
    saves=("condition",),
    layout=layouts.pointwise_in(1, 0, 2),
)
def where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    return where(condition, self, other)


Tensor.where = where_method


@op(method=True, inplace=True, saves=("mask",))
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    if tensor_argument(mask, "masked_fill").dtype is not bool_:
        raise RuntimeError(f"masked_fill_ only supports boolean masks, but got mask with dtype {mask.dtype}")
    if isinstance(value, Tensor):
        require(not value.shape, "masked_fill_ only supports a 0-dimensional value tensor")
        return where(mask, value.to(input.dtype), input)
    value = number(value)
    if not is_float(input.dtype):
        value = (bool if input.dtype is bool_ else int)(fill_number(value, input.dtype))
    elif dtypes.is_half(input.dtype) and INF > abs(value) > dtypes.finfo(input.dtype).max:
        raise RuntimeError(f"value cannot be converted to type {input.dtype} without overflow")
    return where(mask, value, input)


@op(saves=())
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    dtype = dtypes.result_type(elements, test_elements)
    like = elements if isinstance(elements, Tensor) else test_elements
    elements, known = (ops.as_tensor(x, dtype, like.device).detach() for x in (elements, test_elements))
    if not known.numel():
        return constant(invert, elements, elements.shape, bool_)
    if known.numel() <= 8:
        found = (elements.unsqueeze(-1) == known.reshape(-1)).any(-1)
        return ~found if invert else found
    known = known.reshape(-1).sort(stable=True).values
    found = known[ops.searchsorted(known, elements).clamp(max=known.numel() - 1)] == elements
    return ~found if invert else found
