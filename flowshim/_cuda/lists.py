"""Reductions over all the gradients of a model at once."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from .._core import dtypes, limits
from .._core.dtypes import DType
from .._core.layouts import has_no_gaps
from .._core.raw import is_dense, window
from .._core.tensor import Parameter, Tensor
from .._ops import lists
from .entry import WIDE, are_ordinary, cuda_kernel_of_lists, launch

Item = TypeVar("Item")
_MOST_AT_ONCE = 64  # tensors
# The sum of squares aborts if its buffer is too small for CUB's second pass, as it can be where the largest tensor has
# between these many elements.
_AWKWARD_SIZES = range(2**20, 2**22)


def is_line(tensor: Tensor) -> bool:
    """Whether its elements fill one stretch of a GPU's memory."""
    return type(tensor) in (Tensor, Parameter) and are_ordinary([tensor]) and (is_dense(tensor) or has_no_gaps(tensor))


def as_line(tensor: Tensor) -> Tensor:
    return tensor if is_dense(tensor) else window(tensor, [tensor.numel()], [1], tensor.storage_offset())


def in_batches(items: Sequence[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """The kernels count a batch's elements in 32 bits."""
    batch: list[Item] = []
    total = 0
    for item in items:
        if len(batch) == _MOST_AT_ONCE or total + size_of(item) > limits.MOST_COUNTED:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size_of(item)
    if batch:
        yield batch


def _are_lines(tensors: Sequence[Tensor], allowed: Sequence[DType]) -> bool:
    first = tensors[0]
    return first.dtype in allowed and all(
        is_line(x) and x.dtype is first.dtype and x.device == first.device for x in tensors
    )


def _reduced(name: str, tensors: Sequence[Tensor], **settings: np.float32) -> list[Tensor]:
    batches = in_batches([as_line(x) for x in tensors], Tensor.numel)
    return [launch(name, {"x": batch}, ["y"], **settings)[0].reshape(()) for batch in batches]


@cuda_kernel_of_lists(lists.norm_of_all)
def norm_of_all(tensors: Sequence[Tensor], order: float) -> Tensor:
    """The kernel for the largest value passes over NaN."""
    if order != 2 or not _are_lines(tensors, WIDE):
        return NotImplemented
    sums = _reduced(
        "multi_reduce_sum_pow_abs", [x for x in tensors if x.numel() not in _AWKWARD_SIZES], p=np.float32(2)
    )
    sums += [x.square().sum() for x in tensors if x.numel() in _AWKWARD_SIZES]
    return functools.reduce(operator.add, sums).sqrt()


@cuda_kernel_of_lists(lists.are_all_finite)
def are_all_finite(tensors: Sequence[Tensor]) -> Tensor:
    if not _are_lines(tensors, (*WIDE, dtypes.float16)):
        return NotImplemented
    return functools.reduce(operator.add, _reduced("multi_count_not_finite", tensors)) == 0
