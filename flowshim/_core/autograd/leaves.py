"""A tensor's own part in autograd: requires_grad, grad, data, hooks."""

import weakref
from collections.abc import Callable
from typing import Any

from ..._backend import engine, graph
from ..._backend.objects import StockTensor, exchange, exchange_data, inner_of
from ..._native import accelerated
from .. import dtypes
from ..arguments import tensor_argument
from ..declare import method, overridable
from ..emulation import is_emulated, replace_data, shown_class
from ..errors import refuse, require
from ..grad_mode import enable_grad, no_grad
from ..memory import alias, base_of, is_same_window, leave_base, living, mark_shared, memory_of
from ..primitives import bare, unchanged
from ..raw import views_are_copies
from ..tensor import Memory, Tensor, state_of
from . import views
from .backward import backward
from .derivatives import derived
from .flags import note_change
from .guards import Guard
from .nodes import Node, node_at
from .notes import RemovableHandle, add_hook, become, ensure_node, notes_for, notes_of
from .saved import Saved
from .views import catch_up, has_node, is_dead_end, is_invalid

Hook = Callable[[Tensor], Tensor | None]
_stock_grad = StockTensor.grad.__get__
_stock_requires_grad = StockTensor.requires_grad.__get__


def _is_leaf(self: Tensor) -> bool:
    catch_up(self)
    return not has_node(self)


@method
def requires_grad_(self: Tensor, requires_grad: bool = True, mode: bool | None = None) -> Tensor:
    wanted = bool(requires_grad if mode is None else mode)
    if wanted == _stock_requires_grad(self):
        return self
    require(not has_node(self), "you can only change requires_grad flags of leaf variables.")
    require(not wanted or dtypes.is_float(self.dtype), "only Tensors of floating point dtype can require gradients")
    note_change(self, not wanted)
    if views_are_copies(self):
        leave_base(self)
    if engine.is_tracing():
        StockTensor.requires_grad_(self, wanted)
    elif wanted:
        _thaw(self)
    else:
        _freeze(self)
    return self


def _freeze(leaf: Tensor) -> None:
    """OneFlow drops the node here, but it has the leaf's hooks, and recorded graphs end in it."""
    if graph.node_of(leaf):
        state_of(leaf).frozen = graph.stand_in(graph.edge_of(leaf)), inner_of(leaf)
    StockTensor.requires_grad_(leaf, False)


def _thaw(leaf: Tensor) -> None:
    StockTensor.requires_grad_(leaf, True)
    if (own := leaf._state) is not None and own.frozen is not None:
        (holder, inner), own.frozen = own.frozen, None
        if inner == inner_of(leaf):
            graph.put_at(leaf, graph.edge_of(holder))
            graph.describe_leaf_anew(leaf)  # `.data` may have been set since
    ensure_node(leaf)


def _show_grad(self: Tensor, gradient: Tensor) -> Tensor:
    state_of(self).grad = _stock_grad(self), gradient
    if not gradient.is_sparse:
        mark_shared(gradient)  # the leaf holds this very memory
        state_of(gradient).gradient_of = weakref.ref(self)
    return gradient


def _get_grad(self: Tensor) -> Tensor | None:
    held, own = _stock_grad(self), self._state
    if own is not None and own.grad is not None:
        held_then, shown = own.grad
        if held is held_then:
            return shown
        if held is not None and shown.is_sparse:  # OneFlow's own pass has put a dense gradient beside it
            with no_grad():
                held.add_(shown)
        own.grad = None
    return None if held is None else _show_grad(self, held)


def _set_grad(self: Tensor, gradient: Tensor | None) -> None:
    if gradient is not None:
        require(gradient is not self, "can't assign Variable as its own grad")
        tensor_argument(gradient, "grad")
        if gradient.dtype is not self.dtype or gradient.shape != self.shape or gradient.is_cuda != self.is_cuda:
            raise RuntimeError(
                f"attempting to assign a gradient of size {list(gradient.shape)} and dtype {gradient.dtype} to a "
                f"tensor of size {list(self.shape)} and dtype {self.dtype}. They must match, and so must the device."
            )
    if gradient is None:
        StockTensor.grad.__set__(self, None)
        if self._state is not None:
            self._state.grad = None
        return
    if (node := graph.node_of(self)) and graph.is_leaf(node):
        graph.set_gradient(node, None if gradient.is_sparse else gradient)
        if gradient.is_sparse:  # only Python can add to it
            notes_for(ensure_node(self))
    _show_grad(self, gradient)


def _get_data(self: Tensor) -> Tensor:
    data = self.detach()
    state_of(data).counter = Memory()
    return data


def _replace_leaf(self: Tensor, new: Tensor) -> None:
    """A graph that was recorded earlier still ends in the old node, which passes its gradients on."""
    edge = graph.edge_of(self) if graph.node_of(self) else None
    StockTensor.requires_grad_(new, self.requires_grad)
    exchange(self, new)
    if edge is not None and self.requires_grad and not engine.is_tracing():
        had_notes, old = notes_of(edge.node) is not None, notes_for(edge)
        if had_notes:
            vars(notes_for(ensure_node(self))).update(vars(old))
        old.heir = weakref.ref(self)


def _set_data(self: Tensor, data: Tensor) -> None:
    if is_emulated(data):
        return replace_data(self, data)
    if is_same_window(self, tensor_argument(data, "data")):
        return
    if self.requires_grad and not dtypes.is_float(data.dtype):
        raise RuntimeError("data set to a tensor that requires gradients must be floating point or complex dtype")
    require(not data.is_sparse, "Attempted to call `variable.set_data(tensor)` with an incompatible tensor type.")
    own, old, new, gradient = state_of(self), bare(self), alias(data), self.grad
    if not is_invalid(self):
        catch_up(self)
    leave_base(self)
    is_alike = (
        (self.shape, self.dtype, self.is_local) == (data.shape, data.dtype, data.is_local)
        and (not self.is_local or self.device == data.device)
    )  # fmt: skip
    require(is_alike or self.is_leaf, "cannot change the shape, dtype or device of a tensor in a graph through .data")
    owner = own.gradient_of() if own.gradient_of else None
    owner = owner if owner is not None and owner.grad is self else None
    if not is_alike:
        self.grad = None
    for reader in living(own.memory.readers) if is_alike else ():
        if isinstance(reader, Saved):
            reader.follow_rebinding(old, new)
        elif isinstance(reader, Guard):
            reader.follow_rebinding(self, new)
    # A compiled nn.Graph holds the C++ tensor, and the address of its memory.
    if not views_are_copies(self) and not views_are_copies(data) and own.graph_role is None:
        exchange_data(self, new)
        if not is_alike and graph.node_of(self):
            graph.describe_leaf_anew(self)
    elif self.is_leaf:
        _replace_leaf(self, new)
        own.graph_role = None
    else:
        with enable_grad():
            become(self, derived("set_data", new, (self, unchanged)))
    for copy in living(own.copies):
        leave_base(copy)
    own.memory, own.copies = memory_of(data), None
    if not is_alike:
        version, own.counter = _version(self), Memory()
        own.counter.earlier = version
    if own.rebinding is not None:
        own.rebinding = own.rebinding.fill(old, bare(self))
    if self.requires_grad and self.is_leaf and not engine.is_tracing():
        ensure_node(self)
    # Module.to() replaces the data first, and converts the gradient afterwards.
    if gradient is not None and gradient.shape == self.shape and gradient.is_local == self.is_local:
        self.grad = gradient if is_alike else gradient.to(self)
    if owner is not None:
        owner.grad = None if self.shape != owner.shape else self if is_alike else self.to(owner)


def _edge_for_hook(tensor: Tensor) -> graph.Edge:
    require(tensor.requires_grad, "cannot register a hook on a tensor that doesn't require gradient")
    catch_up(tensor)
    if not is_dead_end(tensor):
        return ensure_node(tensor)
    _thaw(tensor)  # the hook waits until the view is made a leaf
    edge = graph.edge_of(tensor)
    notes_for(edge)
    _freeze(tensor)
    return edge


def _only_watching_after_a_write(hook: Hook, counter: Memory) -> Hook:
    version = counter.version

    def guarded(gradient: Tensor) -> Tensor | None:
        changed = hook(gradient)
        if counter.version != version and isinstance(changed, Tensor) and not changed.equal(gradient):
            refuse(
                "a hook that changes the gradient of this result, after an in-place op on it",
                "in PyTorch it is a view of a temporary, and loses the hook. Put the hook on a clone() of it",
            )
        return changed

    return guarded


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    edge = _edge_for_hook(self)
    if self._state is not None and self._state.is_view_in_torch and not self.is_leaf:
        hook = _only_watching_after_a_write(hook, self._state.counter)
    require(not edge.output or not engine.is_tracing(), "inside nn.Graph, only an op's first result takes hooks")
    return add_hook(notes_for(edge).tensor_hooks.setdefault(edge.output, {}), hook)


@method
def register_post_accumulate_grad_hook(self: Tensor, hook: Callable[[Tensor], None]) -> RemovableHandle:
    require(self.is_leaf, "post accumulate grad hooks cannot be registered on non-leaf tensors")
    return add_hook(notes_for(_edge_for_hook(self)).accumulation_hooks, hook)


@method
def retain_grad(self: Tensor) -> None:
    require(self.requires_grad, "can't retain_grad on Tensor that has requires_grad=False")
    if has_node(self) and not self.retains_grad:
        catch_up(self)
        state_of(self).retains_grad = True
        edge = graph.edge_of(self)
        notes_for(edge).retaining[edge.output] = weakref.ref(self)


@method
def detach_(self: Tensor) -> Tensor:
    require(base_of(self) is self, "Can't detach views in-place. Use detach() instead.")
    if self.is_leaf:
        return self.requires_grad_(False)
    state_of(self).retains_grad = None  # its old node goes on filling `.grad`
    become(self, bare(self))
    return self


@method
@accelerated
@overridable
def backward_op(
    self: Tensor, gradient: Any = None, retain_graph: Any = None, create_graph: bool = False, inputs: Any = None
) -> None:
    backward(self, gradient, retain_graph, create_graph, inputs=inputs)


def _grad_fn(self: Tensor) -> Node | None:
    return None if self.is_leaf else node_at(graph.edge_of(self))


def _version(self: Tensor) -> int:
    counter = state_of(self).counter
    return (counter.earlier or 0) + (counter.version or 0)


def _make_subclass(cls: type, data: Tensor, require_grad: bool = False) -> Tensor:
    if data.is_sparse or (data._is_stand_in and not is_emulated(data)):
        return data.detach().requires_grad_(require_grad)
    result = data._detached() if is_emulated(data) else alias(data)
    result.__class__ = shown_class(cls)
    return result.requires_grad_(require_grad)


Tensor._make_subclass = staticmethod(_make_subclass)
Tensor.requires_grad = property(views.requires_grad, requires_grad_)
Tensor.is_leaf = property(_is_leaf)
Tensor.grad = Tensor._grad = property(_get_grad, _set_grad, lambda self: _set_grad(self, None))
Tensor.data = property(_get_data, _set_data)
Tensor.grad_fn = property(_grad_fn)
Tensor.output_nr = property(lambda self: 0 if self.is_leaf else graph.edge_of(self).output)
Tensor.retains_grad = property(lambda self: bool(state_of(self).retains_grad))
Tensor._version = property(_version)
Tensor._base = property(lambda self: None if base_of(self) is self else base_of(self))
Tensor._is_view = lambda self: base_of(self) is not self
