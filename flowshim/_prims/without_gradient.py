"""Primitives whose results are outside autograd. An op that needs a gradient for one gives its own."""

import functools
import math

from .._backend import C
from .._core import dtypes
from .._core.primitives import cast
from .._core.raw import untracked
from .._core.tensor import Tensor
from .define import Kernel
from .elementwise import with_room
from .large import counted, reduced_in_parts


def outside_autograd(kernel: Kernel) -> Kernel:
    return functools.partial(untracked, kernel)


@outside_autograd
def clamp(input: Tensor, low: float | None, high: float | None) -> Tensor:
    """On a GPU, OneFlow's clamp turns NaN into a bound. Its hardtanh does not."""
    if input.is_cuda and dtypes.is_float(input.dtype):
        return C.hardtanh(input, -math.inf if low is None else low, math.inf if high is None else high)
    return counted("clamp", C.clamp)(input, low, high)


@outside_autograd
def exact_quotient(multiple: Tensor, divisor: Tensor) -> Tensor:
    """Of integers of one shape that divide without a remainder. OneFlow's kernel goes through floats."""

    def estimate(dividend: Tensor) -> Tensor:
        if not dividend.is_cuda:
            return C.floor_divide(dividend, divisor)
        quotient = C.div(cast(dividend, dtypes.float64), cast(divisor, dtypes.float64))  # its own would use float32
        return cast(cast(C.rint(quotient), dtypes.int64), dividend.dtype)

    first = estimate(multiple)
    return C.add(first, estimate(C.sub(multiple, C.mul(first, divisor)))) if first.dtype is dtypes.int64 else first


truncated_quotient = outside_autograd(C.floor_divide)  # of integers by a number, for which it is exact
equal = outside_autograd(with_room(C.broadcast_equal))
atan2 = outside_autograd(with_room(C.atan2))
fmod = outside_autograd(with_room(C.fmod))
less = outside_autograd(with_room(C.less))
less_equal = outside_autograd(with_room(C.less_equal))
logical_and = outside_autograd(with_room(C.logical_and))
logical_or = outside_autograd(with_room(C.logical_or))
logical_xor = outside_autograd(with_room(C.logical_xor))
not_equal = outside_autograd(with_room(C.not_equal))

argwhere = outside_autograd(counted("nonzero", C.argwhere))
ceil = outside_autograd(C.ceil)
cumsum = outside_autograd(counted("cumsum", C.cumsum))
floor = outside_autograd(C.floor)
gather = outside_autograd(C.gather)
isfinite = outside_autograd(C.isfinite)
isinf = outside_autograd(C.isinf)
isnan = outside_autograd(C.isnan)
local_all_reduce = outside_autograd(C.local_all_reduce)
logical_not = outside_autograd(C.logical_not)
reduce_all = outside_autograd(reduced_in_parts(C.reduce_all))
reduce_any = outside_autograd(reduced_in_parts(C.reduce_any))
reduce_max = outside_autograd(reduced_in_parts(C.reduce_max))
reduce_min = outside_autograd(reduced_in_parts(C.reduce_min))
rint = outside_autograd(C.rint)
searchsorted = outside_autograd(counted("searchsorted", C.searchsorted))
slice_update = outside_autograd(counted("assignment to a slice", C.slice_update))
trunc = outside_autograd(C.trunc)

# These take no tensor that could require a gradient.
arange = C.arange
empty = C.empty
recv = C.recv
send = C.send
