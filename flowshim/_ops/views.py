"""Ops whose results share memory with their input."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _prims as prims
from .._backend import flow
from .._core import dtypes, memory, view_strides
from .._core.arguments import Dims, Shape, axes, axis, broadcast, integer, integers, replaced, tensor_argument
from .._core.declare import op, ops
from .._core.errors import require
from .._core.grad_mode import is_grad_enabled, no_grad
from .._core.memory import memory_of
from .._core.primitives import hollow, is_dense, with_gradient
from .._core.raw import check_rank, views_are_copies
from .._core.tensor import Tensor, state_of
from .._native import accelerated
from .conversions import reinterpret


def empty_view(input: Tensor, shape: Shape) -> Tensor:
    """A write to it changes nothing, but counts as one."""
    return hollow(shape, input) if views_are_copies(input) else memory.add_view(hollow(shape, input), input)


def _view(input: Tensor, shape: Shape, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    check_rank(shape)
    if input._is_stand_in:
        return input._viewed(function, shape, *arguments)
    if not all(shape) or not input.numel():
        return empty_view(input, shape)
    return memory.view(input, function, *arguments)


def restated(view: Tensor, strides: Callable[[], Sequence[int]]) -> Tensor:
    """OneFlow gives dimensions of size 1 other strides than PyTorch."""
    if view._is_stand_in:
        return view._restated(strides)
    return view_strides.restate(view, strides()) if view_strides.can_differ(view) else view


@accelerated
def _reshaped(input: Tensor, shape: Shape, strides: Callable[[], Sequence[int]] | None = None) -> Tensor:
    """For shapes that the input's strides can express."""
    return restated(
        _view(input, shape, prims.reshape, shape),
        strides or (lambda: view_strides.reshaped(input.shape, input.stride(), shape)),
    )


def _with_only(input: Tensor, dims: Sequence[int]) -> Tensor:
    """The others have size 1."""
    return _reshaped(input, [input.shape[d] for d in dims], lambda: [input.stride()[d] for d in dims])


def sliced(input: Tensor, starts: Sequence[int], stops: Sequence[int], steps: Sequence[int]) -> Tensor:
    shape = [len(range(*bounds)) for bounds in zip(starts, stops, steps)]
    view = _view(input, shape, prims.slice, starts, stops, steps)
    return restated(view, lambda: [stride * step for stride, step in zip(input.stride(), steps)])


def inferred(shape: list[int], count: int) -> list[int]:
    require(shape.count(-1) <= 1, "only one dimension can be inferred")
    require(all(size >= -1 for size in shape), f"invalid shape dimension {min(shape, default=0)}")
    known = abs(math.prod(shape))
    if -1 in shape:
        if known == 0 == count:
            raise RuntimeError(f"cannot reshape tensor of 0 elements into shape {shape}: the size -1 is ambiguous")
        if known and count % known == 0:
            return [count // known if size == -1 else size for size in shape]
    elif known == count:
        return shape
    raise RuntimeError(f"shape '{shape}' is invalid for input of size {count}")


def _is_viewable(input: Tensor, shape: Shape) -> bool:
    """Each place where the old layout jumps in memory must be a boundary of the new shape too."""
    if (is_dense(input) and not input._is_stand_in) or not input.numel():
        return True
    boundaries = set(itertools.accumulate(shape, lambda a, b: a * b))
    dims = [(size, step) for size, step in zip(input.shape, input.stride()) if size > 1]
    counts = itertools.accumulate((size for size, _ in dims), lambda a, b: a * b)
    return all(
        outer == size * step or count in boundaries for count, (_, outer), (size, step) in zip(counts, dims, dims[1:])
    )


@op(method=True, view=True)
def reshape(input: Tensor, *sizes: Any, shape: Any = None) -> Tensor:
    wanted = inferred(integers(sizes if shape is None else shape), input.numel())
    if _is_viewable(input, wanted):
        return _reshaped(input, wanted)
    copy = _reshaped(input.contiguous(), wanted)
    memory.leave_base(copy)
    return copy


@op(function=False, method=True, view=True)
def view(input: Tensor, *sizes: Any, size: Any = None, dtype: Any = None) -> Tensor:
    if dtype is not None or (len(sizes) == 1 and isinstance(sizes[0], flow.dtype)):
        return reinterpret(input, dtypes.checked(dtype or sizes[0]))
    wanted = inferred(integers(sizes if size is None else size), input.numel())
    if _is_viewable(input, wanted):
        return _reshaped(input, wanted)
    if memory_of(input).exact_layout:
        raise RuntimeError(
            "view size is not compatible with input tensor's size and stride (at least one dimension spans across "
            "two contiguous subspaces). Use .reshape(...) instead."
        )
    # PyTorch may have laid the input out otherwise, and then this view exists there.
    return _reshaped(memory.stand_in_for_view(input.contiguous(), input), wanted)


@op(function=False, method=True, view=True)
def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view(input, other.shape)


@op(function=False, method=True, view=True)
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, other.shape)


@op(method=True, view=True)
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = list(input.shape)
    start, end = axis(start_dim, len(shape)), axis(end_dim, len(shape))
    require(start <= end, "flatten() has invalid args: start_dim cannot come after end_dim")
    if shape and start == end:
        return input
    return reshape(input, [*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]])


@op(method=True, view=True)
def ravel(input: Tensor) -> Tensor:
    return reshape(input.contiguous(), input.numel())


@op(method=True, view=True)
def unflatten(input: Tensor, dim: int, sizes: Any) -> Tensor:
    dim = axis(dim, len(input.shape))
    require(len(sizes), "unflatten: sizes must be non-empty")
    return _reshaped(input, replaced(input.shape, dim, *inferred(integers(sizes), input.shape[dim])))


@op(method=True, view=True)
def squeeze(input: Tensor, dim: Dims = None, *more: int) -> Tensor:
    shape = input.shape
    dims = range(len(shape)) if dim is None else axes((dim, *more), len(shape))
    return _with_only(input, [d for d, size in enumerate(shape) if size != 1 or d not in dims])


@op(method=True, view=True)
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    shape = list(input.shape)
    dim = axis(dim, len(shape) + 1)
    wanted = [*shape[:dim], 1, *shape[dim:]]
    return _reshaped(input, wanted, lambda: view_strides.unsqueezed(shape, input.stride(), dim))


@op(method=True, view=True)
def permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    shape = input.shape
    dims = integers(order if dims is None else dims)
    if len(dims) != len(shape):
        raise RuntimeError(f"permute: the input has {len(shape)} dimensions, but the ordering has {len(dims)}")
    dims = axes(dims, len(shape))
    return _view(input, [shape[d] for d in dims], prims.transpose, dims) if dims else _reshaped(input, [])


@op(method=True, view=True, also=["swapdims"])
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    rank = len(input.shape)
    first, second = axis(dim0, rank), axis(dim1, rank)
    return permute(input, [second if d == first else first if d == second else d for d in range(rank)])


@op(method=True, view=True)
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    return transpose(input, axis0, axis1)


@op(method=True, view=True)
def t(input: Tensor) -> Tensor:
    require(len(input.shape) <= 2, f"t() expects a tensor with <= 2 dimensions, but self is {len(input.shape)}D")
    return transpose(input, 0, -1)


def _matrices_transposed(input: Tensor) -> Tensor:
    require(len(input.shape) != 1, "tensor.mT is only supported on matrices or batches of matrices. Got 1-D tensor.")
    return transpose(input, -2, -1) if input.shape else input


@op(method=True, view=True)
def adjoint(input: Tensor) -> Tensor:
    return _matrices_transposed(input).conj()


Tensor.T = property(lambda self: permute(self, [*range(len(self.shape))][::-1]))
Tensor.H = property(lambda self: self.T.conj())
Tensor.mT, Tensor.mH = property(_matrices_transposed), property(adjoint)


@op(method=True, view=True, also=["moveaxis"])
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    rank = len(input.shape)
    sources, targets = axes(source, rank), axes(destination, rank)
    require(len(sources) == len(targets), "movedim: source and destination must have the same number of dims")
    rest = (d for d in range(rank) if d not in sources)
    return permute(input, [sources[targets.index(d)] if d in targets else next(rest) for d in range(rank)])


@op(function=False, method=True, view=True)
def expand(input: Tensor, *sizes: Any, size: Any = None, implicit: bool = False) -> Tensor:
    wanted = integers(sizes if size is None else size)
    added = len(wanted) - len(input.shape)
    if added < 0:
        raise RuntimeError(f"expand: got {len(wanted)} sizes for a tensor of {len(input.shape)} dimensions")
    padded = [1] * added + list(input.shape)
    for d, (old, new) in enumerate(zip(padded, wanted)):
        if new == -1 and d >= added:
            wanted[d] = old
        elif new < 0 or old not in (1, new):
            raise RuntimeError(
                f"The expanded size of the tensor ({new}) must match the existing size ({old}) at non-singleton "
                f"dimension {d}.  Target sizes: {wanted}.  Tensor sizes: {list(input.shape)}"
            )
    if wanted == padded:
        return _reshaped(input, wanted, lambda: view_strides.expanded(input, wanted))
    view = _view(_reshaped(input, padded) if added else input, wanted, prims.expand, wanted)
    return restated(view, lambda: view_strides.expanded(input, wanted))


@op(function=False, method=True, view=True)
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, other.shape)


@op(method=True, view=True)
def broadcast_to(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    return expand(input, sizes if size is None else size) if len(sizes) != 1 else expand(input, sizes[0])


@op(view=True)
def broadcast_shapes(*shapes: Any) -> Any:
    return flow.Size(broadcast(integers(shape) for shape in shapes))


@op(view=True)
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    shape = tuple(broadcast(tensor_argument(tensor, "broadcast_tensors").shape for tensor in tensors))
    return tuple(tensor if tensor.shape == shape else expand(tensor, shape) for tensor in tensors)


@accelerated
def slice_dim(input: Tensor, dim: int, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    shape = list(input.shape)
    dim = axis(dim, len(shape))
    require(step > 0, "slice step must be positive")
    start, end, _ = slice(start, end).indices(shape[dim])
    rank = len(shape)
    return sliced(input, replaced([0] * rank, dim, start), replaced(shape, dim, end), replaced([1] * rank, dim, step))


@op(method=True, view=True)
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    require(input.shape, "narrow() cannot be applied to a 0-dim tensor.")
    size, start, length = input.size(dim), integer(start, "start"), integer(length, "length")
    require(length >= 0, "narrow(): length must be non-negative.")
    if not -size <= start <= size:
        raise IndexError(f"start out of range (expected to be in range of [{-size}, {size}], but got {start})")
    start += size * (start < 0)
    require(start + length <= size, f"start ({start}) + length ({length}) exceeds dimension size ({size}).")
    return slice_dim(input, dim, start, start + length)


@op(method=True, view=True)
def select(input: Tensor, dim: int, index: int) -> Tensor:
    require(input.shape, "select() cannot be applied to a 0-dim tensor.", IndexError)
    dim, index = axis(dim, len(input.shape)), integer(index, "index")
    size = input.shape[dim]
    if not -size <= index < size:
        raise IndexError(
            f"select(): index {index} out of range for tensor of size {list(input.shape)} at dimension {dim}"
        )
    return _with_only(slice_dim(input, dim, index % size, index % size + 1), replaced(range(len(input.shape)), dim))


def _siblings(
    name: str, input: Tensor, cut: Callable[[], tuple[Tensor, ...]], join: Callable[[Sequence[Tensor]], Tensor]
) -> tuple[Tensor, ...]:
    """Views that cover the input. As in PyTorch they have one node, and so autograd follows no write to them."""
    if input._is_stand_in or views_are_copies(input) or not is_grad_enabled():
        return cut()
    with no_grad():
        pieces = cut()
    if pieces:
        with_gradient(name, pieces, [input], lambda *gradients: join(gradients))
    for piece in pieces:
        state_of(memory.add_view(piece, input)).sealed = memory.ONE_OF_SEVERAL
    return pieces


def _slices(input: Tensor, lengths: Sequence[int], dim: int) -> tuple[Tensor, ...]:
    ends = itertools.accumulate(lengths)
    return tuple(slice_dim(input, dim, end - length, end) for end, length in zip(ends, lengths))


def _split(name: str, input: Tensor, lengths: Sequence[int], dim: int) -> tuple[Tensor, ...]:
    return _siblings(name, input, lambda: _slices(input, lengths, dim), lambda gradients: ops.cat(gradients, dim))


@op(method=True, view=True)
def split_with_sizes(input: Tensor, split_sizes: Any, dim: int = 0) -> tuple[Tensor, ...]:
    lengths = integers(split_sizes)
    if sum(lengths) != input.size(dim) or any(length < 0 for length in lengths):
        raise RuntimeError(
            f"split_with_sizes expects split_sizes to sum exactly to {input.size(dim)} "
            f"(input tensor's size at dimension {dim}), but got split_sizes={lengths}"
        )
    return _split("split_with_sizes", input, lengths, dim)


@op(method=True, view=True)
def split(tensor: Tensor, split_size_or_sections: Any = None, dim: int = 0, *, split_size: Any = None) -> Any:
    length = split_size if split_size_or_sections is None else split_size_or_sections
    require(tensor.shape, "split expects at least a 1-dimensional tensor")
    if isinstance(length, (list, tuple)):
        return split_with_sizes(tensor, length, dim)
    size, length = tensor.size(dim), integer(length, "split_size")
    require(
        length > 0 or length == size == 0,
        f"split_size can only be 0 if dimension size is 0, and not negative; got {length}",
    )
    return _split("split", tensor, [min(length, size - start) for start in range(0, size or 1, length or 1)], dim)


@op(method=True, view=True)
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    require(input.shape, "chunk expects at least a 1-dimensional tensor")
    require(chunks > 0, f"chunk expects `chunks` to be greater than 0, got: {chunks}")
    size = input.size(dim)
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


def _unsealed(input: Tensor, pieces: Sequence[Tensor], dim: int) -> tuple[Tensor, ...]:
    return _slices(input, [piece.size(dim) for piece in pieces], dim)


@op(method=True, view=True)
def unsafe_split(tensor: Tensor, split_size_or_sections: Any = None, dim: int = 0, *, split_size: Any = None) -> Any:
    return _unsealed(tensor, split(tensor.detach(), split_size_or_sections, dim, split_size=split_size), dim)


@op(method=True, view=True)
def unsafe_chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    return _unsealed(input, chunk(input.detach(), chunks, dim), dim)


@op(method=True, view=True)
def tensor_split(
    input: Tensor, indices_or_sections: Any = None, dim: int = 0, *, indices: Any = None, sections: Any = None
) -> Any:
    cuts = next(given for given in (indices_or_sections, indices, sections) if given is not None)
    cuts = cuts.tolist() if isinstance(cuts, Tensor) else cuts
    if isinstance(cuts, (list, tuple)):
        return tuple(slice_dim(input, dim, start, end) for start, end in zip([0, *cuts], [*cuts, None]))
    require(cuts > 0, f"number of sections must be larger than 0, got {cuts}")
    length, longer = divmod(input.size(dim), cuts)
    return _slices(input, [length + (i < longer) for i in range(cuts)], dim)


def _declare_even_split(name: str, least_rank: int, dim: int) -> None:
    @op(name, method=True, view=True)
    def even_split(input: Tensor, indices_or_sections: Any) -> Any:
        require(len(input.shape) >= least_rank, f"torch.{name} requires a tensor with at least {least_rank} dimensions")
        along = min(dim, len(input.shape) - 1)
        if isinstance(indices_or_sections, int) and (
            not indices_or_sections or input.shape[along] % indices_or_sections
        ):
            raise RuntimeError(f"torch.{name}: size {input.shape[along]} is not divisible by {indices_or_sections}")
        return tensor_split(input, indices_or_sections, along)


_declare_even_split("hsplit", 1, 1)
_declare_even_split("vsplit", 2, 0)
_declare_even_split("dsplit", 3, 2)


@op(method=True, view=True)
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    def cut() -> tuple[Tensor, ...]:
        return tuple(select(input, dim, i) for i in range(input.size(dim)))

    return _siblings("unbind", input, cut, lambda gradients: ops.stack(gradients, dim))


def _declare_at_least(rank: int, pad: Callable[[list[int]], list[int]]) -> None:
    @op(f"atleast_{rank}d", view=True)
    def at_least(*tensors: Any) -> Any:
        if len(tensors) == 1 and isinstance(tensors[0], Tensor):
            return tensors[0] if len(tensors[0].shape) >= rank else _reshaped(tensors[0], pad(list(tensors[0].shape)))
        return tuple(map(at_least, tensors[0] if len(tensors) == 1 else tensors))


_declare_at_least(1, lambda shape: [1])
_declare_at_least(2, lambda shape: [1, *(shape or [1])])
_declare_at_least(3, lambda shape: [*([1, 1] + shape)[-2:], 1])
