"""Convolutions and batch normalization, and the pools that go with them."""

import flowshim as fs
from flowshim import nn

from ..trial import Trial, Trials, against_cpu, require
from .cublas import TF32_ALLOWED

_IMAGES = (4, 16, 15, 17)


def _with_flags(trial: Trial, **flags: bool) -> Trial:
    def flagged() -> float | str | None:
        with fs.backends.cudnn.flags(enabled=True, **{"allow_tf32": False, **flags}):
            return trial()

    return flagged


def _repeats() -> None:
    layer, images = nn.Conv2d(16, 32, 3, padding=1, bias=False).cuda(), fs.randn(8, 16, 32, 32).cuda().requires_grad_()
    first, *later = (fs.autograd.grad(layer(images).square().sum(), [images, layer.weight]) for _ in range(4))
    require(all(a.equal(b) for again in later for a, b in zip(first, again)), "two runs gave different gradients")


def trials() -> Trials:
    layers = {
        "Conv1d": (nn.Conv1d(16, 8, 5, 2), (4, 16, 99)),
        "Conv2d 3x3": (nn.Conv2d(16, 32, 3, padding=1), _IMAGES),
        "Conv2d 1x1": (nn.Conv2d(16, 32, 1), _IMAGES),
        "Conv2d 7x7, strided": (nn.Conv2d(3, 8, 7, 2, 3), (2, 3, 33, 33)),
        "Conv2d, dilated and grouped": (nn.Conv2d(16, 8, 3, dilation=2, groups=4), _IMAGES),
        "Conv2d, depthwise": (nn.Conv2d(16, 16, 3, groups=16), _IMAGES),
        "Conv3d": (nn.Conv3d(3, 4, 3), (2, 3, 7, 8, 9)),
        "ConvTranspose2d": (nn.ConvTranspose2d(16, 8, 4, 2, 1), _IMAGES),
        "BatchNorm1d": (nn.BatchNorm1d(33), (129, 33)),
        "BatchNorm2d": (nn.BatchNorm2d(16), _IMAGES),
        "MaxPool2d": (nn.MaxPool2d(3, 2, 1), _IMAGES),
        "AvgPool2d": (nn.AvgPool2d(3, 2, 1, ceil_mode=True), _IMAGES),
        "AdaptiveAvgPool2d": (nn.AdaptiveAvgPool2d((4, 3)), _IMAGES),
    }
    for name, (layer, shape) in layers.items():
        yield name, _with_flags(against_cpu(layer, shape))
    yield "BatchNorm2d in eval()", against_cpu(nn.BatchNorm2d(16).eval(), _IMAGES, gradients=False)
    yield "Conv2d in float64", against_cpu(nn.Conv2d(16, 8, 3), _IMAGES, dtype=fs.float64)
    yield "Conv2d with TF32, the default", against_cpu(nn.Conv2d(16, 32, 3), _IMAGES, allowed=TF32_ALLOWED)
    yield "cudnn.deterministic", _with_flags(_repeats, deterministic=True)
