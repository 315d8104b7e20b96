"""The kernels that take all of a model's parameters at once: optimizers, clipping and loss scaling."""

import math
from collections.abc import Callable
from functools import partial

import flowshim as fs
from flowshim import nn, optim
from flowshim._core.tensor import Tensor

from ..trial import Trials, against_cpu, require

# More tensors than one launch takes, and some that need many blocks.
_SHAPES = [(1,), (300, 401), (33, 7, 3), *((size,) for size in range(2, 1400, 20))]


def _with_gradients(values: tuple[Tensor, ...]) -> list[Tensor]:
    parameters = [nn.Parameter(x.clone()) for x in values]
    for parameter in parameters:
        parameter.grad = parameter.detach() * 0.5 + 4  # never near 0, where Adam's step hangs on the rounding
    return parameters


def _stepped(make: Callable[[list[Tensor]], optim.Optimizer], *values: Tensor) -> Tensor:
    parameters = _with_gradients(values)
    optimizer = make(parameters)
    for _ in range(3):
        optimizer.step()
        for parameter in parameters:
            parameter.grad *= 0.5
    return fs.cat([(after - before).flatten() for after, before in zip(parameters, values)])


def _clipped(*values: Tensor) -> tuple[Tensor, Tensor]:
    parameters = _with_gradients(values)
    return nn.utils.clip_grad_norm_(parameters, 1.0), fs.cat([x.grad.flatten() for x in parameters])


def _scaler_skips() -> None:
    for odd in (None, math.inf, math.nan):
        parameters = [nn.Parameter(fs.ones(shape, device="cuda")) for shape in _SHAPES]
        optimizer, scaler = optim.SGD(parameters, 0.25), fs.amp.GradScaler("cuda", init_scale=8.0)
        scaler.scale(fs.cat([x.flatten() for x in parameters]).sum()).backward()
        if odd is not None:
            parameters[-1].grad[-1] = odd
        scaler.step(optimizer)
        scaler.update()
        found, expected = (parameters[1].cpu().mean().item(), scaler.get_scale()), (1, 4) if odd else (0.75, 8)
        require(
            found == expected, f"with {odd or 'no inf'} in a gradient, weight and scale are {found}, not {expected}"
        )


def trials() -> Trials:
    optimizers: dict[str, Callable[[list[Tensor]], optim.Optimizer]] = {
        "SGD": partial(optim.SGD, lr=0.1, weight_decay=0.1),
        "SGD with momentum": partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.5),
        "SGD with Nesterov's": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, maximize=True),
        "Adam": partial(optim.Adam, lr=0.1, weight_decay=0.1),
        "AdamW": partial(optim.AdamW, lr=0.1, weight_decay=0.1),
    }
    for name, make in optimizers.items():
        yield name, against_cpu(partial(_stepped, make), *_SHAPES, gradients=False)
    yield "Adagrad", against_cpu(partial(_stepped, partial(optim.Adagrad, lr=0.1)), *_SHAPES[:3], gradients=False)
    yield "clip_grad_norm_", against_cpu(_clipped, *_SHAPES, gradients=False)
    yield "clip_grad_norm_ of large tensors", against_cpu(_clipped, (2**20 - 1,), (2**20,), (2**22,), gradients=False)
    yield "GradScaler", _scaler_skips
