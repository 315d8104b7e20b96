"""OneFlow's own kernels for arithmetic, reductions, indexing and sorting."""

import math

import numpy as np

import flowshim as fs
import flowshim.nn.functional as F
from flowshim import nn

from ..trial import Trials, against_cpu, integers

_ODD = np.array([math.nan, math.inf, -math.inf, -2, 0, 0.5, 3] * 40)
_COUNT = 200_000  # enough threads at once for a write that is not atomic to be lost


def trials() -> Trials:
    grid = (67, 259)
    yield "arithmetic", against_cpu(lambda x, y: (x + y, x - y, x * y, x / (y * y + 1)), grid, (259,))
    yield "exp, log, sqrt, pow", against_cpu(lambda x: (x.exp(), (y := x * x + 1).log(), y.sqrt(), y**-1.5), grid)
    yield "sin, tanh, erf", against_cpu(lambda x: (x.sin(), x.cos(), x.tanh(), x.erf(), x.atan()), grid)
    yield "float64", against_cpu(lambda x: (x.exp() / 3).sum(0).sqrt(), grid, dtype=fs.float64)
    yield "integers", against_cpu(lambda i: (i // 7, i % -7, i * 3, i.sum(), i & 255), integers(2**40, 999) - 2**39)
    yield "comparisons, where", against_cpu(lambda x, y: (x > y, x.where(x < y, y), x.maximum(y)), grid, grid)
    yield (
        "NaN in clamp, relu, max",
        against_cpu(lambda x: (x.clamp(-1, 1), x.relu(), x.max(), x.min()), _ODD, gradients=False),
    )
    yield (
        "NaN in sort, topk, argmax",
        against_cpu(lambda x: (x.sort()[0], x.topk(50)[0], x.argmax()), _ODD, gradients=False),
    )
    for shape in ((5, 70_001), (70_001, 5), (33, 65, 17)):
        yield f"reductions of {shape}", against_cpu(lambda x: [(x.sum(d), x.amax(d), x.var(d)) for d in (0, 1)], shape)
    yield "cumsum, cumprod", against_cpu(lambda x: (x.cumsum(0), x.cumsum(1), (1 + x / 99).cumprod(1)), grid)
    yield (
        "permute, slice, cat",
        against_cpu(
            lambda x: fs.cat([x.permute(2, 0, 1)[1::2], x.mT.flip(0)[:9].reshape(-1, 33, 65)[:2]]), (33, 65, 33)
        ),
    )
    yield "embedding", against_cpu(nn.Embedding(50, 33, padding_idx=3), integers(50, 40, 99))
    yield (
        "gather, index",
        against_cpu(lambda x, i: (x.gather(1, i), x[i[:, 0] % 67], x[x > 0]), grid, integers(259, 67, 9)),
    )
    yield "index_add of floats", against_cpu(lambda x, i: x[:9].index_add(0, i, x), (_COUNT,), integers(9, _COUNT))
    yield (
        "bincount, integer scatter_add",
        against_cpu(lambda i: (i.bincount(), i[:9].scatter_add(0, i, i)), integers(9, _COUNT)),
    )
    yield "sort, argsort", against_cpu(lambda x: (x.sort(stable=True), x.argsort(dim=0, stable=True)), (37, 3001))
    yield "unique, nonzero", against_cpu(lambda i: (i.unique(return_counts=True), i.nonzero()), integers(300, 5000))
    yield (
        "pad, interpolate",
        against_cpu(
            lambda x: (
                F.pad(x, (1, 2, 2, 1), "reflect"),
                F.interpolate(x, scale_factor=2),
                F.interpolate(x, 23, mode="bilinear"),
            ),
            (2, 3, 9, 11),
        ),
    )
