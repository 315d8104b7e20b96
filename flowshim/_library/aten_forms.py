"""The aten ops whose arguments are not those of a public function. Each form is given all of its schema's arguments."""

import functools
from collections.abc import Sequence

from .._core import dtypes
from .._core.declare import F, ops
from .._core.errors import refuse, require
from .._core.grad_mode import is_grad_enabled
from .._core.tensor import Tensor
from .._core.transforms import Function
from . import aten_recurrent

_REDUCTIONS = ("none", "mean", "sum")
Sizes = Sequence[int]


def _index(indices: Sequence[Tensor | None]) -> tuple[object, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _slice(input: Tensor, dim: int, start: int | None, end: int | None, step: int) -> object:
    return input[(slice(None),) * range(input.dim())[dim] + (slice(start, end, step),)]


def _put(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> object:
    if all(index is not None for index in indices):
        return input.index_put_(tuple(indices), values, accumulate)
    if accumulate:
        refuse("torch.ops.aten.index_put that accumulates with None among its indices", "give every index")
    input[_index(indices)] = values
    return input


def _to_copy(input: Tensor, *, layout: object, pin_memory: object, **options: object) -> object:
    if layout not in (None, input.layout):
        refuse("torch.ops.aten._to_copy to another layout", "use to_sparse() or to_dense()")
    return input.to(copy=True, **{name: value for name, value in options.items() if value is not None})


def _convolution(
    input: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes, dilation: Sizes,
    transposed: bool, output_padding: Sizes, groups: int,
) -> object:  # fmt: skip
    rank = weight.dim() - 2
    if transposed:
        transpose = getattr(ops, f"conv_transpose{rank}d")
        return transpose(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return getattr(ops, f"conv{rank}d")(input, weight, bias, stride, padding, dilation, groups)


def _elu(input: Tensor, alpha: float, scale: float, input_scale: float) -> object:
    if (scale, input_scale) == (1, 1):
        return F.elu(input, alpha)
    return ops.where(input > 0, input, F.elu(input * input_scale, alpha)) * scale


def _norm(input: Tensor, p: float | None, dim: Sizes = (), keepdim: bool = False, *, dtype: object = None) -> object:
    return ops.norm(input, 2 if p is None else p, dim or None, keepdim, dtype=dtype)


def _class_loss(
    loss: Function, input: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, *more: float
) -> object:
    return loss(input, target, weight, None, ignored, None, _REDUCTIONS[reduction], *more)


def _resized(
    mode: str, antialias: bool, input: Tensor, size: Sizes | None, *settings: bool | float | Sequence[float] | None
) -> object:
    corners, *scales = (None, *settings) if mode.startswith("nearest") else settings
    if size is not None and any(scale is not None for scale in scales):
        refuse("torch.ops.aten.upsample with both a size and scales", "give one of them")
    return F.interpolate(input, size, scales[0], mode, corners, antialias=antialias)


def _by_reduction(loss: Function, *names: str) -> Function:
    def form(input: Tensor, target: Tensor, *rest: int) -> object:
        given = dict(zip(names, rest))
        return loss(input, target, **{**given, "reduction": _REDUCTIONS[given["reduction"]]})

    return form


def _with_reduction_last(loss: Function, *names: str) -> Function:
    def form(*args: object, **options: object) -> object:
        *given, reduction = args
        return loss(**dict(zip(names, given, strict=True)), reduction=_REDUCTIONS[reduction], **options)  # type: ignore[call-overload]

    return form


def _fake_quantized(input: Tensor, scale: Tensor, zero_point: Tensor, least: int, most: int) -> object:
    """Rounded to the grid. The gradient passes unchanged where the grid's range holds the value."""
    require(least <= most, "`quant_min` should be less than or equal to `quant_max`.")
    require(((least <= zero_point) & (zero_point <= most)).all(), "`zero_point` must be within the quantized range.")
    require(
        not (scale.requires_grad and is_grad_enabled()),
        "fake_quantize is not differentiable with respect to argument 'scale'",
    )
    scale, plain = scale.float(), input.detach()
    levels = (plain.to(dtypes.promote_types(plain.dtype, scale.dtype)) * scale.reciprocal()).round() + zero_point
    rounded = ((levels.nan_to_num(least).clamp(least, most) - zero_point) * scale).to(input.dtype)
    return rounded + ops.where((least <= levels) & (levels <= most), input - plain, 0)


def _per_tensor(input: Tensor, scale: Tensor | float, zero_point: Tensor | int, least: int, most: int) -> object:
    step, zero = (ops.as_tensor(x, device=input.device).reshape(()) for x in (scale, zero_point))
    return _fake_quantized(input, step, zero, least, most)


def _per_channel(input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, least: int, most: int) -> object:
    if zero_point.is_floating_point():
        refuse("fake_quantize_per_channel_affine with a zero point that is a float", "give it as int32")
    shape = [input.shape[axis], *[1] * (input.dim() - 1 - range(input.dim())[axis])]
    return _fake_quantized(input, scale.reshape(shape), zero_point.reshape(shape), least, most)


def _pooled(pool: Function) -> Function:
    return lambda input, kernel, stride, *rest: pool(input, kernel, stride or None, *rest)


FORMS: dict[str, Function] = {
    "alias": lambda x: x.view_as(x),
    "lift_fresh": lambda x: x,
    "lift_fresh_copy": ops.clone,
    "_unsafe_view": ops.reshape,
    "_to_copy": _to_copy,
    "_local_scalar_dense": Tensor.item,
    "copy_": Tensor.copy_,
    "copy": lambda x, source, _: x.clone().copy_(source),
    "zero": ops.zeros_like,
    "slice": _slice,
    "split": ops.split,
    "index": lambda x, indices: x[_index(indices)],
    "index_put_": _put,
    "index_put": lambda x, *rest: _put(x.clone(), *rest),
    "sym_size": lambda x, dim=None: x.shape if dim is None else x.shape[dim],
    "size": lambda x, dim=None: x.shape if dim is None else x.shape[dim],
    "sym_stride": Tensor.stride,
    "stride": Tensor.stride,
    "sym_numel": ops.numel,
    "numel": ops.numel,
    "dim": Tensor.dim,
    "mT": lambda x: x.mT,
    "mH": lambda x: x.mH,
    "einsum": lambda equation, tensors, path: ops.einsum(equation, *tensors),
    "tensordot": lambda a, b, first, second: ops.tensordot(a, b, (first, second)),
    "meshgrid": lambda tensors, indexing="ij": ops.meshgrid(*tensors, indexing=indexing),
    "broadcast_tensors": lambda tensors: ops.broadcast_tensors(*tensors),
    "block_diag": lambda tensors: ops.block_diag(*tensors),
    "cartesian_prod": lambda tensors: ops.cartesian_prod(*tensors),
    "cdist": lambda a, b, p, _: ops.cdist(a, b, p),
    "norm": _norm,
    "convolution": _convolution,
    "elu": _elu,
    "log_sigmoid": F.logsigmoid,
    "_softmax": lambda x, dim, widens: ops.softmax(x.float() if widens else x, dim),
    "_log_softmax": lambda x, dim, widens: ops.log_softmax(x.float() if widens else x, dim),
    "im2col": F.unfold,
    "col2im": F.fold,
    "mse_loss": _by_reduction(F.mse_loss, "reduction"),
    "l1_loss": _by_reduction(F.l1_loss, "reduction"),
    "soft_margin_loss": _by_reduction(F.soft_margin_loss, "reduction"),
    "smooth_l1_loss": _by_reduction(F.smooth_l1_loss, "reduction", "beta"),
    "huber_loss": _by_reduction(F.huber_loss, "reduction", "delta"),
    "binary_cross_entropy": _by_reduction(F.binary_cross_entropy, "weight", "reduction"),
    "binary_cross_entropy_with_logits": _by_reduction(
        F.binary_cross_entropy_with_logits, "weight", "pos_weight", "reduction"
    ),
    "kl_div": _with_reduction_last(F.kl_div, "input", "target"),
    "cosine_embedding_loss": _with_reduction_last(F.cosine_embedding_loss, "input1", "input2", "target", "margin"),
    "margin_ranking_loss": _with_reduction_last(F.margin_ranking_loss, "input1", "input2", "target", "margin"),
    "hinge_embedding_loss": _with_reduction_last(F.hinge_embedding_loss, "input", "target", "margin"),
    "poisson_nll_loss": _with_reduction_last(F.poisson_nll_loss, "input", "target", "log_input", "full", "eps"),
    "triplet_margin_loss": _with_reduction_last(
        F.triplet_margin_loss, "anchor", "positive", "negative", "margin", "p", "eps", "swap"
    ),
    "ctc_loss": lambda *args: F.ctc_loss(*args[:5], _REDUCTIONS[args[5]], args[6]),
    "instance_norm": lambda x, weight, bias, mean, var, *rest: F.instance_norm(x, mean, var, weight, bias, *rest[:3]),
    "affine_grid_generator": F.affine_grid,
    "frobenius_norm": lambda x, dim, keepdim: ops.norm(x, 2, dim, keepdim),
    "dropout_": lambda x, p, train: F.dropout(x, p, train, inplace=True),
    "fake_quantize_per_tensor_affine": _per_tensor,
    "fake_quantize_per_channel_affine": _per_channel,
    **aten_recurrent.FORMS,
    "cross_entropy_loss": functools.partial(_class_loss, F.cross_entropy),
    **dict.fromkeys(("nll_loss", "nll_loss_nd", "nll_loss2d"), functools.partial(_class_loss, F.nll_loss)),
}
for _name in (
    "silu mish relu6 hardsigmoid hardswish hardtanh leaky_relu glu pad adaptive_avg_pool2d adaptive_avg_pool3d".split()
):
    FORMS[_name] = getattr(F, _name)
for _name in "silu mish relu6 hardsigmoid hardswish".split():
    FORMS[f"{_name}_"] = functools.partial(getattr(F, _name), inplace=True)
for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    for _name in (f"max_pool{_rank}d", f"max_pool{_rank}d_with_indices", f"avg_pool{_rank}d"):
        FORMS[_name] = _pooled(getattr(F, _name))
    FORMS[f"_adaptive_avg_pool{_rank}d"] = getattr(F, f"adaptive_avg_pool{_rank}d")
    FORMS[f"adaptive_max_pool{_rank}d"] = getattr(F, f"adaptive_max_pool{_rank}d_with_indices")
    FORMS[f"reflection_pad{_rank}d"] = functools.partial(F.pad, mode="reflect")
    FORMS[f"replication_pad{_rank}d"] = functools.partial(F.pad, mode="replicate")
    FORMS[f"upsample_nearest{_rank}d"] = functools.partial(_resized, "nearest", False)
    FORMS[f"_upsample_nearest_exact{_rank}d"] = functools.partial(_resized, "nearest-exact", False)
    FORMS[f"upsample_{_linear}{_rank}d"] = functools.partial(_resized, _linear, False)
FORMS["upsample_bicubic2d"] = functools.partial(_resized, "bicubic", False)
for _name in ("bilinear", "bicubic"):
    FORMS[f"_upsample_{_name}2d_aa"] = functools.partial(_resized, _name, True)
