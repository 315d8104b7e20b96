"""Channels-last, and the ops that pass it on."""

import torch
from torch._prims_common import suggest_memory_format

from ..draft import has_no_ties, is_float

_LAST = "memory_format=torch.channels_last"


def _is_image(tensor):
    return tensor.dim() == 4


def image(d):
    shape = (d.randint(1, 2), d.randint(1, 3), d.randint(2, 3), d.randint(2, 3))
    made = d.made(shape, d.choice(d.floats)) + f".contiguous({_LAST})" * d.chance(0.6)
    return f"{d.fresh()} = {made}{'.requires_grad_()' * d.chance(0.6)}"


def reformatted(d):
    options = [f"contiguous({_LAST})", f"to({_LAST})", f"clone({_LAST})", "permute(0, 3, 1, 2)", "flatten(2).mT"]
    return f"{d.fresh()} = {d.pick(_is_image)}.{d.choice(options)}"


def convolved(d):
    x = d.pick(_is_image, is_float)
    size, channels = d.randint(1, min(2, *d[x].shape[2:])), d.randint(1, 3)
    weight = d.shaped((channels, d[x].shape[1], size, size), d[x].dtype) + f".contiguous({_LAST})" * d.chance(0.25)
    bias = d.shaped((channels,), d[x].dtype) if d.chance(0.5) else None
    return f"{d.fresh()} = F.conv2d({x}, {weight}, {bias}, padding={int(d.chance(0.3))})"


def pooled(d):
    x = d.pick(_is_image, is_float)
    size = min(2, *d[x].shape[2:])
    options = [f"avg_pool2d({x}, {size}, 1)", f"adaptive_avg_pool2d({x}, 2)", f"interpolate({x}, size=(2, 4))"]
    return f"{d.fresh()} = F.{d.choice(options + [f'max_pool2d({x}, {size}, 1)'] * 2 * int(has_no_ties(d[x])))}"


def _has_plain_format(tensor):
    """PyTorch's gradient is wrong for a channels-last input whose dimensions of size 1 have other strides."""
    is_last = tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous()
    return not is_last or suggest_memory_format(tensor) == torch.channels_last


def normalized(d):
    x = d.pick(_is_image, is_float, lambda t: t.numel() > t.shape[1], _has_plain_format)
    shape, dtype = d[x].shape[1:2], d[x].dtype
    statistics = f"{d.made(shape, dtype)}, {d.made(shape, dtype)}.abs()"
    affine = f"{d.shaped(shape, dtype)}.contiguous(), {d.shaped(shape, dtype)}" if d.chance(0.6) else "None, None"
    # A large eps keeps a channel that is nearly constant from magnifying rounding errors.
    return f"{d.fresh()} = F.batch_norm({x}, {statistics}, {affine}, training={d.chance(0.7)}, eps=0.25)"


def concatenated(d):
    x = d.pick(_is_image)
    return f"{d.fresh()} = torch.cat([{x}, {d.shaped(d[x].shape, d[x].dtype)}], {d.choice([0, 1, 1, 3])})"


def dropped(d):
    return f"{d.fresh()} = F.{d.choice(['dropout', 'dropout', 'dropout2d'])}({d.pick(_is_image, is_float)}, 0.5)"


RULES = {image: 2, reformatted: 3, convolved: 3, pooled: 2, normalized: 2, concatenated: 1, dropped: 1}
