"""Helpers that the distributions share."""

import functools
import math
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor

Shape = Sequence[int]
Value = Tensor | float
euler_constant = 0.57721566490153286060


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    if not all(isinstance(value, (Tensor, Number)) for value in values):
        raise ValueError("Input arguments must all be instances of Number or Tensor.")
    like = next((value for value in values if isinstance(value, Tensor)), None)
    options = {"dtype": fs.get_default_dtype()} if like is None else {"dtype": like.dtype, "device": like.device}
    tensors = [value if isinstance(value, Tensor) else fs.tensor(value, **options) for value in values]
    return tuple(tensors if len({tuple(tensor.shape) for tensor in tensors}) == 1 else fs.broadcast_tensors(*tensors))


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    return fs.empty(shape, dtype=dtype, device=device).normal_()


def _sum_rightmost(value: Any, dim: int) -> Any:
    return value.flatten(-dim).sum(-1) if dim else value


def clamp_probs(probs: Tensor) -> Tensor:
    eps = fs.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


class lazy_property:
    """Computed on first use, with gradients even under no_grad, and then kept."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped = wrapped
        functools.update_wrapper(self, wrapped)  # type: ignore[arg-type]

    def __get__(self, instance: Any, obj_type: Any = None) -> Any:
        if instance is None:
            return self
        with fs.enable_grad():
            return vars(instance).setdefault(self.wrapped.__name__, self.wrapped(instance))


def _triangle(side: int, diag: int, like: Tensor) -> Tensor:
    """The flat positions in a square matrix."""
    rows, columns = fs.tril_indices(side, side, diag, device=like.device)
    return rows * side + columns


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    side = mat.shape[-1]
    if not -side <= diag < side:
        raise ValueError(f"diag ({diag}) provided is outside [{-side}, {side - 1}].")
    return mat.flatten(-2).index_select(-1, _triangle(side, diag, mat))


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    count = vec.shape[-1]
    # Diagonals above the main one lack a corner of the larger triangle.
    longest = (math.isqrt(1 + 8 * count + 8 * max(diag, 0) * (diag + 1)) - 1) // 2
    side = longest - diag
    positions = _triangle(max(side, 0), diag, vec)
    if len(positions) != count:
        raise ValueError(f"The last dimension, of size {count}, is not the lower triangle of a square matrix.")
    return vec.new_zeros(*vec.shape[:-1], side * side).index_copy(-1, positions, vec).unflatten(-1, (side, side))
