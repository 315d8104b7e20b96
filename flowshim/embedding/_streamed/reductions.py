"""Ops along dimensions. Across the rows they work chunk by chunk. Along them, the chunks' results are combined."""

import math
from collections.abc import Callable
from typing import cast

import numpy as np

import flowshim as fs
from flowshim._core.arguments import axis as checked_axis
from flowshim._core.arguments import integers, reduced_axes, reduced_shape
from flowshim._core.declare import F
from flowshim._core.errors import require
from flowshim._core.primitives import unchanged, with_gradient
from flowshim._core.tensor import Tensor
from flowshim._kinds.calls import Call
from flowshim.embedding._streamed.passes import folded
from flowshim.embedding._streamed.results import (
    LARGE,
    broadcast_axes,
    by_chunks,
    largest,
    on_tensors,
    operands,
    pointwise,
)
from flowshim.embedding._streamed.tensor import Streamed

Arguments = dict[str, object]
Combine = Callable[[Call, Streamed, list[int], Arguments], object]
_ALONG_ROWS: dict[str, Combine] = {}
_ONLY_ACROSS = """cumsum cumprod logcumsumexp cummax cummin sort argsort kthvalue median nanmedian mode nanmean
F.cosine_similarity linalg.vecdot F.glu"""
_LOSSES = "F.mse_loss F.l1_loss F.smooth_l1_loss F.huber_loss F.binary_cross_entropy F.binary_cross_entropy_with_logits"


def _along_rows(names: str) -> Callable[[Combine], Combine]:
    def register(combine: Combine) -> Combine:
        _ALONG_ROWS.update(dict.fromkeys(names.split(), combine))
        LARGE.generic(names)(_with_dims)
        return combine

    return register


def _across_rows(call: Call, leader: Streamed) -> Tensor:
    tensors = call.tensors
    return by_chunks(on_tensors(call), list(zip(tensors, broadcast_axes(tensors, leader, leader._window.axis))))


@LARGE.generic(_ONLY_ACROSS)
def _with_dims(call: Call) -> object:
    given, leader = call.bound(with_defaults=True).arguments, largest(call.tensors)
    if isinstance(given["dim"], Tensor) or isinstance(given.get("other"), Tensor):
        return pointwise(call)  # max(a, b)
    if isinstance(given["dim"], bool) or any(x.dim() > leader.dim() for x in call.tensors):
        return NotImplemented
    if given["dim"] is None and "softm" in call.name:
        return NotImplemented
    dims = reduced_axes(given["dim"], leader.dim())
    if leader._window.axis not in dims:
        return _across_rows(call, leader)
    return combine(call, leader, dims, given) if (combine := _ALONG_ROWS.get(call.name)) else NotImplemented


def _partials(tensor: Streamed, partial: Callable[[Tensor], Tensor]) -> Tensor:
    axis = tensor._window.axis
    return folded(lambda _, chunk: [partial(chunk)], operands([(tensor, axis)]), axis)[0]


def _wide(tensor: Tensor, given: Arguments) -> Tensor:
    """Partial results are not rounded to half precision."""
    tensor = tensor.to(given["dtype"]) if given.get("dtype") else tensor
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def _narrow(result: Tensor, tensor: Tensor, given: Arguments) -> Tensor:
    is_float = result.is_floating_point() or given.get("dtype")
    return result.to(given.get("dtype") or tensor.dtype) if is_float else result


def _settings(given: Arguments) -> Arguments:
    return {name: value for name, value in given.items() if not isinstance(value, Tensor)}


@_along_rows("amax amin")
def _extreme(call: Call, tensor: Streamed, dims: list[int], given: Arguments) -> Tensor:
    """Elements that tie share the gradient evenly, in whichever chunks they are."""
    name = call.name
    with fs.no_grad():
        value = getattr(_partials(tensor, lambda chunk: getattr(chunk, name)(dims, True)), name)(dims, True)
    if tensor.requires_grad and fs.is_grad_enabled():
        ties = tensor == value
        value = with_gradient(name, value, [tensor.where(ties, 0).sum(dims, True) / ties.sum(dims, True)], unchanged)
    return value.reshape(reduced_shape(tensor.shape, dims, bool(given["keepdim"])))


@_along_rows("sum nansum mean prod any all logsumexp count_nonzero")
def _associative(call: Call, tensor: Streamed, dims: list[int], given: Arguments) -> Tensor:
    name, given = {"mean": "sum", "count_nonzero": "sum"}.get(call.name, call.name), _settings(given)
    counts = call.name == "count_nonzero"
    require(call.name != "mean" or given["dtype"] or tensor.is_floating_point(), "mean(): the dtype must be a float")

    def reduced(values: Tensor, name: str) -> Tensor:
        for dim in dims if name == "prod" else [dims]:
            values = getattr(values, name)(dim, True)
        return values

    partials = _partials(tensor, lambda chunk: reduced(chunk != 0 if counts else _wide(chunk, given), name))
    result = reduced(partials, "sum" if name == "nansum" else name)
    result = result / (tensor.numel() // result.numel()) if call.name == "mean" else result
    shape = reduced_shape(tensor.shape, dims, bool(given.get("keepdim")))
    return _narrow(result.reshape(shape), tensor if tensor.is_floating_point() else result, given)


@_along_rows("norm linalg.norm linalg.vector_norm")
def _norm(call: Call, tensor: Streamed, dims: list[int], given: Arguments) -> Tensor:
    order, given = given.get("p", given.get("ord")), _settings(given)
    is_of_a_matrix = call.name == "linalg.norm" and len(dims) != 1
    if order == "nuc" or (is_of_a_matrix and order not in (None, "fro")):
        return NotImplemented
    order, keepdim = 2 if order in (None, "fro") else order, bool(given["keepdim"])
    if order in (math.inf, -math.inf):
        return _narrow(getattr(tensor.abs(), "amax" if order == math.inf else "amin")(dims, keepdim), tensor, given)
    partials = _partials(tensor, lambda chunk: fs.linalg.vector_norm(_wide(chunk, given), order, dims, True))
    result = fs.linalg.vector_norm(partials, order, dims, keepdim) if order else partials.sum(dims, keepdim)
    return _narrow(result, tensor, given)


@_along_rows("var std var_mean std_mean")
def _spread(call: Call, tensor: Streamed, dims: list[int], given: Arguments) -> object:
    correction = given["correction"] if given["correction"] is not None else given["unbiased"] is not False
    mean = _wide(tensor, {}).mean(dims, True)
    squares = (_wide(tensor, {}) - mean).square().sum(dims, True)
    variance = squares / max(0, tensor.numel() // mean.numel() - cast(float, correction))
    shape = reduced_shape(tensor.shape, dims, bool(given["keepdim"]))
    results = [x.reshape(shape).to(tensor.dtype) for x in (variance.sqrt() if "std" in call.name else variance, mean)]
    return tuple(results) if call.name.endswith("_mean") else results[0]


@_along_rows("max min argmax argmin topk")
def _best(call: Call, tensor: Streamed, dims: list[int], given: Arguments) -> object:
    name, axis = call.name.removeprefix("arg"), tensor._window.axis
    if given["dim"] is None and name == call.name:
        return getattr(tensor, f"a{name}")(dims)
    if given["dim"] is None:
        flat = tensor.reshape(-1)
        return getattr(flat, call.name)(0).reshape([1] * tensor.dim() * bool(given["keepdim"]))
    count, is_largest = cast(int, given.get("k")), bool(given.get("largest"))
    require(name != "topk" or 0 <= count <= tensor.shape[axis], "selected index k out of range")

    def best(values: Tensor) -> tuple[Tensor, Tensor]:
        if name == "topk":
            return cast(tuple[Tensor, Tensor], values.topk(min(count, values.shape[axis]), axis, is_largest))
        return cast(tuple[Tensor, Tensor], getattr(values, name)(axis, True))

    def partial(ids: np.ndarray, chunk: Tensor) -> list[Tensor]:
        values, places = best(chunk)
        return [values, places + int(ids[0])]

    candidates, ids = folded(partial, operands([(tensor, axis)]), axis)
    result = best(candidates)
    both = [result[0], ids.gather(axis, result[1])]
    both = both if name == "topk" or given["keepdim"] else [x.squeeze(axis) for x in both]
    return both[1] if name != call.name else getattr(fs.return_types, name)(*both)


@_along_rows("aminmax")
def _both_ends(call: Call, tensor: Streamed, dims: list[int], given: Arguments) -> object:
    return fs.return_types.aminmax(tensor.amin(dims, given["keepdim"]), tensor.amax(dims, given["keepdim"]))


@_along_rows("softmax log_softmax F.softmax F.log_softmax")
def _softmax(call: Call, tensor: Streamed, dims: list[int], given: Arguments) -> Tensor:
    scores = _wide(tensor, given)
    scores = scores - scores.detach().amax(dims, True)
    logs = scores - scores.logsumexp(dims, True)
    return _narrow(logs if "log" in call.name else logs.exp(), tensor, given)


@_along_rows("F.normalize")
def _normalize(call: Call, tensor: Streamed, dims: list[int], given: Arguments) -> Tensor:
    return cast(Tensor, tensor / tensor.norm(given["p"], dims, True).clamp_min(given["eps"]))


@LARGE.generic("renorm renorm_")
def _renorm(call: Call) -> object:
    tensor = largest(call.tensors)
    if call.name == "renorm_":
        return tensor.copy_(tensor.renorm(*call.args[1:], **call.kwargs))
    is_by_row = checked_axis(call.bound().arguments["dim"], tensor.dim()) == tensor._window.axis
    return _across_rows(call, tensor) if is_by_row else NotImplemented


@LARGE.generic("F.layer_norm layer_norm F.rms_norm F.pairwise_distance")
def _of_last_dims(call: Call) -> object:
    leader, shape = largest(call.tensors), call.bound().arguments.get("normalized_shape", 1)
    return _across_rows(call, leader) if leader._window.axis < leader.dim() - len(integers(shape)) else NotImplemented


@LARGE.of("dist")
def _dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return fs.linalg.vector_norm(input - other, p)


def _reduced(losses: Tensor, reduction: object) -> Tensor:
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


@LARGE.generic(_LOSSES)
def _pointwise_loss(call: Call) -> object:
    bound = call.bound(with_defaults=True)
    given, reduction = bound.arguments, bound.arguments["reduction"]
    is_weighted = given.get("weight") is not None and "cross_entropy" not in call.name
    if is_weighted or given.get("size_average") is not None or given.get("reduce") is not None:
        return NotImplemented
    given["reduction"] = "none"
    losses = pointwise(Call.of(call.function, bound.args, bound.kwargs, None))
    return losses if losses is NotImplemented else _reduced(losses, reduction)


@LARGE.generic("F.cross_entropy F.nll_loss")
def _labelled_loss(call: Call) -> object:
    """With the table's rows as the classes."""
    given = call.bound(with_defaults=True).arguments
    scores, target, smoothing = given["input"], given["target"], given.get("label_smoothing", 0.0)
    is_plain = all(given[name] is None for name in ("weight", "size_average", "reduce"))
    if not is_plain or scores.dim() != 2 or target.is_floating_point() or target.shape != scores.shape[:1]:
        return NotImplemented
    logs, counts = F.log_softmax(scores, 1) if "cross" in call.name else scores, target != given["ignore_index"]
    losses = -logs.gather(1, (target * counts).unsqueeze(1)).squeeze(1)
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * logs.mean(1)
    losses = losses.masked_fill(~counts, 0)
    return losses.sum() / counts.sum() if given["reduction"] == "mean" else _reduced(losses, given["reduction"])
