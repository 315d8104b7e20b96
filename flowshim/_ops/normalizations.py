"""Batch, layer, group and instance normalization."""

import math
from collections.abc import Sequence
from typing import Any

from .._core import dtypes, layouts
from .._core.arguments import Shape, integers, tensors_in
from .._core.autograd.flats import depend_in_name
from .._core.declare import FUNCTIONAL, F, op, ops
from .._core.errors import require
from .._core.grad_mode import no_grad
from .._core.primitives import carried, hollow, is_dense, needs_grad, oneflow_records, with_gradient
from .._core.promotion import widen_halves
from .._core.tensor import Tensor
from .common import along, require_float

SAVES = ("input", "weight")
_RUNNING = ("running_mean", "running_var")


def _standardised(input: Tensor, dims: Sequence[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean and the variance."""
    require_float(input, "normalization")
    mean = input.mean(dims, True)
    centred = input - mean
    variance = centred.square().mean(dims, True)
    return centred * (variance + eps).rsqrt(), mean, variance


def _affine(values: Tensor, weight: Tensor | None, bias: Tensor | None, by_channel: bool = False) -> Tensor:
    for factor, apply in ((weight, ops.mul), (bias, ops.add)):
        if factor is not None:
            require(
                factor.dtype is values.dtype, f"expected parameters of dtype {values.dtype}, but found {factor.dtype}"
            )
            values = apply(values, along(factor, 1, len(values.shape)) if by_channel else factor)
    return values


def _normalised(
    input: Tensor, dims: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean and the variance. As in PyTorch, the input and its statistics are all that is kept of it."""
    if oneflow_records(input) or not input.numel():
        values, mean, variance = _standardised(input, dims, eps)
        return _affine(values, weight, bias), mean, variance
    with no_grad():
        values, mean, variance = _standardised(input, dims, eps)
        value = _affine(values, weight, bias)
    wanted = [needs_grad(x) for x in (input, weight, bias)]

    def backward(gradient: Tensor, x: Tensor, centre: Tensor, spread: Tensor, *gain: Tensor) -> list[Tensor | None]:
        if needs_grad(x):  # the same values, as functions of the input
            _, now, spread_now = _standardised(x, dims, eps)
            centre, spread = centre + (now - now.detach()), spread + (spread_now - spread_now.detach())
        scale = (spread + eps).rsqrt()
        standard, by_input = (x - centre) * scale, None
        if wanted[0]:
            scaled = gradient * gain[0] if gain else gradient
            by_input = (scaled - scaled.mean(dims, True) - standard * (scaled * standard).mean(dims, True)) * scale
        return [by_input, gradient * standard if wanted[1] else None, gradient]

    saved = [input, mean, variance, *([] if weight is None else [weight])]
    return with_gradient("normalization", value, [input, weight, bias], backward, saved), mean, variance


def _trailing(input: Tensor, normalized_shape: Any, *parameters: Tensor | None) -> list[int]:
    shape = tuple(integers(normalized_shape))
    if not shape or input.shape[-len(shape) :] != shape:
        raise RuntimeError(
            f"Given normalized_shape={list(shape)}, expected input with shape [*, {str(list(shape))[1:]}, "
            f"but got input of size{list(input.shape)}"
        )
    require(
        all(p is None or p.shape == shape for p in parameters),
        f"Expected weight and bias to be of same shape as normalized_shape, {list(shape)}",
    )
    return list(range(-len(shape), 0))


@op(module=FUNCTIONAL, cast=widen_halves, saves=SAVES, rereads=SAVES, one_node=True, autocast="cuda float32")
def layer_norm(input: Tensor, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    return _normalised(input, _trailing(input, normalized_shape, weight, bias), weight, bias, eps)[0]


@op("layer_norm", view=True)
def torch_layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    return layer_norm(input, normalized_shape, weight, bias, eps)


@op(cast=widen_halves, saves=(*SAVES, "result"), rereads=("weight",), one_node=True, autocast="cuda float32")
def native_layer_norm(input: Tensor, normalized_shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    values, mean, variance = _standardised(input, _trailing(input, normalized_shape, weight, bias), eps)
    mean = mean if input.numel() else ops.zeros_like(mean)
    return _affine(values, weight, bias), mean.detach(), (variance.detach() + eps).rsqrt()


@op(
    module=FUNCTIONAL,
    also=["torch.rms_norm"],
    cast=widen_halves,
    saves=SAVES,
    rereads=("weight",),
    layout=layouts.format_of_input,
    autocast="cuda float32",
)
def rms_norm(input: Tensor, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Tensor:
    dims = _trailing(input, normalized_shape, weight)
    eps = dtypes.finfo(input.dtype).eps if eps is None else eps
    return _affine(input * (input.square().mean(dims, True) + eps).rsqrt(), weight, None)


def _check_channels(input: Tensor, **per_channel: Tensor | None) -> None:
    require(len(input.shape) >= 2, f"Expected at least 2 dimensions for input tensor but received {len(input.shape)}")
    for name, tensor in per_channel.items():
        if tensor is not None and tensor.numel() != input.shape[1]:
            raise RuntimeError(f"{name} should contain {input.shape[1]} elements not {tensor.numel()}")


def _grouped(input: Tensor, groups: int, weight: Any, bias: Any, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    _check_channels(input, weight=weight, bias=bias)
    require(
        groups > 0 and input.shape[1] % groups == 0,
        f"Expected number of channels in input, {input.shape[1]}, to be divisible by num_groups={groups}",
    )
    values, mean, variance = _standardised(
        input.reshape(input.shape[0], groups, math.prod(input.shape[1:]) // groups), [2], eps
    )
    scaled = _affine(values.reshape(input.shape), weight, None, by_channel=True)
    # In PyTorch the gradients of the input and the weight lead to all three, and that of the bias to none.
    scaled = depend_in_name("group_norm", scaled, tensors_in([input, weight, bias]), gives_zeros=True)
    return _affine(scaled, None, bias, by_channel=True), mean, variance


@op(
    module=FUNCTIONAL,
    also=["torch.group_norm"],
    cast=widen_halves,
    saves=SAVES,
    rereads=("weight",),
    autocast="cuda float32",
    layout=layouts.format_of_input,
)
def group_norm(
    input: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, cudnn_enabled: bool = True
) -> Tensor:
    return _grouped(input, num_groups, weight, bias, eps)[0]


@op(cast=widen_halves, layout=layouts.format_of_input)
def native_group_norm(input: Tensor, weight: Any, bias: Any, N: int, C: int, HxW: int, group: int, eps: float) -> Any:
    values, mean, variance = _grouped(input, group, weight, bias, eps)
    joined = hollow([], values)  # PyTorch links the statistics to the weight and the bias too
    return values, mean.squeeze(2) + joined, (variance.squeeze(2) + eps).rsqrt() + joined


def _blend_into(running: Tensor | None, value: Tensor, momentum: float) -> None:
    if running is not None:
        with no_grad():  # through .data, since PyTorch counts no write here
            target = running if running.is_lazy else running.data
            target.copy_(running * (1 - momentum) + value.reshape(running.shape) * momentum)


def _by_running(
    input: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """As in PyTorch, the backward pass reads the statistics anew, though a training step may have moved them."""
    rank, wanted = len(input.shape), [needs_grad(x) for x in (input, weight, bias)]
    dims = [0, *range(2, rank)]

    def scale(spread: Tensor) -> Tensor:
        return along(carried(spread) + eps, 1, rank).rsqrt()

    def standard(x: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
        return (x - along(carried(centre), 1, rank)) * scale(spread)

    def backward(gradient: Tensor, x: Tensor, centre: Tensor, spread: Tensor, *gain: Tensor) -> list[Tensor | None]:
        factor = scale(spread) * along(gain[0], 1, rank) if gain else scale(spread)
        return [
            gradient * factor if wanted[0] else None,
            (gradient * standard(x, centre, spread)).sum(dims) if wanted[1] else None,
            gradient.sum(dims) if wanted[2] else None,
        ]

    with no_grad():
        value = _affine(standard(input, mean, variance), weight, bias, by_channel=True)
    saved = [input, mean, variance, *([] if weight is None else [weight])]
    return with_gradient("native_batch_norm", value, [input, weight, bias], backward, saved)


def _normalised_channels(
    input: Tensor, mean: Any, variance: Any, weight: Any, bias: Any, dims: list[int] | None, momentum: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """By the statistics over `dims`, which are blended into the running ones; with None, by the running ones."""
    _check_channels(input, running_mean=mean, running_var=variance, weight=weight, bias=bias)
    require_float(input, "batch_norm")
    wide = carried(input)
    weight, bias = (x if x is None else carried(x) for x in (weight, bias))
    if dims is None:
        require(
            mean is not None and variance is not None, "running_mean and running_var must be defined in evaluation mode"
        )
        centre, spread = (along(carried(x.detach()), 1, len(input.shape)).clone() for x in (mean, variance))
        return _by_running(wide, mean.detach(), variance.detach(), weight, bias, eps).to(input.dtype), centre, spread
    weight, bias = (x if x is None else along(x, 1, len(input.shape)) for x in (weight, bias))
    if not input.numel():
        return _affine(wide, weight, bias).to(input.dtype), wide.sum(dims), wide.sum(dims)
    values, centre, spread = _normalised(wide, dims, weight, bias, eps)
    count = math.prod(input.shape[d] for d in dims)
    _blend_into(mean, centre.detach().mean(0), momentum)
    _blend_into(variance, spread.detach().mean(0) * count / (count - 1), momentum)
    return values.to(input.dtype), centre, spread


def _format_unless_contiguous(inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    first = inputs[0]
    if is_dense(first):
        return None
    if len(shape) == len(first.shape) > 3:  # whatever the strides of its dimensions of size 1
        last = layouts.channels_last_strides(shape)
        if layouts.places_alike(shape, first.stride(), last):
            return last
    return layouts.format_of_input(inputs, shape)


def _batch_dims(input: Tensor, training: bool) -> list[int] | None:
    return [0, *range(2, len(input.shape))] if training else None


@op(
    module=FUNCTIONAL,
    saves=(*SAVES, *_RUNNING),
    rereads=(*SAVES, *_RUNNING),
    one_node=True,
    layout=_format_unless_contiguous,
)
def batch_norm(
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if input.shape == (0,):
        return input
    if training and len(input.shape) >= 2 and input.numel() == input.shape[1] > 0:
        raise ValueError(f"Expected more than 1 value per channel when training, got input size {input.shape}")
    return _normalised_channels(
        input, running_mean, running_var, weight, bias, _batch_dims(input, training), momentum, eps
    )[0]


@op("batch_norm", view=True)
def torch_batch_norm(
    input: Tensor,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    return batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


@op(saves=(*SAVES, *_RUNNING, "result"), rereads=("weight", *_RUNNING), one_node=True, layout=_format_unless_contiguous)
def native_batch_norm(
    input: Tensor,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    values, mean, variance = _normalised_channels(
        input, running_mean, running_var, weight, bias, _batch_dims(input, training), momentum, eps
    )
    statistics = (x.detach().reshape(-1).to(input.dtype) for x in (mean, (variance + eps).rsqrt()))
    return values, *(x if training else x[:0] for x in statistics)


@op(module=FUNCTIONAL, saves=("input",), one_node=True, ends_in_view=True)
def instance_norm(
    input: Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if use_input_stats and math.prod(input.shape[2:]) == 1:
        raise ValueError(f"Expected more than 1 spatial element when training, got input size {input.shape}")
    dims = list(range(2, len(input.shape))) if use_input_stats else None
    return _normalised_channels(input, running_mean, running_var, weight, bias, dims, momentum, eps)[0]


@op(module=FUNCTIONAL, cast=widen_halves, saves=("input",), layout=layouts.like_input, autocast="cuda float32")
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    require(
        len(input.shape) >= 3,
        f"Expected 3D or higher dimensionality input (got {len(input.shape)} dimensions)",
        ValueError,
    )
    if not input.numel():
        return input
    squares = ops.constant_pad_nd(input.square().flatten(2).unsqueeze(1), (0, 0, size // 2, (size - 1) // 2))
    return input / (F.avg_pool2d(squares, (size, 1), 1).reshape(input.shape) * alpha + k) ** beta
