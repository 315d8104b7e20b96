"""Draws by OneFlow's generators. `options` are the generator, and the device or the placement."""

import math
from collections.abc import Sequence

from .._backend import C
from .._core import limits
from .._core.dtypes import DType, float64, int64
from .._core.primitives import cast
from .._core.raw import store
from .._core.tensor import Tensor
from .define import Kernel
from .ordering import arg_sort

_MOST_AT_ONCE = 2**35  # outcomes of one draw of 53 bits. Their chances then differ by less than 4 in a million
MOST_SHUFFLED = 2**26  # the GPU's kernel sizes its buffer in int32, with 24 bytes for each


def _drawn(kernel: Kernel, shape: Sequence[int], dtype: DType, options: dict[str, object]) -> Tensor:
    count, most = math.prod(shape), limits.MOST_COUNTED // 2
    if count <= most or "device" not in options:
        return kernel(list(shape), dtype=dtype, **options)
    values = C.empty([count], dtype=dtype, device=options["device"])
    for start in range(0, count, most):
        size = min(most, count - start)
        store(C.narrow(values, 0, start, size), kernel([size], dtype=dtype, **options))
    return C.reshape(values, shape)


def rand(shape: Sequence[int], *, dtype: DType, **options: object) -> Tensor:
    return _drawn(C.rand, shape, dtype, options)


def randn(shape: Sequence[int], *, dtype: DType, **options: object) -> Tensor:
    """In float64, the GPU's kernel reserves half of the numbers that it uses, and the next call gets the rest again."""
    if dtype is not float64:
        return _drawn(C.randn, shape, dtype, options)
    radius = C.sqrt(C.mul(C.log1p(C.negative(rand(shape, dtype=dtype, **options))), -2.0))
    return C.mul(radius, C.cos(C.mul(rand(shape, dtype=dtype, **options), 2 * math.pi)))


def randint(low: int, high: int, shape: Sequence[int], *, dtype: DType, **options: object) -> Tensor:
    """The GPU's own kernel goes through float32, and rounds toward zero."""

    def below(bound: int | Tensor) -> Tensor:
        return cast(C.mul(rand(shape, dtype=float64, **options), bound), int64)

    span = high - low
    if span <= _MOST_AT_ONCE:
        offsets = below(span)
    else:  # one of many blocks, of which the first `longer` hold one more value, and then a place in it
        blocks = math.isqrt(span)
        width, longer = divmod(span, blocks)
        block = below(blocks)
        starts = C.add(C.mul(block, width), C.clamp(block, None, longer))
        offsets = C.add(starts, below(C.add(cast(C.less(block, longer), float64), width)))
    return cast(C.add(offsets, low) if low else offsets, dtype)


def randperm(shape: Sequence[int], *, dtype: DType, **options: object) -> Tensor:
    if shape[0] <= MOST_SHUFFLED:
        return C.randperm(shape[0], dtype=dtype, **options)
    return cast(arg_sort(rand(shape, dtype=float64, **options), False), dtype)
