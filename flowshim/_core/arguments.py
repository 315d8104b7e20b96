"""Checks and normal forms for dimensions and sizes. A C++ check that fails would kill the process."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .errors import reject_real_torch
from .tensor import Tensor

Number = bool | int | float
Operand = Any  # a Tensor or a Number
Dims = Any  # None, one dimension or several
Shape = Sequence[int]


def integer(value: Any, name: str = "size") -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"argument '{name}' must be int, not {type(value).__name__}") from None


def number(value: Any) -> Any:
    """A Python number from a NumPy scalar or a tensor of one element."""
    if isinstance(value, (Tensor, np.generic, np.ndarray)):
        return value.item()
    if not isinstance(value, (int, float, complex)):
        reject_real_torch(value)
        raise TypeError(f"expected a Tensor or a number, not {type(value).__name__}")
    return value


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list, range)) or (isinstance(value, (Tensor, np.ndarray)) and value.ndim > 0)


def integers(values: Any, name: str = "size") -> list[int]:
    """Takes 3, (3, 4) and ((3, 4),): the last is how `*size` receives a tuple."""
    if not is_sequence(values):
        return [integer(values, name)]
    if len(values) == 1 and is_sequence(values[0]):
        values = values[0]
    return [value if type(value) is int else integer(value, name) for value in values]


def sizes(values: Any) -> list[int]:
    shape = integers(values)
    if any(size < 0 for size in shape):
        raise RuntimeError(f"Trying to create tensor with negative dimension {min(shape)}: {shape}")
    return shape


def repeated(value: Any, count: int, name: str) -> list[int]:
    """A setting for each of `count` spatial dimensions."""
    values = integers(value, name)
    if len(values) not in (1, count):
        raise RuntimeError(f"{name} must be a single int, or a tuple of {count} ints, but got {value}")
    return values * count if len(values) == 1 else values


def axis(dim: Any, rank: int) -> int:
    dim = dim if type(dim) is int else integer(dim, "dim")
    rank = rank or 1
    if not -rank <= dim < rank:
        raise IndexError(f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], but got {dim})")
    return int(dim % rank)


def axes(dims: Dims, rank: int) -> list[int]:
    found = [axis(dim, rank) for dim in integers(dims, "dim")]
    for dim in found:
        if found.count(dim) > 1:
            raise RuntimeError(f"dim {dim} appears multiple times in the list of dims")
    return found


def reduced_axes(dims: Dims, rank: int) -> list[int]:
    """No dimension given means all of them; a 0-dim tensor has none."""
    found = [] if dims is None else axes(dims, rank)
    return sorted(found) if found and rank else list(range(rank))


def reduced_shape(shape: Shape, dims: Sequence[int], keepdim: bool) -> list[int]:
    return [1 if d in dims else size for d, size in enumerate(shape) if keepdim or d not in dims]


def replaced(shape: Shape, dim: int, *new: int) -> list[int]:
    old = list(shape)
    return [*old[:dim], *new, *old[dim + 1 :]]


def broadcast(shapes: Iterable[Shape]) -> list[int]:
    result: list[int] = []
    for shape in shapes:
        result = [1] * (len(shape) - len(result)) + result
        for d, size in enumerate(shape, len(result) - len(shape)):
            if result[d] == 1:
                result[d] = size
            elif size != 1 and size != result[d]:
                raise RuntimeError(
                    f"The size of tensor a ({result[d]}) must match the size of tensor b ({size}) "
                    f"at non-singleton dimension {d}"
                )
    return result


def tensor_argument(value: Any, function: str) -> Tensor:
    if not isinstance(value, Tensor):
        reject_real_torch(value)
        raise TypeError(f"{function}(): argument must be Tensor, not {type(value).__name__}")
    return value


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (tuple, list)):
            found += tensors_in(value)
    return found
