"""Layer, RMS, group, instance and batch normalization."""

import math
from collections.abc import Sequence

import numpy as np

from .._core import dtypes
from .._core.arguments import integers
from .._core.raw import constant, is_dense, needs_grad
from .._core.tensor import Tensor
from .._core.writes import before_write
from .._ops import normalizations
from .entry import (
    WIDE,
    Settings,
    by_composing,
    composed,
    cuda_kernel,
    fused,
    is_complement_held,
    is_plain_number,
    launch,
    packed,
    shaped,
)

Gradients = list[Tensor | None]
_MOST_IN_BATCH = 65535  # cuDNN does not document its limits, and some of its kernels fail beyond this one


def _as_rows(input: Tensor, shape: Sequence[int], *weights: Tensor | None) -> tuple[int, int] | None:
    if not shape or input.shape[-len(shape) :] != shape or any(x is not None and x.shape != shape for x in weights):
        return None
    return input.numel() // math.prod(shape), math.prod(shape)


def _is_taken(eps: float) -> bool:
    """The kernels abort on a negative one, and on NaN."""
    return is_plain_number(eps) and eps >= 0


@cuda_kernel(normalizations.layer_norm)
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    shape = tuple(integers(normalized_shape))
    if (rows := _as_rows(input, shape, weight, bias)) is None or not _is_taken(eps):
        return NotImplemented
    to_input, to_weights = needs_grad(input), needs_grad(weight, bias)

    def backward(
        g: Tensor, x: Tensor, gain: Tensor | None, _: Tensor | None, mean: Tensor, inverse: Tensor
    ) -> Gradients:
        given = {"dy": packed(g, rows), "x": packed(x, rows), "mean": packed(mean), "inv_variance": packed(inverse)}
        found: Gradients = [None] * 3
        if to_input:
            weighted = {**given, "gamma": packed(gain, rows[1:])}
            (by_input,) = launch("layer_norm_grad", weighted, ["dx"], begin_norm_axis=1, epsilon=float(eps))
            found[0] = shaped(by_input, x.shape)
        if to_weights:
            sums = launch("layer_norm_param_grad", given, ["gamma_diff", "beta_diff"], begin_params_axis=1)
            found[1:] = (shaped(each, shape) for each in sums)
        return found

    value, *statistics = launch(
        "layer_norm",
        {"x": packed(input, rows), "gamma": packed(weight, rows[1:]), "beta": packed(bias, rows[1:])},
        ["y", "mean", "inv_variance"],
        scale=weight is not None, center=bias is not None, begin_norm_axis=1, begin_params_axis=1, epsilon=float(eps),
    )  # fmt: skip
    inputs = [input, weight, bias]
    recorded = by_composing(lambda x, w, b: composed(normalizations.layer_norm)(x, shape, w, b, eps), 3)
    return fused("native_layer_norm", shaped(value, input.shape), inputs, [*inputs, *statistics], backward, recorded)


@cuda_kernel(normalizations.rms_norm)
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    shape = tuple(integers(normalized_shape))
    eps = dtypes.finfo(dtypes.widened(input.dtype)).eps if eps is None else eps
    if (rows := _as_rows(input, shape, weight)) is None or not is_plain_number(eps):
        return NotImplemented
    if input.dtype is dtypes.float64 and np.float32(eps).item() != eps:
        return NotImplemented
    to_input, to_weight = needs_grad(input), needs_grad(weight)

    def backward(gradient: Tensor, x: Tensor, gain: Tensor | None, inverse: Tensor) -> Gradients:
        given = {"dy": packed(gradient, rows), "x": packed(x, rows), "inv_rms": packed(inverse)}
        weighted = {**given, "weight": packed(gain, rows[1:])}
        return [
            shaped(launch("rms_norm_grad", weighted, ["dx"])[0], x.shape) if to_input else None,
            shaped(launch("rms_norm_param_grad", given, ["weight_grad"])[0], shape) if to_weight else None,
        ]

    given = {"x": packed(input, rows), "weight": packed(weight, rows[1:])}
    value, inverse = launch("rms_norm", given, ["y", "inv_rms"], normalized_shape=rows[1:], epsilon=np.float32(eps))
    recorded = by_composing(lambda x, w: composed(normalizations.rms_norm)(x, shape, w, eps), 2)
    return fused("rms_norm", shaped(value, input.shape), [input, weight], [input, weight, inverse], backward, recorded)


def _are_per_channel(input: Tensor, *tensors: Tensor | None) -> bool:
    return len(input.shape) >= 2 and all(x is None or x.shape == input.shape[1:2] for x in tensors)


def _or_filled(given: Tensor | None, value: float, input: Tensor) -> Tensor:
    """The kernels take both a weight and a bias, in float32 at least."""
    return constant(value, input, input.shape[1:2], dtypes.widened(input.dtype)) if given is None else packed(given)


@cuda_kernel(normalizations.group_norm, WIDE)  # in half precision, the gradients of the weights overwrite each other
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    if not _are_per_channel(input, weight, bias) or not _is_taken(eps) or type(num_groups) is not int:
        return NotImplemented
    if num_groups <= 0 or input.shape[1] % num_groups:
        return NotImplemented
    planes = (input.shape[0], input.shape[1], math.prod(input.shape[2:]))
    settings: Settings = {"num_groups": np.int32(num_groups), "epsilon": float(eps)}
    to_input, to_weights = needs_grad(input), needs_grad(weight, bias)

    def backward(
        g: Tensor, x: Tensor, gain: Tensor | None, _: Tensor | None, mean: Tensor, inverse: Tensor
    ) -> Gradients:
        given = {"dy": packed(g, planes), "x": packed(x, planes), "mean": packed(mean), "inv_variance": packed(inverse)}
        weighted = {**given, "gamma": packed(gain)}
        sums = launch("group_norm_param_grad", given, ["dgamma", "dbeta"]) if to_weights else [None, None]
        return [
            shaped(launch("group_norm_grad", weighted, ["dx"], **settings)[0], x.shape) if to_input else None,
            *sums,
        ]

    is_affine = weight is not None or bias is not None
    weights = {"gamma": _or_filled(weight, 1, input), "beta": _or_filled(bias, 0, input)} if is_affine else {}
    value, *statistics = launch(
        "group_norm",
        {"x": packed(input, planes), **weights},
        ["y", "mean", "inv_variance"],
        affine=is_affine,
        **settings,
    )
    inputs = [input, weight, bias]
    recorded = by_composing(lambda x, w, b: composed(normalizations.group_norm)(x, num_groups, w, b, eps), 3)
    return fused("native_group_norm", shaped(value, input.shape), inputs, [*inputs, *statistics], backward, recorded)


@cuda_kernel(normalizations.instance_norm, WIDE)
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not use_input_stats or running_mean is not None or running_var is not None or math.prod(input.shape[2:]) == 1:
        return NotImplemented
    return group_norm(input, input.shape[1], weight, bias, eps)


def _suits_cudnn(input: Tensor, per_channel: Sequence[Tensor | None], running: Sequence[Tensor | None]) -> bool:
    """In float64 the settings would be rounded, and it has no bfloat16."""
    return (
        input.dtype in (dtypes.float32, dtypes.float16)
        and _are_per_channel(input, *per_channel)
        and input.shape[0] <= _MOST_IN_BATCH
        and all(x is None or x.dtype is dtypes.float32 for x in per_channel)
        and (all(x is None for x in running) or all(x is not None and is_dense(x) for x in running))
    )


@cuda_kernel(normalizations.batch_norm, None)
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    running, inputs = [running_mean, running_var], [input, weight, bias]
    if input.dtype is dtypes.bfloat16 and all(x is None or x.dtype is dtypes.float32 for x in (*running, weight, bias)):
        wide = batch_norm(input.float(), running_mean, running_var, weight, bias, training, momentum, eps)
        return wide if wide is NotImplemented else wide.to(input.dtype)
    if not _suits_cudnn(input, [*running, weight, bias], running) or not is_plain_number(momentum, eps):
        return NotImplemented
    if not eps >= 1e-5:
        return NotImplemented
    if training and (input.numel() == input.shape[1] or not is_complement_held(1 - momentum)):
        return NotImplemented
    if not training and (running_mean is None or needs_grad(*inputs)):  # its gradient is always that of training
        return NotImplemented
    for tensor in running if training and running_mean is not None else ():
        before_write(tensor.data)  # type: ignore[union-attr]  # as PyTorch counts no write here
    planes = input.shape if len(input.shape) == 2 else (*input.shape[:2], math.prod(input.shape[2:]))
    settings: Settings = {"axis": np.int32(1), "epsilon": np.float32(eps)}

    def backward(
        g: Tensor, x: Tensor, gain: Tensor | None, _: Tensor | None, mean: Tensor, inverse: Tensor
    ) -> Gradients:
        given = {"x": packed(x, planes), "dy": packed(g, planes), "mean": packed(mean), "inv_variance": packed(inverse)}
        by_input, *sums = launch(
            "normalization_grad",
            {**given, "gamma": _or_filled(gain, 1, x)},
            ["dx", "gamma_diff", "beta_diff"],
            **settings,
        )
        return [shaped(by_input, x.shape), *sums]

    value, *statistics = launch(
        "normalization",
        {
            "x": packed(input, planes), "moving_mean": running_mean, "moving_variance": running_var,
            "gamma": _or_filled(weight, 1, input), "beta": _or_filled(bias, 0, input),
        },
        ["y", "mean", "inv_variance"] if training else ["y"],
        training=bool(training), momentum=np.float32(1 - momentum), **settings,
    )  # fmt: skip
    recorded = by_composing(lambda x, w, b: composed(normalizations.batch_norm)(x, None, None, w, b, True, 0.0, eps), 3)
    return fused("native_batch_norm", shaped(value, input.shape), inputs, [*inputs, *statistics], backward, recorded)
