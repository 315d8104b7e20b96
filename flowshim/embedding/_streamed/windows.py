"""Where a view's elements lie among the rows of its storage."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import flowshim as fs
from flowshim._core import layouts
from flowshim._core.arguments import Shape, replaced
from flowshim._core.arrays import array_beside
from flowshim._core.tensor import Tensor


@dataclass(frozen=True)
class Cut:
    """Some positions along a window's axis. `take` picks them from a contiguous tensor of those rows."""

    rows: np.ndarray
    take: Callable[[Tensor], Tensor]
    is_all_of_the_rows: bool = False
    positions: np.ndarray | None = None  # in the flattened rows, if `take` gives a copy


@dataclass(frozen=True)
class Window:
    """As a tensor's geometry, over the storage's rows laid end to end."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def over(count: int, row_shape: Shape, axis: int = 0) -> "Window":
        """All of a storage, with its rows along that axis."""
        step, *inner = layouts.contiguous_strides([count, *row_shape])
        return Window((*row_shape[:axis], count, *row_shape[axis:]), (*inner[:axis], step, *inner[axis:]))

    @property
    def axis(self) -> int:
        """The one along which it is read in chunks."""
        return max(range(len(self.shape)), key=lambda d: self.strides[d] * (self.shape[d] > 1), default=0)

    def with_a_dimension(self) -> "Window":
        return self if self.shape else Window((1,), (1,), self.offset)

    def is_all_of(self, count: int, row_shape: Shape, axis: int = 0) -> bool:
        """Whether it has the storage's elements in their order, once that axis is put first."""
        order = sorted(range(len(self.shape)), key=lambda d: d != axis)
        shape, strides = [self.shape[d] for d in order], [self.strides[d] for d in order]
        is_whole = not self.offset and math.prod(shape) == count * math.prod(row_shape)
        return is_whole and (not count or layouts.is_contiguous(shape, tuple(strides)))

    def reach_across(self, axis: int) -> int:
        return 1 + sum((size - 1) * step for d, (size, step) in enumerate(zip(self.shape, self.strides)) if d != axis)

    def follows_rows(self, axis: int, width: int) -> bool:
        return self.strides[axis] % width == 0 and self.offset % width + self.reach_across(axis) <= width

    def keeps_row_numbers(self, axis: int, width: int) -> bool:
        return self.follows_rows(axis, width) and self.strides[axis] == width and self.offset < width

    def cut(self, ids: np.ndarray, axis: int, width: int) -> Cut:
        shape, step = replaced(self.shape, axis, len(ids)), self.strides[axis]
        if self.follows_rows(axis, width):
            rows = ids if step == width and self.offset < width else self.offset // width + ids * (step // width)
            strides = replaced(self.strides, axis, width)
            order = sorted(range(len(shape)), key=lambda d: (d != axis, -strides[d]))
            sizes = [shape[d] for d in order]
            if math.prod(sizes[1:]) == width and layouts.is_contiguous(sizes[1:], tuple(strides[d] for d in order[1:])):
                back = np.argsort(order).tolist()
                return Cut(rows, lambda chunk: _arranged(chunk, sizes, back), True)
            return Cut(rows, _strided(shape, strides, self.offset % width))
        if len(ids) and (np.diff(ids) == 1).all():
            start = self.offset + int(ids[0]) * step
            stop = start + (len(ids) - 1) * step + self.reach_across(axis)
            if step <= width or len(ids) == 1:
                rows = np.arange(start // width, -(-stop // width))
                return Cut(rows, _strided(shape, self.strides, start % width))
        steps = [(ids if d == axis else np.arange(size)) * self.strides[d] for d, size in enumerate(self.shape)]
        offsets = self.offset + sum(np.ix_(*steps), np.zeros(shape, np.int64))
        rows, inverse = np.unique(offsets.ravel() // width, return_inverse=True)
        positions = inverse.reshape(shape) * width + offsets % width
        return Cut(rows, lambda chunk: chunk.reshape(-1)[array_beside(positions, chunk, fs.int64)], False, positions)


def _arranged(chunk: Tensor, sizes: list[int], order: list[int]) -> Tensor:
    chunk = chunk if list(chunk.shape) == sizes else chunk.reshape(sizes)
    return chunk if order == sorted(order) else chunk.permute(order)


def _strided(shape: Shape, strides: Shape, offset: int) -> Callable[[Tensor], Tensor]:
    def take(chunk: Tensor) -> Tensor:
        chunk = chunk.contiguous()
        return chunk.as_strided(shape, strides, chunk.storage_offset() + offset)

    return take
