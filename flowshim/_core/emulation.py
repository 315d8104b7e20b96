"""Tensors of a kind that OneFlow lacks. This is what the core knows of them; their ops are in _kinds.

To OneFlow such a tensor is empty, and of a dtype that no kernel takes, so a call that goes around flowshim raises. Its
class is made from the kind and from the class that the program sees, which may be Parameter or a subclass of its own.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar, cast

from .._backend import flow
from .._backend.objects import StockTensor, exchange
from .errors import NeedsEmulation, refuse
from .tensor import Parameter, Tensor, state_of

Function = Callable[..., object]
Answer = Callable[[Function, Sequence[object], Mapping[str, object], NeedsEmulation | None], object]
T = TypeVar("T")

NOTHING = flow._C.empty((0,), dtype=flow.record)
_set_class = object.__dict__["__class__"].__set__


class Emulation:
    answer: Answer  # _kinds sets it. It makes a call that has such a tensor, or that has asked for one


class Emulated(Tensor):
    __slots__ = ()
    _is_stand_in = True
    _kind: type["Emulated"]
    _shown: type[Tensor]
    _noun: str  # for messages

    @property
    def __class__(self) -> type[Tensor]:
        return self._shown

    @__class__.setter
    def __class__(self, cls: type[Tensor]) -> None:
        _set_class(self, dressed(self._kind, shown_class(cls)))

    def _detached(self) -> Tensor:
        raise NotImplementedError

    def _in_autograd(self) -> Tensor:
        """The plain tensor that autograd knows in its place."""
        refuse(f"autograd through a {self._noun} tensor", "it has no gradient here")

    def _as_gradient(self, gradient: Tensor) -> Tensor:
        """This tensor's gradient, from that of `_in_autograd()`."""
        raise NotImplementedError

    def _stored(self) -> Tensor:
        """Its values as a plain tensor, in the graph. The same, but for a conjugate view."""
        return self._in_autograd()

    def _wrapper(self) -> Callable[[Tensor], Tensor]:
        """The other way round. It has no hold on this tensor."""
        raise NotImplementedError


def shown_class(cls: type[T]) -> type[T]:
    return cast(type[T], vars(cls).get("_shown", cls))


@functools.cache
def _metaclass(base: type) -> type:
    """Programs make a tensor's like with type(x)(...), and test for it with type(x) == Parameter."""
    members = {
        "__call__": lambda cls, *args, **kwargs: cls._shown(*args, **kwargs),
        "__instancecheck__": lambda cls, value: isinstance(value, cls._shown),
        "__eq__": lambda cls, other: cls is other or cls._shown is other,
        "__ne__": lambda cls, other: not cls == other,
        "__hash__": type.__hash__,
    }
    return type(base.__name__, (base,), members)


@functools.cache
def _dressed(kind: type, shown: type) -> type:
    members = {
        "__slots__": (), "__module__": shown.__module__, "__qualname__": shown.__qualname__, "_kind": kind,
        "_shown": shown,
    }  # fmt: skip
    bases = (kind,) if shown is Tensor else (shown, kind)
    return cast(type, _metaclass(cast(type, type(shown)))(shown.__name__, bases, members))


dressed: Callable[[type, type], type] = _dressed


def make(kind: type[T], payload: object) -> T:
    tensor = StockTensor.detach(NOTHING)
    _set_class(tensor, dressed(kind, Tensor))
    state_of(tensor).payload = payload
    return cast(T, tensor)


def is_emulated(value: object) -> bool:
    return issubclass(type(value), Emulated)


def swap(first: Tensor, second: Tensor) -> None:
    """Each object takes the other's place, of whatever kind. Both keep their attributes and their shown class."""
    kinds = [getattr(type(tensor), "_kind", None) for tensor in (second, first)]
    shown = [tensor.__class__ for tensor in (first, second)]
    exchange(first, second)
    first._state, second._state = second._state, first._state
    for tensor, kind, cls in zip((first, second), kinds, shown):
        _set_class(tensor, cls if kind is None else dressed(kind, cls))


def replace_data(tensor: Tensor, data: Tensor) -> None:
    """`tensor.data = data`, where that changes the tensor's kind."""
    if tensor.is_meta != data.is_meta or not tensor.is_leaf:
        raise RuntimeError(
            "Attempted to call `variable.set_data(tensor)`, but `variable` and `tensor` have incompatible tensor type."
        )
    gradient = tensor.grad
    swap(tensor, Tensor._make_subclass(Parameter, data, tensor.requires_grad))
    if gradient is not None and gradient.shape == tensor.shape:
        tensor.grad = gradient.to(tensor)


def stored(value: T) -> T:
    return cast(T, cast(Emulated, value)._stored()) if is_emulated(value) else value


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor


def wrapper_of(value: object) -> Callable[[Tensor], Tensor]:
    """What makes a tensor of the value's kind from a stored one."""
    return cast(Emulated, value)._wrapper() if is_emulated(value) else _unchanged
