"""The order in which PyTorch lays a result out in memory. It decides what later aliases it, and where draws land.

A rule takes an op's input tensors and the shape of a result, and gives its strides; None is contiguous.
"""

from collections.abc import Callable, Sequence

from .arguments import Shape
from .raw import is_dense, strides_of, views_are_copies
from .tensor import Tensor

Strides = tuple[int, ...]
Rule = Callable[[Sequence[Tensor], Shape], Strides | None]


def strides_in_order(shape: Shape, innermost_first: Sequence[int]) -> Strides:
    strides, step = [0] * len(shape), 1
    for d in innermost_first:
        strides[d], step = step, step * max(shape[d], 1)
    return tuple(strides)


def contiguous_strides(shape: Shape) -> Strides:
    return strides_in_order(shape, range(len(shape))[::-1])


def is_contiguous(shape: Shape, strides: Strides) -> bool:
    return all(size < 2 or step == usual for size, step, usual in zip(shape, strides, contiguous_strides(shape)))


def channels_last_strides(shape: Shape) -> Strides:
    return strides_in_order(shape, [1, *range(len(shape) - 1, 1, -1), 0])


def has_no_gaps(tensor: Tensor) -> bool:
    """Whether it is some permutation of a contiguous tensor."""
    if is_dense(tensor) or not tensor.numel():
        return True
    expected = 1
    for step, size in sorted((step, size) for step, size in zip(strides_of(tensor), tensor.shape) if size > 1):
        if step != expected:
            return False
        expected *= size
    return True


def is_channels_last(tensor: Tensor) -> bool:
    """Whether PyTorch takes its strides for that format. There may be gaps."""
    shape = tensor.shape
    if len(shape) not in (4, 5) or not tensor.numel() or views_are_copies(tensor):
        return False
    strides = strides_of(tensor)
    least = strides[1]
    for d in (1, *range(len(shape) - 1, 1, -1), 0):
        if not least or strides[d] < least or (d == 0 and least == strides[1]):
            return False
        least = strides[d] * shape[d]
    return True


def pointwise(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
    """The first input that tells two dimensions apart orders them."""
    if all(map(is_dense, inputs)):
        return None
    rank, operands = len(shape), []
    for tensor in inputs:
        if tensor.is_local and (missing := rank - len(tensor.shape)) >= 0:
            own = zip(strides_of(tensor), tensor.shape, tuple(shape)[missing:])
            operands.append([0] * missing + [step if size == full else 0 for step, size, full in own])

    def compare(inner: int, outer: int) -> int:
        for steps in operands:
            if steps[inner] and steps[outer]:
                if steps[inner] != steps[outer]:
                    return -1 if steps[inner] < steps[outer] else 1
                if shape[inner] > shape[outer]:
                    return 1
        return 0

    order = list(range(rank))[::-1]
    for start in range(1, rank):
        moving = start
        for other in range(start - 1, -1, -1):
            verdict = compare(order[other], order[moving])
            if verdict < 0:
                break
            if verdict > 0:
                order[other], order[moving], moving = order[moving], order[other], other
    return strides_in_order(shape, order)


def like_input(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
    """preserve_format, for a result of the first input's shape."""
    first = inputs[0]
    if first.shape != tuple(shape) or not first.numel() or views_are_copies(first):
        return None
    return tuple(strides_of(first)) if has_no_gaps(first) else pointwise([first], shape)


def _format_by(choose: Callable[[Sequence[Tensor]], bool]) -> Rule:
    def rule(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
        return channels_last_strides(shape) if len(shape) == len(inputs[0].shape) and choose(inputs) else None

    return rule


format_of_input = _format_by(lambda inputs: is_channels_last(inputs[0]))
format_of_input_or_weight = _format_by(lambda inputs: any(map(is_channels_last, inputs[:2])))
format_of_all = _format_by(lambda inputs: all(map(is_channels_last, inputs)))


def contiguous(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
    return None
