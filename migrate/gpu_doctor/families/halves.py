"""float16 and bfloat16."""

from functools import partial

import numpy as np

import flowshim as fs
from flowshim import nn
from flowshim._core.dtypes import DType
from flowshim._core.tensor import Tensor

from ..trial import ALLOWED, Skipped, Trials, against_cpu, difference, require
from .fused import in_any_dtype


def _casts(dtype: DType) -> float:
    values = fs.randn(9999) * 10.0 ** fs.randint(-6, 6, [9999])
    return difference("the bytes", values.cuda().to(dtype).cpu().view(fs.uint8), values.to(dtype).view(fs.uint8), 0)


def _under_autocast(dtype: DType) -> float:
    if dtype is fs.bfloat16 and not fs.cuda.is_bf16_supported(including_emulation=False):
        raise Skipped("this GPU has no bfloat16")
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.GELU(), nn.Flatten(), nn.Linear(288, 16)
    )
    images, seen = fs.randn(8, 3, 8, 8), []
    for device in ("cpu", "cuda"):
        with fs.autocast("cuda", dtype):
            result: Tensor = model.to(device)(images.to(device))
        seen.append((result, *fs.autograd.grad(result.float().square().sum(), list(model.parameters()))))
    require(result.dtype is dtype, f"the result is {result.dtype}")
    return max(difference("a result or gradient", found, expected, ALLOWED[dtype]) for expected, found in zip(*seen))


def _of(dtype: DType) -> Trials:
    check, images = partial(against_cpu, dtype=dtype), (4, 16, 15, 17)
    yield "rounding from float32", partial(_casts, dtype)
    yield "arithmetic", check(lambda x, y: (x + y, x * y, x / (y * y + 1), x.tanh()), (67, 259), (67, 259))
    yield "long sums", check(lambda x: (x.sum(0), x.mean(), x.t() @ x), np.full((20_000, 8), 0.5), gradients=False)
    yield "Linear", check(nn.Linear(256, 64), (128, 256))
    yield "bmm of odd sizes", check(fs.bmm, (5, 37, 65), (5, 65, 19))
    yield "Conv2d", check(nn.Conv2d(16, 32, 3, padding=1), images)
    yield "ConvTranspose2d", check(nn.ConvTranspose2d(16, 8, 4, 2, 1), images)
    yield "BatchNorm2d, AvgPool2d", check(nn.Sequential(nn.BatchNorm2d(16), nn.AvgPool2d(2)), images)
    yield from in_any_dtype(dtype)
    yield "autocast", partial(_under_autocast, dtype)


def trials() -> Trials:
    for label, dtype in (("float16", fs.float16), ("bfloat16", fs.bfloat16)):
        yield from ((f"{name} in {label}", trial) for name, trial in _of(dtype))
