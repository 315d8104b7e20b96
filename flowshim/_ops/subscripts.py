"""x[...] and x[...] = value."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .. import _prims as prims
from .._core import dtypes, layouts
from .._core.arguments import Shape, broadcast
from .._core.autograd.views import catch_up, leads_straight_to_base
from .._core.declare import op, ops, update
from .._core.devices import require_together, started_gpus
from .._core.errors import reject_real_torch, require
from .._core.memory import base_of, memory_of
from .._core.primitives import MOST_DIMS, bare, can_read, constant, needs_grad, with_gradient
from .._core.promotion import beside
from .._core.raw import views_are_copies
from .._core.tensor import Tensor
from .._core.writes import as_read_by_write, check_writable, note_write, write
from .common import arranged_by
from .indexing import checked_index, put_rows_directly, take_rows
from .mutation import assignable
from .views import restated, sliced


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype in (dtypes.bool_, dtypes.uint8)


def _index_beside(index: Tensor, like: Tensor) -> Tensor:
    if index.is_cuda and index.shape and index.is_local and like.is_local and index.device != like.device:
        raise RuntimeError(f"indices should be on cpu or on the same device as the indexed tensor ({like.device})")
    return beside(index, like)


def _item(item: Any, like: Tensor) -> Any:
    """None, Ellipsis, a slice, an int, a bool, or a tensor beside `like`."""
    if item is None or item is Ellipsis or type(item) in (int, slice, bool):
        return item
    if not isinstance(item, Tensor):
        if isinstance(item, np.bool_):
            return bool(item)
        if not hasattr(item, "__len__") and hasattr(item, "__index__"):
            return operator.index(item)
        reject_real_torch(item)
        if isinstance(item, (str, float)) or not hasattr(item, "__len__"):
            raise (TypeError if isinstance(item, str) else IndexError)(
                "only integers, slices (`:`), ellipsis (`...`), None and long or byte Variables "
                f"are valid indices (got {type(item).__name__})"
            )
        is_wide = isinstance(item, np.ndarray) and item.dtype.kind in "iu" and item.dtype != np.uint8
        item = ops.tensor(item, dtype=dtypes.int64 if is_wide else None, device="cpu")
        item = item if _is_mask(item) else item.long()
    if item.dtype not in (dtypes.int64, dtypes.int32) and not _is_mask(item):
        raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
    if not item.shape and can_read(item):
        return bool(item) if _is_mask(item) else int(item)
    return _index_beside(item, like)


def index_items(index: object, like: Tensor) -> list[Any]:
    if isinstance(index, list) and len(index) < 32:
        # An old rule: a short list that holds sequences or slices counts as a tuple.
        if any(
            i is None or i is Ellipsis or isinstance(i, (Tensor, slice, list, tuple, np.ndarray, range)) for i in index
        ):
            index = tuple(index)
    return [_item(item, like) for item in (index if isinstance(index, tuple) else (index,))]


@dataclass
class _Selection:
    """A box of the tensor, its shape once dimensions are dropped and added, and tensors that index that."""

    starts: list[int]
    stops: list[int]
    steps: list[int]
    shape: list[int]
    picks: dict[int, Tensor]
    strides: list[int]

    def box_of(self, input: Tensor) -> Tensor:
        return restated(self._cut_from(input), lambda: self.strides)

    def target_in(self, input: Tensor) -> Tensor:
        """For a write. If nothing is cut off, PyTorch writes to the tensor itself, and not to a view."""
        is_itself = self._is_whole(input) and tuple(self.shape) == input.shape and not views_are_copies(input)
        return input if is_itself else self.box_of(input)

    def _is_whole(self, input: Tensor) -> bool:
        return not any(self.starts) and tuple(self.stops) == input.shape and all(s == 1 for s in self.steps)

    def _cut_from(self, input: Tensor) -> Tensor:
        if self._is_whole(input):
            return input.view(self.shape)
        box = sliced(input, self.starts, self.stops, self.steps)
        return box if list(box.shape) == self.shape else box.view(self.shape)


def _width(item: Any) -> int:
    if item is None or item is Ellipsis or type(item) is bool:
        return 0
    return len(item.shape) if _is_mask(item) else 1


def _select(input: Tensor, index: Any) -> _Selection:
    items, sizes = index_items(index, input), list(input.shape)
    spare = len(sizes) - sum(map(_width, items))
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {len(sizes)}")
    chosen = _Selection([0] * len(sizes), sizes.copy(), [1] * len(sizes), [], {}, [])
    shape, strides, steps, dim = chosen.shape, chosen.strides, input.stride(), 0
    for item in items:
        if type(item) is int:
            if not -sizes[dim] <= item < sizes[dim]:
                raise IndexError(f"index {item} is out of bounds for dimension {dim} with size {sizes[dim]}")
            chosen.starts[dim] = item % sizes[dim]
            chosen.stops[dim] = chosen.starts[dim] + 1
        elif type(item) is slice:
            require(item.step is None or item.step > 0, "step must be greater than zero", ValueError)
            chosen.starts[dim], chosen.stops[dim], chosen.steps[dim] = bounds = item.indices(sizes[dim])
            shape.append(len(range(*bounds)))
            strides.append(steps[dim] * bounds[2])
        elif item is Ellipsis:
            shape += sizes[dim : dim + spare]
            strides += steps[dim : dim + spare]
            dim, spare = dim + spare, 0
        elif item is None or type(item) is bool:
            if item is not None:
                chosen.picks[len(shape)] = constant(0, input, [int(item)], dtypes.int64)
            shape.append(1)
            strides.append(sizes[dim] * steps[dim] if dim < len(sizes) else 1)
        elif _is_mask(item):
            if list(item.shape) != sizes[dim : dim + len(item.shape)]:
                raise IndexError(
                    f"The shape of the mask {list(item.shape)} does not match the shape of the indexed tensor "
                    f"{sizes} at index {dim}"
                )
            chosen.picks.update(enumerate(item.nonzero(as_tuple=True), len(shape)))
            shape += item.shape
            strides += steps[dim : dim + len(item.shape)]
        else:
            chosen.picks[len(shape)] = checked_index(item, sizes[dim], dim, wraps=True)
            shape.append(sizes[dim])
            strides.append(steps[dim])
        dim += _width(item)
    shape += sizes[dim:]
    strides += steps[dim:]
    return chosen


class _Rows:
    """The indexed dimensions, brought together and merged into one that a single vector indexes."""

    def __init__(self, box: Tensor, picks: dict[int, Tensor]) -> None:
        dims, shape = list(picks), box.shape
        try:
            picked = broadcast(pick.shape for pick in picks.values())
        except RuntimeError:
            shapes = ", ".join(str(list(pick.shape)) for pick in picks.values())
            raise IndexError(
                f"shape mismatch: indexing tensors could not be broadcast together with shapes {shapes}"
            ) from None
        self.dim = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
        rest = [d for d in range(len(shape)) if d not in picks]
        self.order = [*rest[: self.dim], *dims, *rest[self.dim :]]
        before, after = [shape[d] for d in rest[: self.dim]], [shape[d] for d in rest[self.dim :]]
        flat = picks[dims[0]]
        for d in dims[1:]:
            flat = flat * shape[d] + picks[d]
        self.index = flat.reshape(flat.numel())
        self.arranged = box if self.order == sorted(self.order) else box.permute(self.order)
        self.table = self.arranged.reshape([*before, math.prod(shape[d] for d in dims), *after])
        self.result_shape = [*before, *picked, *after]
        self.rows_shape = [*before, flat.numel(), *after]


@op(hidden=True, saves=())
def _picked(box: Tensor, picks: dict[int, Tensor]) -> Tensor:
    rows = _Rows(box, {dim: pick.clone() if needs_grad(box) else pick for dim, pick in picks.items()})
    return take_rows(rows.table, rows.index, rows.dim).reshape(rows.result_shape)


def _layout_of_picked(dims: list[int], inputs: Sequence[Tensor], shape: Shape) -> layouts.Strides | None:
    """Pointwise, over the indices and the dimensions of the box that they leave."""
    box, *picks = inputs
    if all(map(layouts.has_usual_strides, inputs)) or views_are_copies(box):
        return None
    rest = [step for d, step in enumerate(box.stride()) if d not in dims]
    first = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    picked = shape[first : first + len(shape) - len(rest)]
    operands = [[*rest[:first], *[0] * len(picked), *rest[first:]]]
    padded = [*[1] * first, *picked, *[1] * (len(rest) - first)]
    operands += [list(pick.expand(picked).reshape(padded).expand(shape).stride()) for pick in picks]
    return layouts.ordered_by(operands, shape)


@op("__getitem__", function=False, method=True, view=True)
def getitem(input: Tensor, index: Any) -> Tensor:
    chosen = _select(input, index)
    box = chosen.box_of(input)
    if not chosen.picks:
        return box
    return arranged_by(
        partial(_layout_of_picked, list(chosen.picks)), [box, *chosen.picks.values()], _picked(box, chosen.picks)
    )


def shape_picked(input: Tensor, index: object) -> tuple[Tensor, Shape | None]:
    """For a tensor without values: the view that the slices give, and the shape of what tensors pick from that."""
    chosen = _select(input, index)
    box = chosen.box_of(input)
    return box, _Rows(box, chosen.picks).result_shape if chosen.picks else None


def _spread(value: Tensor, shape: Sequence[int]) -> Tensor:
    while len(value.shape) > len(shape) and value.shape[0] == 1:
        value = value[0]
    if len(value.shape) > len(shape) or any(n not in (1, size) for n, size in zip(value.shape[::-1], shape[::-1])):
        raise RuntimeError(
            f"shape mismatch: value tensor of shape {list(value.shape)} cannot be broadcast "
            f"to indexing result of shape {list(shape)}"
        )
    return value.expand(shape)


@op(hidden=True, saves=())
def _with_rows(box: Tensor, picks: dict[int, Tensor], value: Tensor, accumulate: bool) -> Tensor:
    rows = _Rows(box, picks)
    values = _spread(value, rows.result_shape).reshape(rows.rows_shape)
    table = rows.table._put_rows(rows.index.clone(), values, rows.dim, accumulate)
    return table.reshape(rows.arranged.shape).permute(np.argsort(rows.order).tolist())


def _put(box: Tensor, picks: dict[int, Tensor], value: Tensor, accumulate: bool = False) -> None:
    rows = _Rows(box, picks)
    if rows.arranged.is_contiguous():
        values = _spread(value, rows.result_shape).reshape(rows.rows_shape)
        if put_rows_directly(rows.table, rows.index, values, rows.dim, accumulate):
            return
    write(box, _with_rows(as_read_by_write(box), picks, value, accumulate))


def _is_same_view(box: Tensor, value: Tensor) -> bool:
    return (
        value._base is base_of(box)
        and memory_of(value) is memory_of(box)
        and not views_are_copies(box)
        and (box.shape, box.stride(), box.storage_offset()) == (value.shape, value.stride(), value.storage_offset())
        and (not needs_grad(box, value) or leads_straight_to_base(value))
    )


@op("__setitem__", function=False, method=True, view=True)
def setitem(input: Tensor, index: Any, value: Any) -> None:
    check_writable(input)
    if isinstance(value, (np.ndarray, list, tuple)):
        require(
            isinstance(value, np.ndarray) and not value.ndim,
            f"can't assign a {type(value).__name__} to a {input.type()}",
            TypeError,
        )
    given, value = value, assignable(input, value)
    if _is_mask(index) and not value.shape and index.shape == input.shape[: len(index.shape)]:
        mask = _index_beside(index, input).bool().reshape([*index.shape, *[1] * (len(input.shape) - len(index.shape))])
        update(input, ops.masked_fill, mask, value)
        return
    chosen = _select(input, index)
    box = chosen.target_in(input)
    if chosen.picks:
        if started_gpus and value.shape:
            require_together([input, given])
        _put(box, chosen.picks, value)
    elif _is_same_view(box, value):  # as at the end of `x[i] += y`
        note_write(box)
        if box is input and needs_grad(input):
            catch_up(input)
    elif views_are_copies(input) and input._base is None and 0 < len(input.shape) <= MOST_DIMS and box._base is input:

        def whole(_: Tensor, values: Tensor) -> Tensor:
            bounds = (chosen.starts, chosen.stops, chosen.steps)
            values = values.reshape([len(range(*each)) for each in zip(*bounds)]).contiguous()
            return _with_box(input, values, *bounds)

        write(box, _spread(value, chosen.shape), whole=whole)
    else:
        write(box, _spread(value, chosen.shape), replaces=True)


@op(hidden=True, saves=())
def _with_box(input: Tensor, values: Tensor, starts: list[int], stops: list[int], steps: list[int]) -> Tensor:
    """OneFlow's own gradient reads a strided incoming one as if it were contiguous."""
    shape, box = values.shape, tuple(map(slice, starts, stops, steps))

    def backward(gradient: Tensor) -> tuple[Tensor, Tensor]:
        return _with_box(gradient, constant(0, gradient, shape), starts, stops, steps), gradient[box]

    value = prims.slice_update(bare(input).contiguous(), bare(values), starts, stops, steps)
    return with_gradient("copy_slices", value, [input, values], backward)


@op(method=True, view=True)
def index_put_(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    require(
        values.dtype is input.dtype,
        f"Index put requires the source and destination dtypes match, got {input.dtype} and {values.dtype}",
    )
    check_writable(input)
    chosen = _select(input, tuple(slice(None) if index is None else index for index in indices))
    box = chosen.target_in(input)
    if chosen.picks:
        if started_gpus and values.shape:
            require_together([input, values])
        _put(box, chosen.picks, beside(values, input), accumulate)
    else:
        (box.add_ if accumulate else box.copy_)(_spread(values, box.shape))
    return input


@op(method=True, saves=(), layout=layouts.like_input, autocast="cuda widest")
def index_put(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    return index_put_(input.clone(), indices, values, accumulate)
