"""A tensor's own part in autograd: requires_grad, grad, data, hooks."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

from .._backend import engine
from .._backend.objects import StockTensor, exchange
from . import dtypes
from .arguments import tensor_argument
from .backward import backward, ensure_node
from .declare import method
from .errors import require
from .grad_mode import enable_grad, no_grad
from .memory import alias, leave_base, living, mark_borrowed, memory_of
from .primitives import bare, constant, with_gradient
from .state import state
from .tensor import Tensor
from .writes import become

_stock_grad = StockTensor.grad
_stock_requires_grad = StockTensor.requires_grad


class RemovableHandle:
    _ids = itertools.count()

    def __init__(self, hooks_dict: dict[int, Any], *, extra_dict: Any = None) -> None:
        extras = [] if extra_dict is None else extra_dict if isinstance(extra_dict, list) else [extra_dict]
        self._tables = [hooks_dict, *extras]
        self.id = next(self._ids)

    def remove(self) -> None:
        for table in self._tables:
            table.pop(self.id, None)

    def __enter__(self) -> "RemovableHandle":
        return self

    def __exit__(self, *_: Any) -> None:
        self.remove()


@method
def requires_grad_(self: Tensor, requires_grad: bool = True, mode: bool | None = None) -> Tensor:
    wanted = bool(requires_grad if mode is None else mode)
    if wanted == self.requires_grad:
        return self
    require(self.is_leaf or wanted, "you can only change requires_grad flags of leaf variables.")
    require(not wanted or dtypes.is_float(self.dtype), "only Tensors of floating point dtype can require gradients")
    leave_base(self)
    gradient = self.grad
    StockTensor.requires_grad_(self, wanted)
    if gradient is not None:
        self.grad = gradient
    return self


def _get_grad(self: Tensor) -> Tensor | None:
    held = _stock_grad.__get__(self)
    if self._assigned_grad is not None:
        held_then, assigned = self._assigned_grad
        if held is held_then:
            return assigned
        if assigned.is_sparse:  # a dense gradient has arrived beside it
            with no_grad():
                held.add_(assigned)
        self._assigned_grad = None
    if held is not None:
        held._borrowed = True  # the leaf holds this very memory
        held._gradient_of = weakref.ref(self)
    return held


def _set_grad(self: Tensor, gradient: Tensor | None) -> None:
    if gradient is not None:
        if self._assigned_grad is not None and gradient is self._assigned_grad[1] is self.grad:
            return
        if gradient is _stock_grad.__get__(self):
            return
        require(gradient is not self, "can't assign Variable as its own grad")
        tensor_argument(gradient, "grad")
        if gradient.dtype is not self.dtype or gradient.shape != self.shape or gradient.is_cuda != self.is_cuda:
            raise RuntimeError(
                f"attempting to assign a gradient of size {list(gradient.shape)} and dtype {gradient.dtype} to a "
                f"tensor of size {list(self.shape)} and dtype {self.dtype}. They must match, and so must the device."
            )
        ensure_node(self)
    _stock_grad.__set__(self, None if gradient is None or gradient.is_sparse else gradient)
    if gradient is not None:
        gradient._borrowed = True
        gradient._gradient_of = weakref.ref(self)
        self._assigned_grad = (_stock_grad.__get__(self), gradient)
    elif self._assigned_grad is not None:
        self._assigned_grad = None


def _get_data(self: Tensor) -> Tensor:
    data = self.detach()
    data._unversioned = True
    return data


def _is_same_window(tensor: Tensor, other: Tensor) -> bool:
    return (
        tensor._memory is not None
        and tensor._memory is other._memory
        and tensor.shape == other.shape
        and (
            not tensor.is_local
            or (tensor.stride(), tensor.storage_offset()) == (other.stride(), other.storage_offset())
        )
    )


def _pass_on_late_gradients(old: Tensor, owner: Tensor) -> None:
    """A graph that was recorded before `.data` was replaced still ends in the old leaf."""
    reference = weakref.ref(owner)

    def pass_on(gradient: Tensor) -> Tensor:
        leaf = reference()
        if leaf is not None and leaf.shape == gradient.shape:
            with no_grad():
                arrived = gradient.to(leaf)
                leaf.grad = arrived.clone() if leaf.grad is None else leaf.grad + arrived
        return constant(0, gradient, gradient.shape)

    _stock_grad.__set__(old, None)
    old._register_post_grad_accumulation_hook(pass_on)


def _set_data(self: Tensor, data: Tensor) -> None:
    if _is_same_window(self, tensor_argument(data, "data")):
        return
    if self.requires_grad and not dtypes.is_float(data.dtype):
        raise RuntimeError("data set to a tensor that requires gradients must be floating point or complex dtype")
    owner = self._gradient_of and self._gradient_of()
    owner = owner if owner is not None and owner.grad is self else None
    for view in living(self._views):
        leave_base(view)
    self._base = self._route = self._views = None
    new = bare(data)
    if not self.is_leaf:
        require(data.shape == self.shape, "cannot change the shape of a tensor in a graph through .data")
        with enable_grad():
            new = with_gradient("set_data", new, [self], lambda gradient: gradient)
        new._history = self._history
        become(self, new)
    else:
        gradient, used = self.grad, engine.node_of(self) is not None
        StockTensor.requires_grad_(new, self.requires_grad)
        exchange(self, new)
        self._assigned_grad = None
        if used:
            _pass_on_late_gradients(new, self)
        if gradient is not None:
            # Module.to() replaces the data first, and converts the gradient afterwards.
            ensure_node(self)
            if gradient.shape == self.shape:
                self.grad = (
                    gradient if gradient.dtype is self.dtype and gradient.is_cuda == self.is_cuda else gradient.to(self)
                )
        if self._hooks is not None and self.requires_grad:
            _attach_hooks(self)
        if self._accumulation_hooks is not None and self.requires_grad:
            _attach_accumulation_hooks(self)
    unversioned = self._unversioned
    mark_borrowed(self, data)
    self._unversioned = unversioned
    if owner is not None:  # it still holds the old memory
        owner.grad = None
        owner.grad = self if self.dtype is owner.dtype and self.is_cuda == owner.is_cuda else self.to(owner)


def _attach_hooks(tensor: Tensor) -> None:
    hooks = tensor._hooks
    last: list[Tensor] = []

    def run_once(gradient: Tensor) -> Tensor:
        """OneFlow calls a hook each time that it reads the gradient."""
        if not last or last[0] is not gradient:
            result = gradient
            for hook in list(hooks.values()):
                changed = hook(result)
                if changed is not None:
                    require(changed.shape == gradient.shape, "hook has changed the size of value")
                    require(changed.dtype is gradient.dtype, "hook has changed the type of value")
                    result = changed
            last[:] = gradient, result
            if state.passes:
                state.passes[-1].afterwards.append(last.clear)
        return last[1]

    StockTensor.register_hook(tensor, run_once)


def _add_hook(tensor: Tensor, table: str, attach: Callable[[Tensor], None], hook: Any) -> RemovableHandle:
    require(tensor.requires_grad, "cannot register a hook on a tensor that doesn't require gradient")
    if getattr(tensor, table) is None:
        setattr(tensor, table, {})
        ensure_node(tensor)
        attach(tensor)
    handle = RemovableHandle(getattr(tensor, table))
    getattr(tensor, table)[handle.id] = hook
    return handle


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    return _add_hook(self, "_hooks", _attach_hooks, hook)


def _attach_accumulation_hooks(tensor: Tensor) -> None:
    reference = weakref.ref(tensor)

    def run() -> None:
        leaf = reference()
        if leaf is not None:
            with no_grad():
                for hook in list(leaf._accumulation_hooks.values()):
                    hook(leaf)

    def defer(gradient: Tensor) -> Tensor:
        """OneFlow would crash if a hook cleared the gradient in mid-pass."""
        if state.passes:
            state.passes[-1].afterwards.append(run)
        return gradient

    ensure_node(tensor)
    tensor._register_post_grad_accumulation_hook(defer)


@method
def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    require(self.is_leaf, "post accumulate grad hooks cannot be registered on non-leaf tensors")
    return _add_hook(self, "_accumulation_hooks", _attach_accumulation_hooks, hook)


@method
def retain_grad(self: Tensor) -> None:
    require(self.requires_grad, "can't retain_grad on Tensor that has requires_grad=False")
    if not self.is_leaf:
        self.retains_grad = True
        StockTensor.retain_grad(self)


@method
def detach_(self: Tensor) -> Tensor:
    require(self._base is None, "Can't detach views in-place. Use detach() instead.")
    if self.is_leaf:
        return self.requires_grad_(False)
    become(self, bare(self))
    return self


@method
def backward_op(
    self: Tensor, gradient: Any = None, retain_graph: Any = None, create_graph: bool = False, inputs: Any = None
) -> None:
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


def _make_subclass(cls: type, data: Tensor, require_grad: bool = False) -> Tensor:
    if data.is_sparse:
        return data.detach().requires_grad_(require_grad)
    result = alias(data)
    result._unversioned = False
    result.__class__ = cls
    return result.requires_grad_(require_grad)


Tensor._make_subclass = staticmethod(_make_subclass)
Tensor.requires_grad = property(_stock_requires_grad.__get__, requires_grad_)
Tensor.grad = Tensor._grad = property(_get_grad, _set_grad, lambda self: _set_grad(self, None))
Tensor.data = property(_get_data, _set_data)
Tensor.grad_fn = property(lambda self: None if self.is_leaf else engine.node_of(self))
Tensor._version = property(lambda self: memory_of(self).version)
