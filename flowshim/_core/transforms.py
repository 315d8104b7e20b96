"""What jit.trace and vmap share: each is a mode that is shown a program's outermost calls."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import ParamSpec, TypeVar, cast

from .._backend import flow
from .state import context
from .tensor import Tensor

P = ParamSpec("P")
T = TypeVar("T")
Function = Callable[..., object]


class Transform:
    def answer(self, function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        raise NotImplementedError

    def answer_whole(
        self, function: Function, body: Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        """For an indivisible function. Running its `body` under the transform shows the parts after all."""
        return self.answer(function, args, kwargs)

    def __torch_function__(
        self, function: Function, types: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        return self.answer(function, args, kwargs)

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        with context.changed(function_modes=(*context.function_modes, self)):
            return function(*args, **kwargs)


def indivisible(function: Callable[P, T]) -> Callable[P, T]:
    """A transform sees one call of it, and not its parts. For what is no op here, but is not Python in PyTorch."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        modes = context.function_modes
        if not modes or not isinstance(modes[-1], Transform):
            return function(*args, **kwargs)
        with context.changed(function_modes=modes[:-1]):
            return cast(T, modes[-1].answer_whole(call, function, args, kwargs))

    return call


@indivisible
def holds_everywhere(condition: Tensor) -> bool:
    """For checks of arguments. Under vmap, it has one answer for all samples."""
    return bool(condition.all())


def substituted(value: T, change: Callable[[object], object]) -> T:
    """A copy of nested arguments or results, in which each leaf is changed."""
    kind: Callable[..., object] = type(value)
    if isinstance(value, (tuple, list)) and kind is not flow.Size:
        items = [substituted(item, change) for item in value]
        return cast(T, getattr(kind, "_make", kind)(items))
    if isinstance(value, dict):
        pairs = [(key, substituted(item, change)) for key, item in value.items()]
        return cast(T, kind(pairs) if kind is collections.OrderedDict else dict(pairs))
    if isinstance(value, slice):
        return cast(T, slice(*[substituted(item, change) for item in (value.start, value.stop, value.step)]))
    return cast(T, change(value))


def leaves_of(value: object) -> list[object]:
    """In the order in which substituted() meets them."""
    if isinstance(value, dict):
        value = list(value.values())
    elif isinstance(value, slice):
        value = value.start, value.stop, value.step
    elif not isinstance(value, (tuple, list)) or type(value) is flow.Size:
        return [value]
    return [leaf for item in value for leaf in leaves_of(item)]
