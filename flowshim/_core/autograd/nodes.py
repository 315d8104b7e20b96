"""`grad_fn`: a node of the graph, as programs see it."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..._backend import graph
from ..tensor import Tensor
from .derivatives import derivative_of
from .notes import RemovableHandle, add_hook, leaf_of, notes_for, notes_of

Item = TypeVar("Item")
_LEAF = "AccumulateGrad"


def name_of(node: int) -> str:
    if graph.is_leaf(node):
        return _LEAF
    derivative = derivative_of(node)
    name = graph.name_of(node) if derivative is None else derivative.name
    if derivative is not None and name.endswith(("Backward", "CopySlices")):
        return name
    words = name.removeprefix("view::").removesuffix("_backward").removesuffix("Backward").split("_")
    return "".join(word[:1].upper() + word[1:] for word in words) + "Backward0"


def spread(node: int, items: Sequence[Item]) -> tuple[list[Item | None], Sequence[int]]:
    """One item for each input of the op, from one for each that the node knows; and where the latter are."""
    derivative = derivative_of(node)
    if derivative is None:
        return list(items), range(len(items))
    by_place = dict(zip(derivative.places, items))
    return [by_place.get(place) for place in range(derivative.arity)], derivative.places


class Node:
    __module__ = "flowshim.autograd.graph"

    def __init__(self, edge: graph.Edge) -> None:
        self._edge, self._holder = edge, graph.stand_in(edge)

    def name(self) -> str:
        name = type(self).__name__
        return f"torch::autograd::{name}" if name in (_LEAF, "CopySlices") else name

    @property
    def next_functions(self) -> tuple[tuple["Node | None", int], ...]:
        edges, _ = spread(self._edge.node, graph.edges_from(self._edge.node))
        dead_ends = getattr(derivative_of(self._edge.node), "dead_ends", ())
        return tuple(
            (None, 0) if edge is None or place in dead_ends else (node_at(edge), edge.output)
            for place, edge in enumerate(edges)
        )

    @property
    def metadata(self) -> dict[Any, Any]:
        return notes_for(self._edge).metadata

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return add_hook(notes_for(self._edge).after, hook)

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return add_hook(notes_for(self._edge).before, hook)

    def __getattr__(self, name: str) -> Any:
        """A leaf's node has `variable`, and that of a Function has what its context has."""
        node = self._edge.node
        if name == "variable" and graph.is_leaf(node):
            leaf: Tensor | None = leaf_of(node, notes_of(node))
            return leaf
        function_context = getattr(derivative_of(node), "context", None)
        if function_context is None or name.startswith("__"):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return getattr(function_context, name)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} object at {self._edge.node:#x}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and other._edge.node == self._edge.node

    def __hash__(self) -> int:
        return hash(self._edge.node)


@functools.cache
def _class_named(name: str) -> type[Node]:
    return type(name, (Node,), {})


_SHOWN: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()


def node_at(edge: graph.Edge) -> Node:
    node = _SHOWN.get(edge.node)
    if node is None:
        node = _SHOWN[edge.node] = _class_named(name_of(edge.node))(edge)
    return node
