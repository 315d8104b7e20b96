"""A few timings. The simulated device computes on the CPU, so it gets tiny sizes."""

import time
from collections.abc import Callable
from functools import partial

import flowshim as fs
from flowshim import nn
from flowshim._core.dtypes import DType
from flowshim._core.tensor import Tensor
from flowshim.nn.modules.module import Module

from ..trial import Trials, is_simulated

_LONG_ENOUGH_SECONDS = 0.3


def _seconds(work: Callable[[], object]) -> float:
    """For one call, from the first batch of calls that is long enough. The very first only warms up."""
    work()
    count = 1
    while True:
        fs.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            work()
        fs.cuda.synchronize()
        if (taken := time.perf_counter() - start) >= _LONG_ENOUGH_SECONDS or is_simulated():
            return taken / count
        count *= 2


def _small_op(finish: Callable[[Tensor], object]) -> str:
    x = fs.ones(1, device="cuda")
    return f"{_seconds(lambda: finish(x + x)) * 1e6:.0f} us"


def _product(dtype: DType, size: int) -> str:
    x = fs.randn(size, size, device="cuda").to(dtype)
    return f"{2 * size**3 / _seconds(lambda: x @ x) / 1e12:.3g} TFLOP/s"


def _upload(megabytes: int) -> str:
    x = fs.ones(megabytes * 250_000).pin_memory()
    return f"{megabytes / 1e3 / _seconds(x.cuda):.3g} GB/s"


def _step(model: Module, *shape: int) -> str:
    inputs, optimizer = fs.randn(shape, device="cuda"), fs.optim.AdamW(model.cuda().parameters())

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return f"{_seconds(step) * 1e3:.1f} ms"


def trials() -> Trials:
    size, megabytes, batch, width = (64, 1, 2, 16) if is_simulated() else (4096, 64, 32, 512)
    yield "a small op", partial(_small_op, lambda x: x)
    yield "a small op, and item()", partial(_small_op, lambda x: x.item())
    for dtype in (fs.float32, fs.float16):
        yield f"mm of {size}x{size} in {dtype}", partial(_product, dtype, size)
    yield f"{megabytes} MB from pinned memory", partial(_upload, megabytes)
    blocks = [nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()) for _ in range(4)]
    shape = (batch, 64, batch, batch)
    yield f"AdamW step, 4 of Conv2d-BatchNorm-ReLU on {shape}", partial(_step, nn.Sequential(*blocks), *shape)
    layers, tokens = [nn.TransformerEncoderLayer(width, 8, 4 * width) for _ in range(4)], (4 * batch, batch, width)
    yield f"AdamW step, 4 Transformer layers on {tokens}", partial(_step, nn.Sequential(*layers), *tokens)
