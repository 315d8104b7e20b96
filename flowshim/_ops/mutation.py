"""Methods that exist only in place: those that fill a tensor, and those that change its shape."""

import math
from collections.abc import Callable
from typing import Any

from .._core.arguments import sizes
from .._core.autograd.notes import become
from .._core.declare import method, op, ops, overridable
from .._core.errors import refuse, require
from .._core.memory import living
from .._core.primitives import constant, needs_grad
from .._core.promotion import beside
from .._core.tensor import Tensor, state_of
from .._core.writes import check_writable, has_repeated_elements, note_write, write
from .conversions import format_strides
from .storages import grow_storage


def assignable(target: Tensor, value: Any) -> Tensor:
    """A number or tensor in the target's dtype and place."""
    if not isinstance(value, Tensor):
        return beside(ops.full((), value, dtype=target.dtype, device="cpu"), target)
    return beside(value, target).to(target.dtype)


def overwrite(target: Tensor, value: Tensor) -> Tensor:
    """As write(). What the target held stays in the graph, with gradient zero."""
    write(target, value, replaces=True)
    return target


@op(function=False, method=True, view=True)
def copy_(self: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    if hasattr(src, "__array_interface__") and not isinstance(src, Tensor):  # OneFlow's own code passes arrays
        src = ops.tensor(src)
    value = assignable(self, src)
    while len(value.shape) > len(self.shape) and value.shape[0] == 1:
        value = value[0]
    return overwrite(self, value if value.shape == self.shape else value.expand(self.shape))


@op(method=True, view=True)
def fill_(input: Tensor, value: Any) -> Tensor:
    if has_repeated_elements(input):
        fill_(input[tuple(slice(None if step else 1) for step in input.stride())], value)
        return input
    if isinstance(value, Tensor):
        require(not value.shape, f"fill_ only supports 0-dimension value tensor but got {len(value.shape)} dimensions.")
        return copy_(input, value)
    return overwrite(input, ops.full_like(input, value))


@op(saves=())
def fill(input: Tensor, value: Any) -> Tensor:
    return fill_(input.clone(), value)


@op(method=True, view=True)
def zero_(input: Tensor) -> Tensor:
    return fill_(input, 0)


@method
def fill_diagonal_(self: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    rank = len(self.shape)
    require(rank > 1, "dimensions must larger than 1")
    require(rank == 2 or len(set(self.shape)) == 1, "all dimensions of input must be of equal length")
    rows = ops.arange(self.shape[0] if wrap else min(self.shape), device=self.device)
    columns = rows % (self.shape[1] + 1)
    inside = columns < self.shape[1]
    places = (rows[inside], *[columns[inside]] * (rank - 1))
    self[places] = fill_value
    return self


@method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    require(not self.requires_grad, "Can't call apply_() on Variable that requires grad. Use var.detach().apply_().")
    return copy_(self, self.new_tensor([callable(value) for value in self.reshape(-1).tolist()]).reshape(self.shape))


def reshape_in_place(self: Tensor, reshape: Callable[[Tensor], Tensor]) -> Tensor:
    """Makes the object stand for a view of what it stood for."""
    if not needs_grad(self) and self.requires_grad:
        self.data = reshape(self.detach())
        return self
    check_writable(self)
    new = reshape(self)
    if new is self:
        return self
    own, theirs = state_of(self), state_of(new)
    if theirs.base is not self:
        own.base, own.route = theirs.base, theirs.route
    elif own.copies and len(living(own.copies)) > 1:
        refuse("changing the shape of a global or lazy tensor that has views", "use the op that is not in place")
    else:
        own.copies = None
    own.rebinding = None
    become(self, new)
    note_write(self)
    if self.requires_grad:
        own.seen = own.counter.version
    return self


def _declare_reshaping(name: str) -> None:
    def in_place(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return reshape_in_place(self, lambda tensor: getattr(tensor, name)(*args, **kwargs))

    in_place.__name__ = f"{name}_"
    method(overridable(in_place))


for _name in ("squeeze", "unsqueeze", "t", "transpose", "swapaxes", "swapdims", "as_strided"):
    _declare_reshaping(_name)


@method
def resize_(self: Tensor, *size: Any, memory_format: Any = None) -> Tensor:
    shape = sizes(size)
    if list(self.shape) == shape:
        return self
    require(not self.requires_grad, "cannot resize variables that require grad")
    wanted, start = math.prod(shape), self.storage_offset() if self.numel() else 0
    if not wanted or not self.numel():
        self.data = constant(0, self, shape)
    else:
        grow_storage(self, start + wanted)
        self.data = self.detach().as_strided([wanted], [1], start).view(shape)
    if memory_format is not None:
        self.as_strided_(shape, format_strides(self, memory_format) or self.stride())
    return self


@method
def resize(self: Tensor, *sizes: Any) -> Tensor:
    return self.contiguous().view(*sizes)


@method
def resize_as(self: Tensor, tensor: Tensor) -> Tensor:
    return resize(self, tensor.shape)


@op(method=True, view=True)
def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: Any = None) -> Tensor:
    return resize_(input, the_template.shape)


@method
def set_(self: Tensor, source: Any = None, storage_offset: int = 0, size: Any = None, stride: Any = None) -> Tensor:
    check_writable(self)
    if source is None:
        source = constant(0, self, [0])
    elif not isinstance(source, Tensor):
        source = source._elements(self.dtype)
    if size is not None:
        start = source.storage_offset() + storage_offset
        source = source.as_strided(size, stride or self.new_empty(size).stride(), start)
    self.data = source
    return self
