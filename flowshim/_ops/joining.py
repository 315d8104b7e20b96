"""Ops that join, repeat, reverse and cut out, always into new memory."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import _prims as prims
from .._core import dtypes, layouts, view_strides
from .._core.arguments import Dims, Shape, axes, axis, integers, replaced, sizes, tensor_argument
from .._core.arrays import array_beside, to_array
from .._core.declare import op, ops
from .._core.errors import require
from .._core.memory import leave_base
from .._core.primitives import carried, cast, counting, hollow
from .._core.tensor import Tensor
from .common import arranged_by, common_dtype
from .conversions import FORMATS


def _listed(tensors: Any, name: str) -> list[Tensor]:
    require(isinstance(tensors, (list, tuple)), f"{name}(): argument 'tensors' must be tuple of Tensors", TypeError)
    require(
        tensors, f"torch.{name}(): expected a non-empty list of Tensors", ValueError if name == "cat" else RuntimeError
    )
    return [tensor_argument(tensor, name) for tensor in tensors]


@op(also=["concat", "concatenate"], saves=(), layout=layouts.format_of_all)
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    tensors = _listed(tensors, "cat")
    require(all(tensor.shape for tensor in tensors), "zero-dimensional tensor cannot be concatenated")
    dtype = common_dtype(tensors)
    shaped = [tensor for tensor in tensors if tensor.shape != (0,)]  # an empty vector joins anything
    if not shaped:
        return hollow([0], *tensors, dtype=dtype)
    first = shaped[0].shape
    dim = axis(dim, len(first))
    for i, tensor in enumerate(shaped):
        if len(tensor.shape) != len(first) or replaced(tensor.shape, dim) != replaced(first, dim):
            raise RuntimeError(
                f"Sizes of tensors must match except in dimension {dim}. "
                f"Expected {list(first)} but got {list(tensor.shape)} for tensor number {i} in the list."
            )
    parts = [cast(tensor, dtype) for tensor in shaped if tensor.numel()]
    if not parts:
        return hollow(replaced(first, dim, sum(tensor.shape[dim] for tensor in shaped)), *tensors, dtype=dtype)
    result = prims.concat(parts, dim) if len(parts) > 1 else parts[0].clone()
    left_out = [tensor for tensor in tensors if tensor.requires_grad and not tensor.numel()]
    return result + hollow([], *left_out, dtype=dtype) if left_out else result


def _layout_of_stack(inputs: Sequence[Tensor], shape: Shape, dim: int | None = None) -> layouts.Strides | None:
    """A view of the parts, joined along an old dimension. The kernel takes only calls whose shapes tell `dim`."""
    part = tuple(inputs[0].shape)
    if len(part) not in (3, 4, 5):
        return None
    fitting = (d for d in range(len(shape)) if tuple(shape) == (*part[:d], len(inputs), *part[d:]))
    dim = next(fitting) if dim is None else axis(dim, len(shape))
    if dim == len(part):
        is_last = all(layouts.is_channels_last_with(tensor, dim) for tensor in inputs)
        return layouts.channels_last_strides(shape) if is_last else None
    whole = replaced(part, dim, len(inputs) * part[dim])
    joined = layouts.format_of_all(inputs, whole)
    return joined and view_strides.reshaped(whole, joined, shape)


@op(saves=(), layout=layouts.BySettings(lambda _, dim=0: partial(_layout_of_stack, dim=dim), _layout_of_stack))
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    tensors = _listed(tensors, "stack")
    for i, tensor in enumerate(tensors):
        if tensor.shape != tensors[0].shape:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {list(tensors[0].shape)} at entry 0 "
                f"and {list(tensor.shape)} at entry {i}"
            )
    dim = axis(dim, len(tensors[0].shape) + 1)
    if not tensors[0].numel():
        return hollow(
            tensors[0].unsqueeze(dim).repeat(replaced([1] * (tensors[0].dim() + 1), dim, len(tensors))).shape,
            *tensors,
            dtype=common_dtype(tensors),
        )
    return cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


@op(saves=(), layout=layouts.format_of_all)
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    parts = ops.atleast_1d(_listed(tensors, "hstack"))
    return cat(parts, 0 if len(parts[0].shape) == 1 else 1)


@op(also=["row_stack"], saves=(), layout=layouts.format_of_all)
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(ops.atleast_2d(_listed(tensors, "vstack")), 0)


@op(saves=(), layout=layouts.format_of_all)
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    return cat(ops.atleast_3d(_listed(tensors, "dstack")), 2)


@op(saves=(), layout=layouts.format_of_all)
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    return cat([t.reshape(t.numel(), 1) if len(t.shape) < 2 else t for t in _listed(tensors, "column_stack")], 1)


@op(saves=())
def block_diag(*tensors: Tensor) -> Tensor:
    if not tensors:
        return ops.empty(1, 0)
    blocks = [ops.atleast_2d(tensor) for tensor in tensors]
    require(
        all(len(block.shape) == 2 for block in blocks),
        "torch.block_diag: Input tensors must have 2 or fewer dimensions",
    )
    ends = list(itertools.accumulate(block.shape[1] for block in blocks))
    return cat([ops.constant_pad_nd(b, (end - b.shape[1], ends[-1] - end)) for b, end in zip(blocks, ends)])


@op(function=False, method=True, saves=())
def repeat(input: Tensor, *counts: Any, repeats: Any = None) -> Tensor:
    times = sizes(counts if repeats is None else repeats)
    if len(times) < len(input.shape):
        raise RuntimeError("Number of dimensions of repeat dims can not be smaller than number of dimensions of tensor")
    result = input.reshape([1] * (len(times) - len(input.shape)) + list(input.shape))
    for dim, count in enumerate(times):
        if count != 1:
            shape = result.shape
            copies = result.unsqueeze(dim).expand(replaced(shape, dim, count, shape[dim]))
            result = copies.reshape(replaced(shape, dim, count * shape[dim]))
    return result


@op(method=True, saves=())
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    times = integers(counts if dims is None else dims)
    return repeat(input, [1] * (len(input.shape) - len(times)) + times)


@op(method=True, saves=(), ends_in_view=True)
def repeat_interleave(input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: Any = None) -> Tensor:
    if repeats is None:
        return repeat_interleave(counting(input.numel(), input, input.dtype), input)
    if dim is None:
        input, dim = input.reshape(input.numel()), 0
    dim, shape = axis(dim, len(input.shape)), input.shape
    if not isinstance(repeats, Tensor) or repeats.numel() == 1:
        count = int(repeats)
        require(count >= 0, "repeats can not be negative")
        copies = input.unsqueeze(dim + 1).expand(replaced(shape, dim, shape[dim], count))
        return copies.reshape(replaced(shape, dim, shape[dim] * count))
    require(repeats.shape == (shape[dim],), "repeats must have the same size as input along dim")
    require(not dtypes.is_float(repeats.dtype), "repeats has to be Long or Int tensor")
    counts = to_array(repeats)
    require((counts >= 0).all(), "repeats can not be negative")
    return ops.take_rows(input, array_beside(np.repeat(np.arange(shape[dim]), counts), input, dtypes.int64), dim)


@op(method=True, saves=(), layout=layouts.like_input)
def flip(input: Tensor, *along: Any, dims: Dims = None) -> Tensor:
    dims = axes(along if dims is None else dims, len(input.shape))
    if input.numel() < 2 or not dims:
        return input
    return cast(prims.flip(carried(input, (dtypes.float16, dtypes.uint8)), dims), input.dtype)


@op(method=True, saves=(), layout=layouts.like_input)
def fliplr(input: Tensor) -> Tensor:
    require(len(input.shape) >= 2, "Input must be >= 2-d.")
    return flip(input, 1)


@op(method=True, saves=(), layout=layouts.like_input)
def flipud(input: Tensor) -> Tensor:
    require(input.shape, "Input must be >= 1-d.")
    return flip(input, 0)


@op(method=True, view=True, saves=())
def roll(input: Tensor, shifts: Any, dims: Dims = None) -> Tensor:
    shifts, dims = integers(shifts, "shifts"), [] if dims is None else integers(dims, "dims")
    if not dims:
        require(len(shifts) == 1, "shifts and dimensions must align")
        return _rolled(input, shifts, dims)
    require(len(shifts) == len(dims), f"shifts and dimensions must align. shifts: {len(shifts)}, dims:{len(dims)}")
    result = _rolled(input, shifts, dims)
    moves = layouts.is_channels_last(input) and all(shift % input.size(dim) for shift, dim in zip(shifts, dims))
    return arranged_by(layouts.format_of_input, [input], result) if moves else result


@op(hidden=True, saves=())
def _rolled(input: Tensor, shifts: list[int], dims: list[int]) -> Tensor:
    if not dims:
        return _rolled(input.reshape(input.numel()), shifts, [0]).reshape(input.shape)
    for shift, dim in zip(shifts, dims):
        size = input.size(dim)
        if input.numel() and shift % size:
            input = cat(input.split([size - shift % size, shift % size], dim)[::-1], dim)
    return input


@op(method=True, view=True, saves=())
def rot90(input: Tensor, k: int = 1, dims: Dims = (0, 1)) -> Tensor:
    require(len(dims) == 2 and len(input.shape) >= 2, "rot90 needs two rotation dims, and a tensor of two or more")
    first, second = axes(dims, len(input.shape))
    if k % 2:
        turned = flip(input, second if k % 4 == 1 else first).transpose(first, second)
        leave_base(turned)
        return turned
    return flip(input, first, second) if k % 4 else input.clone(memory_format=FORMATS["contiguous_format"])


def _diagonal_numbers(input: Tensor, name: str) -> Tensor:
    require(len(input.shape) >= 2, f"{name}: input tensor must have at least 2 dimensions")
    return counting(input.shape[-1], input) - counting(input.shape[-2], input).unsqueeze(1)


@op(method=True, inplace=True, saves=(), repeatable=True)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return input.masked_fill(_diagonal_numbers(input, "tril") > diagonal, 0)


@op(method=True, inplace=True, saves=(), repeatable=True)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return input.masked_fill(_diagonal_numbers(input, "triu") < diagonal, 0)


@op(method=True, saves=(), repeatable=True)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    input = ops.atleast_1d(input)
    spread = ops.constant_pad_nd(input, (max(-offset, 0), max(offset, 0))).unsqueeze(-1)
    spread = spread.expand(*spread.shape[:-1], spread.shape[-2])
    return spread.masked_fill(_diagonal_numbers(spread, "diag_embed") != offset, 0).movedim((-2, -1), (dim1, dim2))


@op(method=True, saves=())
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    require(len(input.shape) in (1, 2), f"diag(): Supports 1D or 2D tensors. Got {len(input.shape)}D")
    return diag_embed(input, diagonal) if len(input.shape) == 1 else input.diagonal(diagonal)


@op(method=True, saves=())
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    return diag_embed(input.reshape(input.numel()), offset)


@op(view=True)
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    lines = _listed(tensors[0] if len(tensors) == 1 and not isinstance(tensors[0], Tensor) else tensors, "meshgrid")
    require(
        indexing in (None, "ij", "xy"),
        f'torch.meshgrid: indexing must be one of "xy" or "ij", but received: {indexing}',
    )
    require(all(len(line.shape) <= 1 for line in lines), "torch.meshgrid: Expected 0D or 1D tensor in the tensor list")
    require(all(line.dtype is lines[0].dtype for line in lines), "meshgrid expects all tensors to have the same dtype")
    order = [1, 0, *range(2, len(lines))] if indexing == "xy" and len(lines) > 1 else list(range(len(lines)))
    shape = [lines[i].numel() for i in order]
    return tuple(
        line.reshape(replaced([1] * len(shape), dim, line.numel())).expand(shape) for line, dim in zip(lines, order)
    )


@op(saves=())
def cartesian_prod(*tensors: Tensor) -> Tensor:
    if len(tensors) == 1:
        return tensors[0]
    return stack([grid.reshape(grid.numel()) for grid in meshgrid(*tensors)], 1)


@op(saves=())
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    require(len(input.shape) == 1, f"Expect a 1D vector, but got shape {list(input.shape)}")
    if r == 0:
        return hollow([0], input)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    picks = np.array(list(choose(range(input.numel()), r)), np.int64).reshape(-1, r)
    return input[array_beside(picks, input, dtypes.int64)]


@op(function=False, method=True, view=True)
def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    shape = integers(size)
    return input if shape and shape == list(input.shape) else _summed_to(input, shape)


@op(hidden=True, saves=(), autocast="cuda float32")
def _summed_to(input: Tensor, shape: list[int]) -> Tensor:
    padded = [1] * (len(input.shape) - len(shape)) + shape
    if len(padded) != len(input.shape) or any(new not in (1, old) for new, old in zip(padded, input.shape)):
        raise RuntimeError(f"size {shape} is not expandable to size {list(input.shape)}.")
    dims = [d for d, (new, old) in enumerate(zip(padded, input.shape)) if new != old or d < len(padded) - len(shape)]
    return input.sum(dims, keepdim=True).reshape(shape)
