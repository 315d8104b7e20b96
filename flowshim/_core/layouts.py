"""The order in which PyTorch lays a result out in memory. It decides what later aliases it, and where draws land.

A rule takes an op's input tensors and the shape of a result, and gives its strides; None is contiguous.
"""

from collections.abc import Callable, Sequence

from .arguments import Shape
from .raw import is_dense, strides_of, views_are_copies
from .tensor import Tensor

Strides = tuple[int, ...]
Rule = Callable[[Sequence[Tensor], Shape], Strides | None]
KEEP_USUAL_STRIDES: set[Rule] = set()  # these need not be asked if every input has the usual strides


def _keeping(rule: Rule) -> Rule:
    KEEP_USUAL_STRIDES.add(rule)
    return rule


def strides_in_order(shape: Shape, innermost_first: Sequence[int]) -> Strides:
    strides, step = [0] * len(shape), 1
    for d in innermost_first:
        strides[d], step = step, step * max(shape[d], 1)
    return tuple(strides)


def contiguous_strides(shape: Shape) -> Strides:
    return strides_in_order(shape, range(len(shape))[::-1])


def places_alike(shape: Shape, strides: Strides, others: Strides) -> bool:
    return all(size < 2 or step == other for size, step, other in zip(shape, strides, others))


def is_contiguous(shape: Shape, strides: Strides) -> bool:
    return places_alike(shape, strides, contiguous_strides(shape))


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
    if len(tensor.shape) not in (4, 5) or not tensor.numel() or views_are_copies(tensor):
        return False
    return _suggests_channels_last(tensor.shape, strides_of(tensor))


def is_channels_last_with(tensor: Tensor, dim: int) -> bool:
    """The same, after unsqueeze(dim)."""
    if len(tensor.shape) not in (3, 4) or not tensor.numel() or views_are_copies(tensor):
        return False
    shape, strides = list(tensor.shape), list(strides_of(tensor))
    strides.insert(dim, shape[dim] * strides[dim] if dim < len(shape) else 1)
    shape.insert(dim, 1)
    return _suggests_channels_last(shape, strides)


def channels_last_strides_without(shape: Shape, dim: int) -> Strides:
    """For a result that was computed with one more dimension, at `dim`."""
    strides = channels_last_strides([*shape[:dim], 1, *shape[dim:]])
    return strides[:dim] + strides[dim + 1 :]


def _suggests_channels_last(shape: Shape, strides: Sequence[int]) -> bool:
    least = strides[1]
    if strides[-1] < least:  # as in nearly every contiguous tensor
        return False
    for d in (1, *range(len(shape) - 1, 1, -1), 0):
        if not least or strides[d] < least or (d == 0 and least == strides[1]):
            return False
        least = strides[d] * shape[d]
    return True


def has_usual_strides(tensor: Tensor) -> bool:
    shape = tuple(tensor.shape)
    return is_dense(tensor) and (
        1 not in shape or views_are_copies(tensor) or strides_of(tensor) == contiguous_strides(shape)
    )


@_keeping
def pointwise(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
    """Inputs of the result's shape that agree on a layout pass it on."""
    if all(map(has_usual_strides, inputs)):
        return None
    if all(tensor.shape == tuple(shape) and not views_are_copies(tensor) for tensor in inputs):
        if all(map(is_dense, inputs)):
            return None
        strides = {tuple(strides_of(tensor)) for tensor in inputs}
        if len(shape) == 4 and all(places_alike(shape, own, channels_last_strides(shape)) for own in strides):
            return channels_last_strides(shape)
        if len(strides) == 1 and has_no_gaps(inputs[0]):
            return strides.pop()
    return broadcasting(inputs, shape)


def pointwise_of(count: int) -> Rule:
    """For an op of that many operands. A number among them is broadcast."""
    return _keeping(lambda inputs, shape: (pointwise if len(inputs) >= count else broadcasting)(inputs, shape))


def broadcasting(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
    """The first input that tells two dimensions apart orders them."""
    if all(map(has_usual_strides, inputs)):
        return None
    rank, operands = len(shape), []
    for tensor in inputs:
        if tensor.is_local and (missing := rank - len(tensor.shape)) >= 0:
            own = zip(strides_of(tensor), tensor.shape, tuple(shape)[missing:])
            operands.append([0] * missing + [step if size == full else 0 for step, size, full in own])
    return ordered_by(operands, shape)


def ordered_by(operands: Sequence[Sequence[int]], shape: Shape) -> Strides:
    """As `broadcasting`, from each operand's strides, which are 0 where it broadcasts."""
    rank = len(shape)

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


def pointwise_in(*positions: int) -> Rule:
    """For an op that takes its inputs up in another order than that of its parameters."""
    return _keeping(lambda inputs, shape: pointwise([inputs[i] for i in positions if i < len(inputs)], shape))


@_keeping
def order_of_input(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
    """For a pointwise function of slices of the first input."""
    first = inputs[0]
    if is_dense(first) or len(first.shape) != len(shape) or views_are_copies(first):
        return None
    return ordered_by([strides_of(first)], shape)


@_keeping
def like_input(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
    """preserve_format, for a result of the first input's shape."""
    first = inputs[0]
    if first.shape != tuple(shape) or not first.numel() or views_are_copies(first):
        return None
    return tuple(strides_of(first)) if has_no_gaps(first) else broadcasting([first], shape)


def _format_by(choose: Callable[[Sequence[Tensor]], bool]) -> Rule:
    def rule(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
        return channels_last_strides(shape) if len(shape) == len(inputs[0].shape) and choose(inputs) else None

    return _keeping(rule)


format_of_input = _format_by(lambda inputs: is_channels_last(inputs[0]))
format_of_input_or_weight = _format_by(lambda inputs: any(map(is_channels_last, inputs[:2])))
format_of_all = _format_by(lambda inputs: all(map(is_channels_last, inputs)))


def column_major(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
    """As LAPACK leaves a matrix. A result with fewer dimensions than an input holds vectors or numbers."""
    rank = len(shape)
    if rank < 2 or any(len(tensor.shape) > rank for tensor in inputs):
        return None
    return strides_in_order(shape, [rank - 2, rank - 1, *range(rank - 3, -1, -1)])


@_keeping
def contiguous(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
    return None


@_keeping
def like_input_with_gaps(inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
    """The first input's very strides, unless its elements may overlap."""
    first, reach = inputs[0], 0
    if has_no_gaps(first) or views_are_copies(first):
        return like_input(inputs, shape)
    for step, size in sorted((step, size) for step, size in zip(strides_of(first), shape) if size > 1):
        if step <= reach:
            return like_input(inputs, shape)
        reach += step * (size - 1)
    return tuple(strides_of(first))


class BySettings:
    """For a layout that also depends on arguments that are no tensors.

    `choose` takes the op's arguments, and gives a rule, or a tuple with one for each result. `usual` serves the calls
    that a kernel answers.
    """

    def __init__(self, choose: Callable[..., Rule | tuple[Rule, ...]], usual: Rule = contiguous) -> None:
        self.choose, self._usual = choose, usual

    def __call__(self, inputs: Sequence[Tensor], shape: Shape) -> Strides | None:
        return self._usual(inputs, shape)
