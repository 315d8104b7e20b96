"""Loss functions."""

import math
import warnings
from functools import partial
from typing import Any

from .._core import dtypes, layouts
from .._core.arguments import tensor_argument
from .._core.declare import FUNCTIONAL, F, op, ops
from .._core.errors import require
from .._core.pending import Rule
from .._core.primitives import bare, counting
from .._core.promotion import widen_halves
from .._core.tensor import Tensor
from .checks import inside, require_chances
from .common import along, holds_anywhere, reduce_loss, reduction_name, with_slopes

loss = partial(op, module=FUNCTIONAL, cast=widen_halves, autocast="float32")
composite_loss = partial(loss, cast=None)  # rounds at each step in half precision, as PyTorch does
_TARGET_FIRST = layouts.pointwise_in(1, 0)
_THIRD_FIRST = layouts.pointwise_in(2, 0, 1)


def _difference(input: Tensor, target: Tensor, name: str) -> Tensor:
    if tensor_argument(target, name).shape != input.shape:
        warnings.warn(
            f"Using a target size ({target.shape}) that is different to the input size ({input.shape}). "
            "This will likely lead to incorrect results due to broadcasting.",
            stacklevel=2,
        )
    return input - target


def _weighted(errors: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduce_loss(errors, reduction)
    require(weight.shape == errors.shape, "Weights and input must have the same size.", ValueError)
    return (errors * weight).sum() / weight.sum() if reduction == "mean" else reduce_loss(errors * weight, reduction)


@loss(saves=("input", "target"), layout=layouts.pointwise)
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    weight: Any = None,
) -> Tensor:
    return _weighted(
        _difference(input, target, "mse_loss").square(), weight, reduction_name(reduction, size_average, reduce)
    )


@loss(saves=(), layout=layouts.pointwise)
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    weight: Any = None,
) -> Tensor:
    return _weighted(
        _difference(input, target, "l1_loss").abs(), weight, reduction_name(reduction, size_average, reduce)
    )


@loss(saves=("input", "target"), layout=layouts.pointwise)
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    require(beta >= 0, "smooth_l1_loss does not support negative values for beta.")
    size = _difference(input, target, "smooth_l1_loss").abs()
    errors = ops.where(size < beta, 0.5 * size.square() / beta, size - 0.5 * beta) if beta else size
    return reduce_loss(errors, reduction, size_average, reduce)


@loss(saves=("input", "target"), layout=layouts.pointwise)
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Any = None
) -> Tensor:
    require(delta > 0, "huber_loss does not support non-positive values for delta.")
    size = _difference(input, target, "huber_loss").abs()
    errors = ops.where(size < delta, 0.5 * size.square(), delta * (size - 0.5 * delta))
    return reduce_loss(errors if weight is None else errors * weight, reduction)


def _class_dim(input: Tensor) -> int:
    require(input.shape, "Expected 1 or more dimensions (got 0)", ValueError)
    return int(len(input.shape) > 1)


def _labels_for(log_probs: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
    """In int64, one for each sample."""
    dim = _class_dim(log_probs)
    classes, shape = log_probs.shape[dim], [*log_probs.shape[:dim], *log_probs.shape[dim + 1 :]]
    if tensor_argument(target, "nll_loss").dtype not in (dtypes.int64, dtypes.uint8):
        raise RuntimeError(f"expected target dtype to be Long or Byte, but got {target.dtype}")
    if dim and target.shape and target.shape[0] != shape[0]:
        raise ValueError(f"Expected input batch_size ({shape[0]}) to match target batch_size ({target.shape[0]}).")
    require(
        list(target.shape) == shape or (not dim and target.numel() == 1),
        f"Expected target size {shape}, got {list(target.shape)}",
    )
    require(
        weight is None or weight.numel() == classes,
        f"weight tensor should be defined either for all {classes} classes or no classes",
    )
    if weight is not None and weight.dtype is not log_probs.dtype:
        raise RuntimeError(f"expected scalar type {log_probs.dtype} but found {weight.dtype}")
    return target.long().reshape(shape)


def rule_for_labels(classes: int) -> Rule:
    return Rule(0, classes - 1, "Target {} is out of bounds.")


@op(hidden=True, view=True)
def labelled_losses(
    log_probs: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """The weighted loss of each sample, and its weight."""
    dim, ignored = _class_dim(log_probs), target == ignore_index
    labels, _ = inside(target.masked_fill(ignored, 0), rule_for_labels(log_probs.shape[dim]), IndexError)
    losses = -log_probs.gather(dim, labels.unsqueeze(dim)).reshape(target.shape).masked_fill(ignored, 0)
    if weight is None:
        return losses, (~ignored).to(losses.dtype)
    weights = weight.detach().take(labels).masked_fill(ignored, 0)
    return losses * weights, weights


def _averaged(losses: Tensor, weights: Tensor, reduction: str) -> Tensor:
    return losses.sum() / weights.sum() if reduction == "mean" else reduce_loss(losses, reduction)


@op(
    module=FUNCTIONAL,
    cast=widen_halves,
    autocast="float32",
    saves=("input", "target", "weight"),
    rereads=("input",),
    flat_in=("input",),
)
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Any = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    losses, weights = labelled_losses(input, _labels_for(input, target, weight), weight, ignore_index)
    return _averaged(losses, weights, reduction_name(reduction, size_average, reduce))


@op(module=FUNCTIONAL, cast=widen_halves, autocast="float32", saves=("target", "weight"))
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Any = None,
    size_average: Any = None,
    ignore_index: int = -100,
    reduce: Any = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    require(0 <= label_smoothing <= 1, f"label_smoothing must be between 0.0 and 1.0. Got: {label_smoothing}")
    dim, reduction = _class_dim(input), reduction_name(reduction, size_average, reduce)
    log_probs = input.log_softmax(dim)

    def weighted() -> Tensor:
        return log_probs if weight is None else log_probs * along(weight, dim, len(input.shape))

    if tensor_argument(target, "cross_entropy").shape == input.shape:
        require(
            dtypes.is_float(target.dtype),
            f"Expected floating point type for target with class probabilities, got {target.dtype}",
        )
        if label_smoothing:
            target = target * (1 - label_smoothing) + label_smoothing / input.shape[dim]
        return reduce_loss(-(weighted() * target).sum(dim), reduction)
    labels = _labels_for(log_probs, target, weight)
    losses, weights = labelled_losses(log_probs, labels, weight, ignore_index)
    if label_smoothing:
        spread = -weighted().sum(dim).masked_fill(labels == ignore_index, 0)
        losses = losses * (1 - label_smoothing) + spread * (label_smoothing / input.shape[dim])
    return _averaged(losses, weights, reduction)


@loss(rereads=(), ends_in_view=True)
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Any = None,
    weight: Any = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    logits = ops.tensordot(input, linear_weight, ([-1], [-1]))
    logits = logits if linear_bias is None else logits + linear_bias
    ignored = -100 if ignore_index is None else ignore_index
    return cross_entropy(
        logits, target, weight, ignore_index=ignored, reduction=reduction, label_smoothing=label_smoothing
    )


def _require_same_size(input: Tensor, target: Tensor) -> None:
    if tensor_argument(target, "binary_cross_entropy").shape != input.shape:
        raise ValueError(f"Target size ({target.shape}) must be the same as input size ({input.shape})")


@loss(saves=("input", "target", "weight"), through_views=("weight",), layout=layouts.like_input)
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Any = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    _require_same_size(input, target)
    require(target.dtype is input.dtype, f"Found dtype {target.dtype} but expected {input.dtype}")
    for name, values in (("input", input), ("target", target)):
        require_chances(values, f"all elements of {name} should be between 0 and 1")
    p, y = bare(input), bare(target)
    value = (y - 1) * (-p).log1p().clamp(min=-100) - y * p.log().clamp(min=-100)
    errors = with_slopes(
        "bce", value, [input, target], lambda p, y: (p - y) / (p * (1 - p)).clamp(min=1e-12), lambda p, y: -p.logit()
    )
    return reduce_loss(errors if weight is None else errors * weight, reduction, size_average, reduce)


@composite_loss(saves=("input", "target", "weight", "pos_weight"), layout=_TARGET_FIRST)
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Any = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    pos_weight: Any = None,
) -> Tensor:
    _require_same_size(input, target)
    log_chance = F.logsigmoid(input)
    errors = (1 - target) * input - (log_chance if pos_weight is None else log_chance * ((pos_weight - 1) * target + 1))
    return reduce_loss(errors if weight is None else errors * weight, reduction, size_average, reduce)


@composite_loss(saves=("input", "target"), layout=_TARGET_FIRST)
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    errors = target.exp() * (target - input) if log_target else ops.xlogy(target, target) - target * input
    if reduction == "batchmean" and size_average is None and reduce is None:
        return errors.sum() / (input.shape[0] if input.shape else 1)
    return reduce_loss(errors, reduction, size_average, reduce)


@composite_loss(saves=("input", "target"), layout=layouts.pointwise)
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: Any = None,
    eps: float = 1e-8,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    errors = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + 0.5 * (target * 2 * math.pi).log()
        errors = errors + stirling.masked_fill(target <= 1, 0)
    return reduce_loss(errors, reduction, size_average, reduce)


@composite_loss(saves=(), layout=_THIRD_FIRST)
def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    var = var if isinstance(var, Tensor) else ops.full_like(input, var)
    require(not holds_anywhere(var < 0), "var has negative entry/entries", ValueError)
    var = var.unsqueeze(-1) if var.shape != input.shape and var.shape == input.shape[:-1] else var
    require(len(var.shape) == len(input.shape), "var is of incorrect size", ValueError)
    var = var + (bare(var).clamp(min=eps) - bare(var))  # the gradient does not see the bound
    errors = 0.5 * (var.log() + (input - target).square() / var)
    return reduce_loss(errors + 0.5 * math.log(2 * math.pi) if full else errors, reduction)


@composite_loss(saves=(), layout=_THIRD_FIRST)
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    if not len(input1.shape) == len(input2.shape) == len(target.shape):
        raise RuntimeError(
            "margin_ranking_loss : All input tensors should have same dimension but got sizes: "
            f"input1: {input1.shape}, input2: {input2.shape}, target: {target.shape}"
        )
    return reduce_loss((float(margin) - target * (input1 - input2)).clamp_min(0), reduction, size_average, reduce)


@composite_loss(saves=(), layout=_TARGET_FIRST)
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    errors = ops.where(target != 1, ops.rsub(input, margin).clamp_min(0), 0) + ops.where(target != -1, input, 0)
    return reduce_loss(errors, reduction, size_average, reduce)


@composite_loss(saves=("input1", "input2"))
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    require(len(target.shape) <= 1, "0D or 1D target tensor expected, multi-target not supported")
    require(
        len(input1.shape) == len(input2.shape) == len(target.shape) + 1,
        "the inputs must have one dimension more than the target",
    )
    cosine = (input1 * input2).sum(-1) / ((input1.square().sum(-1) + 1e-12) * (input2.square().sum(-1) + 1e-12)).sqrt()
    errors = ops.where(target == 1, 1 - cosine, 0) + ops.where(target == -1, (cosine - margin).clamp_min(0), 0)
    return reduce_loss(errors, reduction, size_average, reduce)


@op(module=FUNCTIONAL, view=True)
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Any = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    require(margin > 0, f"margin must be greater than 0, got {margin}", ValueError)
    require(
        len(anchor.shape) == len(positive.shape) == len(negative.shape),
        "anchor, positive and negative must have the same number of dimensions",
    )
    distance = distance_function or F.pairwise_distance
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = ops.minimum(far, distance(positive, negative))
    return reduce_loss((margin + near - far).clamp_min(0), reduction)


@op(module=FUNCTIONAL, saves=(), autocast="float32")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: F.pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=reduction_name(reduction, size_average, reduce),
    )


@loss(saves=("input", "target"), layout=layouts.like_input)
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
) -> Tensor:
    return reduce_loss(-F.logsigmoid(input * target.detach()), reduction, size_average, reduce)


@composite_loss(saves=("input", "target", "weight"))
def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Any = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    errors = -(target * F.logsigmoid(input) + (1 - target) * F.logsigmoid(-input))
    return reduce_loss((errors if weight is None else errors * weight).mean(-1), reduction, size_average, reduce)


@loss(saves=("input", "target", "weight"))
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Any = None,
    size_average: Any = None,
    reduce: Any = None,
    reduction: str = "mean",
) -> Tensor:
    require(p in (1, 2), "only p == 1 and p == 2 supported", ValueError)
    scores = ops.atleast_2d(input)
    require(
        len(scores.shape) == 2 and target.numel() == scores.shape[0],
        f"inconsistent target size, expected {scores.shape[0]} but got {list(target.shape)}",
    )
    labels = target.reshape(scores.shape[0], 1)
    shortfall = (margin - scores.gather(1, labels) + scores).relu().masked_fill(
        counting(scores.shape[1], scores) == labels, 0
    ) ** p
    errors = (shortfall if weight is None else shortfall * weight.detach().take(labels)).mean(1)
    return reduce_loss(errors.reshape(target.shape), reduction, size_average, reduce)


@loss(saves=("input", "target"))
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: Any = None, reduce: Any = None, reduction: str = "mean"
) -> Tensor:
    scores, labels = ops.atleast_2d(input, target)
    require(
        len(scores.shape) == 2 and scores.shape == labels.shape,
        f"inconsistent target size: {list(target.shape)} for input of size: {list(input.shape)}",
    )
    listed = (labels < 0).cumsum(1) == 0  # the first -1 ends the list
    labels = labels.masked_fill(~listed, 0)
    chosen = scores.gather(1, labels)
    is_other = ops.zeros_like(labels).scatter_add(1, labels, listed.long()) == 0
    shortfall = (1 - chosen.unsqueeze(2) + scores.unsqueeze(1)).relu()
    errors = ops.where(listed.unsqueeze(2) & is_other.unsqueeze(1), shortfall, 0).sum((1, 2)) / scores.shape[1]
    return reduce_loss(errors.reshape(input.shape[:-1]), reduction, size_average, reduce)
