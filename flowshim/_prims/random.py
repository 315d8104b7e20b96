"""Draws by OneFlow's kernels, on a GPU or inside nn.Graph. `place` is the device, or the placement and sbp."""

import math
from collections.abc import Sequence

from .._backend import C, engine
from .._core import limits
from .._core.dtypes import DType, finfo, float64, int64
from .._core.generator import Generator, for_kernel
from .._core.primitives import cast
from .._core.raw import store
from .._core.tensor import Tensor
from .define import Kernel
from .ordering import arg_sort

_MOST_AT_ONCE = 2**35  # outcomes of one draw of 53 bits. Their chances then differ by less than 2 in 100,000
Place = dict[str, object]


def _drawn(kernel: Kernel, shape: Sequence[int], dtype: DType, source: Generator | None, place: Place) -> Tensor:
    count, most = math.prod(shape), limits.MOST_COUNTED // 2
    if count <= most or "device" not in place:
        return kernel(list(shape), dtype=dtype, generator=for_kernel(source, place), **place)
    values = C.empty([count], dtype=dtype, **place)
    for start in range(0, count, most):
        size = min(most, count - start)
        store(C.narrow(values, 0, start, size), _drawn(kernel, [size], dtype, source, place))
    return C.reshape(values, shape)


def _log_uniform(shape: Sequence[int], *, generator: object, **options: object) -> Tensor:
    return C.exponential_(C.empty(shape, **options), -1.0, generator)


def rand(shape: Sequence[int], dtype: DType, source: Generator | None, place: Place) -> Tensor:
    """OneFlow's uniform kernel cannot be seeded for each draw (see _backend/gpu_random.py). Its exponential one can."""
    if engine.is_tracing():
        return _drawn(C.rand, shape, dtype, source, place)
    return C.hardtanh(C.exp(_drawn(_log_uniform, shape, dtype, source, place)), 0.0, 1 - finfo(dtype).eps / 2)


def randn(shape: Sequence[int], dtype: DType, source: Generator | None, place: Place) -> Tensor:
    return _drawn(C.randn, shape, dtype, source, place)


def randint(low: int, high: int, shape: Sequence[int], dtype: DType, source: Generator | None, place: Place) -> Tensor:
    """The GPU's own kernel goes through float32, and rounds toward zero."""

    def below(bound: int | Tensor) -> Tensor:
        return cast(C.mul(rand(shape, float64, source, place), bound), int64)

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


def randperm(shape: Sequence[int], dtype: DType, source: Generator | None, place: Place) -> Tensor:
    if engine.is_tracing():
        return C.randperm(shape[0], dtype=dtype, generator=for_kernel(source, place), **place)
    return cast(arg_sort(_drawn(_log_uniform, shape, float64, source, place), False), dtype)
