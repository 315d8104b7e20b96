"""The operations that reach one of OneFlow's kernels, each with its derivative. Ops are composed from these.

They check nothing, promote nothing and keep no record of views: a failed check in OneFlow kills the process.
"""

# ruff: noqa: F401, I001
from .elementwise import (
    abs, acos, acosh, add, add_integers, asin, asinh, atan, atanh, cos, cosh, div, erf, erfc, exp, expm1, log, log1p,
    log2, log10, mul, negative, pow, reciprocal, relu, rsqrt, sigmoid, sin, sinh, sqrt, square, sub, tan, tanh,
    where,
)  # fmt: skip
from .images import avg_pool, conv, deconv, grid_sample, max_pool
from .indexed import dim_gather, scatter, scatter_add, sum_rows, take_rows
from .movement import concat, expand, flip, pin_memory, reshape, slice, to, transpose
from .ordering import arg_sort
from .products import log_softmax, matmul, reduce_sum, softmax
from .random import rand, randint, randn, randperm
from .without_gradient import (
    arange, argwhere, atan2, ceil, clamp, cumsum, empty, equal, exact_quotient, floor, fmod, gather, isfinite, isinf,
    isnan, less, less_equal, local_all_reduce, logical_and, logical_not, logical_or, logical_xor, not_equal,
    recv, reduce_all, reduce_any, reduce_max, reduce_min, rint, searchsorted, send, slice_update, trunc,
    truncated_quotient,
)  # fmt: skip
