"""Reductions over a list of tensors, such as all the gradients of a model. It must not be empty."""

from collections.abc import Sequence

from .._core.declare import linalg, op, ops
from .._core.tensor import Tensor


def _stacked(values: Sequence[Tensor]) -> Tensor:
    return ops.stack([value.to(values[0].device) for value in values])


@op(hidden=True, view=True)
def norm_of_all(tensors: Sequence[Tensor], order: float) -> Tensor:
    return linalg.vector_norm(_stacked([linalg.vector_norm(tensor, order) for tensor in tensors]), order)


@op(hidden=True, view=True)
def are_all_finite(tensors: Sequence[Tensor]) -> Tensor:
    return _stacked([tensor.isfinite().all() for tensor in tensors]).all()
