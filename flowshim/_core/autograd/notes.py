"""What a program has attached to a node: hooks, and tensors that want its gradient."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

from ..._backend import engine, graph
from ..._backend.objects import StockTensor, exchange
from ..errors import require
from ..raw import is_dense
from ..state import context
from ..tensor import Tensor, state_of

Hooks = dict[int, Callable[..., Any]]
_has_own_flag = StockTensor.requires_grad.__get__
_stock_grad = StockTensor.grad.__get__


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


def add_hook(hooks: Hooks, hook: Callable[..., Any]) -> RemovableHandle:
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


def through_hooks(hooks: Hooks, gradient: Tensor | None) -> Tensor | None:
    for hook in list(hooks.values()):
        changed = hook(gradient)
        if changed is not None:
            require(
                isinstance(changed, Tensor),
                f"expected Variable, but hook returned '{type(changed).__name__}'",
                TypeError,
            )
            if gradient is None:
                raise RuntimeError("can't replace a None gradient with a non-None value")
            require(changed.shape == gradient.shape, "hook has changed the size of value")
            require(changed.dtype is gradient.dtype, "hook has changed the type of value")
            require(changed.is_cuda == gradient.is_cuda, "hook has changed the device of value")
            gradient = changed
    return gradient


class Notes:
    """OneFlow holds it as a hook. So it lives as long as the node, and the plugin leaves the node to Python."""

    def __init__(self) -> None:
        self.tensor_hooks: dict[int, Hooks] = {}  # for each output
        self.retaining: dict[int, weakref.ref[Tensor]] = {}
        self.before: Hooks = {}
        self.after: Hooks = {}
        self.accumulation_hooks: Hooks = {}
        self.metadata: dict[Any, Any] = {}
        self.heir: weakref.ref[Tensor] | None = None  # a leaf that has left this node, and still gets its gradients
        self._last: tuple[Tensor, Tensor | None] | None = None

    def __call__(self, gradient: Tensor) -> Tensor | None:
        """Only for OneFlow's own pass, which calls a hook each time that it reads the gradient."""
        if context.passes or not self.tensor_hooks.get(0):
            return gradient
        if self._last is None or self._last[0] is not gradient:
            self._last = gradient, through_hooks(self.tensor_hooks[0], gradient)
        return self._last[1]


_NOTES: weakref.WeakValueDictionary[int, Notes] = weakref.WeakValueDictionary()
_LEAVES: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def notes_of(node: int) -> Notes | None:
    return _NOTES.get(graph.first_output(node))


def notes_for(edge: graph.Edge) -> Notes:
    notes = notes_of(edge.node)
    if notes is None:
        notes = _NOTES[graph.first_output(edge.node)] = Notes()
        StockTensor.register_hook(graph.stand_in(edge._replace(output=0)), notes)
    return notes


def ensure_node(tensor: Tensor) -> graph.Edge:
    """For a tensor that requires a gradient."""
    node = graph.node_of(tensor)
    if not node:
        gradient = tensor.grad
        node = graph.add_leaf_node(tensor)
        if gradient is not None:
            tensor.grad = gradient
    edge = graph.edge_of(tensor)
    if graph.is_leaf(node) and not engine.is_tracing():
        if leaf_of(node, None) is None:  # a saved tensor that is read back stands at the same node
            _LEAVES[node] = tensor
        if not is_dense(tensor):  # its gradient takes its layout, which only Python knows
            notes_for(edge)
    return edge


def _watch_leaf_node(holder: Tensor) -> None:
    """The tensor is about to leave it. Notes make Python see to a gradient that arrives there later."""
    if (node := graph.node_of(holder)) and graph.is_leaf(node) and notes_of(node) is None:
        edge, was_frozen = graph.edge_of(holder), graph.is_frozen(node)
        twin = StockTensor.requires_grad_(graph.stand_in(edge), True)  # OneFlow refuses hooks otherwise
        notes_for(edge)
        StockTensor.requires_grad_(twin, not was_frozen)


def become(tensor: Tensor, value: Tensor) -> None:
    """`tensor` takes over a fresh value, with its place in the graph. Its hooks stay at the old place."""
    own = state_of(tensor)
    owner = own.gradient_of() if own.gradient_of else None
    owner = owner if owner is not None and owner.grad is tensor else None
    if own.retains_grad and (notes := notes_of(graph.node_of(tensor))) is not None:
        notes.retaining.pop(graph.edge_of(tensor).output, None)
    gradient = None if engine.is_tracing() or _stock_grad(tensor) is None else tensor.grad
    if _has_own_flag(value) and not engine.is_tracing():
        _watch_leaf_node(own.frozen[0] if own.frozen else tensor)
    exchange(tensor, value)
    if gradient is not None:  # a leaf that joins a graph keeps what it has gathered
        own.grad = _stock_grad(tensor), gradient
    own.frozen = None
    if own.retains_grad and _has_own_flag(tensor):
        edge = graph.edge_of(tensor)
        notes_for(edge).retaining[edge.output] = weakref.ref(tensor)
    else:
        own.retains_grad = None
    if owner is not None and owner.shape == tensor.shape:
        owner.grad = tensor


def has_joined_a_graph(node: int) -> bool:
    """Whether the tensor that this leaf's node was made for has since been written to with a computed value."""
    tensor = _LEAVES.get(node)
    return tensor is not None and bool(now := graph.node_of(tensor)) and not graph.is_leaf(now)


def leaf_of(node: int, notes: Notes | None) -> Tensor | None:
    """None if it is gone, or if only OneFlow's own functions have handled it."""
    if notes is not None and notes.heir is not None:
        return notes.heir()
    leaf = _LEAVES.get(node)
    if leaf is None:
        return None
    frozen = leaf._state and leaf._state.frozen
    return leaf if graph.node_of(frozen[0] if frozen else leaf) == node else None
