"""Convolutions, pooling, normalizations, resizing, attention and recurrent layers."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ..nn._recurrence import Weights
from ._graph import BOOL, FLOAT32, INT64, Graph, Index, Value, expect
from ._pointwise import extreme, is_nan
from ._reductions import reduced, softmax
from ._shapes import cat, chunk, repeat_interleave, triangle, unflatten
from ._table import TRANSLATIONS, listed, repeated, translates

Setting = int | Sequence[int]


def _batched(g: Graph, input: Value, rank: int, layer: Callable[[Value], Value]) -> Value:
    return layer(input) if input.rank == rank + 2 else g.squeeze(layer(g.unsqueeze(input, 0)), 0)


@translates("conv1d conv2d conv3d")
def _convolution(
    g: Graph, input: Value, weight: Value, bias: Value | None, stride: Setting, padding: Setting | str,
    dilation: Setting, groups: int, kind: str = "Conv", **more: object,
) -> Value:  # fmt: skip
    rank = weight.rank - 2
    gaps = repeated(dilation, rank)
    if isinstance(padding, str):
        totals = [gap * (int(size) - 1) * (padding == "same") for gap, size in zip(gaps, weight.shape[2:])]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        pads = repeated(padding, rank) * 2
    settings = dict(strides=repeated(stride, rank), pads=pads, dilations=gaps, group=int(groups), **more)
    return _batched(g, input, rank, lambda x: g.op(kind, x, weight, bias, shape=None, **settings))


@translates("conv_transpose1d conv_transpose2d conv_transpose3d")
def _transposed(
    g: Graph, input: Value, weight: Value, bias: Value | None, stride: Setting, padding: Setting, extra: Setting,
    groups: int, dilation: Setting,
) -> Value:  # fmt: skip
    more = repeated(extra, weight.rank - 2)
    return _convolution(g, input, weight, bias, stride, padding, dilation, groups, "ConvTranspose", output_padding=more)


def _windows(
    rank: int, kernel: Setting, stride: Setting | None, padding: Setting, gap: Setting, ceil_mode: bool
) -> dict[str, list[int]]:
    """ONNX's own ceil_mode counts the last window in another way, so it becomes padding."""
    sizes, steps, pads = repeated(kernel, rank), repeated(stride or kernel, rank), repeated(padding, rank)
    ends = list(pads)
    for i, (size, step, spread) in enumerate(zip(sizes, steps, repeated(gap, rank))):
        # Up to `step - 1` more gives one more window where one is cut short. None may start in the padding.
        ends[i] += ceil_mode * max(0, min(step - 1, spread * (size - 1) - pads[i]))
    return dict(kernel_shape=sizes, strides=steps, pads=pads + ends)


def _max_pool(
    rank: int, g: Graph, input: Value, kernel: Setting, stride: Setting | None, padding: Setting, dilation: Setting,
    ceil_mode: bool, return_indices: bool,
) -> Value:  # fmt: skip
    expect(not return_indices, "it returns indices")
    settings = _windows(rank, kernel, stride, padding, dilation, ceil_mode)
    return _batched(
        g, input, rank, lambda x: g.op("MaxPool", x, shape=None, dilations=repeated(dilation, rank), **settings)
    )


def _average_pool(
    rank: int, g: Graph, input: Value, kernel: Setting, stride: Setting | None, padding: Setting, ceil_mode: bool,
    count_include_pad: bool, divisor: int | None,
) -> Value:  # fmt: skip
    expect(divisor is None, "it has a divisor_override")
    counts_padding = count_include_pad and any(repeated(padding, rank))
    expect(not (ceil_mode and counts_padding), "it has ceil_mode and counts its padding")
    settings = _windows(rank, kernel, stride, padding, 1, ceil_mode)
    return _batched(
        g, input, rank, lambda x: g.op("AveragePool", x, shape=None, count_include_pad=int(counts_padding), **settings)
    )


def _adaptive(kind: str, rank: int, g: Graph, input: Value, output_size: object, return_indices: bool = False) -> Value:
    expect(not return_indices, "it returns indices")
    wanted = listed([output_size])
    wanted = wanted * rank if len(wanted) == 1 else wanted
    if all(type(size) is int and size == 1 for size in wanted):
        return _batched(g, input, rank, lambda x: g.op(f"Global{kind}Pool", x))
    pairs = [(size, size if bins is None else bins) for size, bins in zip(g.sizes(input)[-rank:], wanted)]
    if all(type(size) is type(bins) is int and not size % bins for size, bins in pairs):  # type: ignore[operator]
        kernel = [int(size) // int(bins) for size, bins in pairs]
        return _batched(g, input, rank, lambda x: g.op(f"{kind}Pool", x, kernel_shape=kernel, strides=kernel))
    expect(kind == "Average", "its bins may be uneven")
    for dim, (size, bins) in enumerate(pairs, -rank):
        places, starts = g.unsqueeze(g.range(size), 1), g.range(bins) * size
        members = g.cast(~(places < starts / bins) & (places < (starts + size + bins - 1) / bins), input.dtype)
        input = g.swap(g.op("MatMul", g.swap(input, dim, -1), members / reduced("Sum", g, members, 0)), dim, -1)
    return input


for _rank in (1, 2, 3):
    TRANSLATIONS[f"F.max_pool{_rank}d"] = functools.partial(_max_pool, _rank)
    TRANSLATIONS[f"F.avg_pool{_rank}d"] = functools.partial(_average_pool, _rank)
    TRANSLATIONS[f"F.adaptive_avg_pool{_rank}d"] = functools.partial(_adaptive, "Average", _rank)
    TRANSLATIONS[f"F.adaptive_max_pool{_rank}d"] = functools.partial(_adaptive, "Max", _rank)


def _standardised(g: Graph, input: Value, dims: Sequence[int], eps: float) -> Value:
    centred = input - reduced("Mean", g, input, dims, True)
    return centred / g.op("Sqrt", reduced("Mean", g, centred * centred, dims, True) + eps)


def _affine(g: Graph, input: Value, weight: Value | None, bias: Value | None, trailing: int = 0) -> Value:
    axes = range(1, 1 + trailing)
    input = input if weight is None else input * g.unsqueeze(weight, *axes)
    return input if bias is None else input + g.unsqueeze(bias, *axes)


@translates("F.batch_norm")
def _batch_norm(
    g: Graph, input: Value, mean: Value | None, variance: Value | None, weight: Value | None, bias: Value | None,
    training: bool, momentum: object, eps: float,
) -> Value:  # fmt: skip
    if mean is None or variance is None:
        return _affine(g, _standardised(g, input, [0, *range(2, input.rank)], eps), weight, bias, input.rank - 2)
    expect(not training, "it updates its running statistics")
    ones = np.ones(int(mean.shape[0]), mean.dtype)
    weight, bias = (g.constant(ones * fill) if x is None else x for x, fill in ((weight, 1), (bias, 0)))
    return g.op("BatchNormalization", input, weight, bias, mean, variance, epsilon=float(eps))


@translates("F.instance_norm")
def _instance_norm(
    g: Graph, input: Value, mean: Value | None, variance: Value | None, weight: Value | None, bias: Value | None,
    use_input_stats: bool, momentum: object, eps: float,
) -> Value:  # fmt: skip
    if not use_input_stats:
        return _batch_norm(g, input, mean, variance, weight, bias, False, momentum, eps)
    return _affine(g, _standardised(g, input, range(2, input.rank), eps), weight, bias, input.rank - 2)


@translates("F.group_norm")
def _group_norm(
    g: Graph, input: Value, groups: int, weight: Value | None, bias: Value | None, eps: float, _: bool
) -> Value:
    grouped = _standardised(g, unflatten(g, input, 1, [groups, -1]), range(2, input.rank + 1), eps)
    return _affine(g, g.reshape(grouped, g.sizes(input)), weight, bias, input.rank - 2)


@translates("F.layer_norm layer_norm")
def _layer_norm(
    g: Graph, input: Value, shape: Sequence[Index], weight: Value | None, bias: Value | None, eps: float, *_: bool
) -> Value:
    count = len(listed([shape]))
    if g.opset >= 17 and weight is not None and weight.dtype == input.dtype:
        return g.op("LayerNormalization", input, weight, bias, axis=-count, epsilon=float(eps))
    return _affine(g, _standardised(g, input, range(-count, 0), eps), weight, bias)


@translates("F.rms_norm")
def _rms_norm(g: Graph, input: Value, shape: Sequence[Index], weight: Value | None, eps: float | None) -> Value:
    input = g.cast(input, np.promote_types(input.dtype, FLOAT32))
    squares = reduced("Mean", g, input * input, range(-len(listed([shape])), 0), True)
    return _affine(
        g, input / g.op("Sqrt", squares + (float(np.finfo(input.dtype).eps) if eps is None else eps)), weight, None
    )


@translates("F.interpolate")
def _interpolate(
    g: Graph, input: Value, size: object, scale_factor: object, mode: str, align_corners: bool | None,
    recompute_scale_factor: bool | None = None, antialias: bool = False,
) -> Value:  # fmt: skip
    expect(not antialias, "it antialiases")
    rank, old = input.rank - 2, g.sizes(input)[2:]
    given = listed([scale_factor if size is None else size])
    given = given * rank if len(given) == 1 else given
    factors = [float(factor) for factor in given] if size is None else []
    new = given if size is not None else [
        math.floor(x * factor) if isinstance(x, int) else g.cast(g.cast(x, np.dtype(float)) * factor, INT64)
        for x, factor in zip(old, factors)
    ]  # fmt: skip
    keeps_factors = bool(factors) and not recompute_scale_factor and not align_corners
    if mode == "area":
        return _adaptive("Average", rank, g, input, new)
    if mode.startswith("nearest") and not (factors and all(factor in (1, 2, 4, 8) for factor in factors)):
        for dim, (before, after) in enumerate(zip(old, new)):  # Resize rounds its places in another way
            step = g.cast(1 / factors[dim], FLOAT32) if keeps_factors else g.cast(before, FLOAT32) / after
            places = g.cast((g.cast(g.range(after), FLOAT32) + 0.5 * (mode != "nearest")) * step, INT64)
            input = g.op("Gather", input, extreme("Min", g, places, before - 1, like=INT64), axis=dim + 2)
        return input
    settings: dict[str, object] = dict(
        mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    if not mode.startswith("nearest"):
        corners = "align_corners" if align_corners else "half_pixel"
        settings = dict(mode="cubic" if mode == "bicubic" else "linear", coordinate_transformation_mode=corners)
    unused = g.constant([], FLOAT32) if g.opset < 13 else None
    target = (
        [g.constant([1, 1, *factors], FLOAT32)] if keeps_factors else [unused, g.vector([*g.sizes(input)[:2], *new])]
    )
    return g.op("Resize", input, unused, *target, shape=[*input.shape[:2], *g.known(new)], **settings)


@translates("F.grid_sample")
def _grid_sample(
    g: Graph, input: Value, grid: Value, mode: str, padding_mode: str, align_corners: bool | None
) -> Value:
    mode = mode.removeprefix("bi") if g.opset >= 20 else mode
    return g.op("GridSample", input, grid, mode=mode, padding_mode=padding_mode, align_corners=int(bool(align_corners)))


@translates("F.glu")
def _glu(g: Graph, input: Value, dim: int) -> Value:
    values, gates = chunk(g, input, 2, dim)
    return values * g.op("Sigmoid", gates)


@translates("F.scaled_dot_product_attention")
def _attention(
    g: Graph, query: Value, key: Value, value: Value, mask: Value | None, dropout_p: float, is_causal: bool,
    scale: float | None, enable_gqa: bool,
) -> Value:  # fmt: skip
    expect(not dropout_p, "it draws random numbers")
    if enable_gqa:
        key, value = (repeat_interleave(g, x, int(g.size(query, -3)) // int(g.size(x, -3)), -3) for x in (key, value))
    factor = 1 / g.op("Sqrt", g.cast(g.size(query, -1), query.dtype)) if scale is None else scale
    scores = g.op("MatMul", query * factor, g.swap(key, -1, -2))
    if is_causal:
        scores = g.where(triangle(g, g.size(query, -2), g.size(key, -2), 0, False), scores, -math.inf, scores.dtype)
    if mask is not None:
        scores = g.where(mask, scores, -math.inf, scores.dtype) if mask.dtype == BOOL else scores + mask
    weights = softmax("Softmax", g, scores, -1, like=scores.dtype)
    if mask is not None:  # a query that may see nothing gives zeros
        weights = g.where(is_nan(g, weights), 0, weights, weights.dtype)
    return g.op("MatMul", weights, value)


_GATE_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}


@translates("padded_layer")
def _recurrent(g: Graph, mode: str, input: Value, state: Sequence[Value], weights: Weights, reverse: bool) -> object:
    *matrices, projection = weights
    expect(projection is None, "it has a proj_size")
    order = _GATE_ORDERS.get(mode, (0,))

    def in_onnx_order(tensor: Value) -> Value:
        gates = chunk(g, tensor, len(order), 0)
        return g.unsqueeze(cat(g, [gates[i] for i in order], 0, like=tensor.dtype), 0)

    by_input, by_state, *biases = (in_onnx_order(tensor) for tensor in matrices if isinstance(tensor, Value))
    settings: dict[str, object] = dict(direction="reverse" if reverse else "forward", hidden_size=by_state.shape[-1])
    settings |= {"GRU": {"linear_before_reset": 1}, "RNN_RELU": {"activations": ["Relu"]}}.get(mode, {})  # type: ignore[call-overload]
    bias = cat(g, biases, 1, like=input.dtype) if biases else None
    starts = [g.unsqueeze(each, 0) for each in state]
    output, *last = g.many(
        mode.partition("_")[0], 1 + len(state), input, by_input, by_state, bias, None, *starts, shape=None, **settings
    )
    return g.squeeze(output, 1), [g.squeeze(each, 0) for each in last]
