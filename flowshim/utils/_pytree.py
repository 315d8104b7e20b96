"""Nested containers as a list of leaves and a description of their structure, which libraries use."""

import collections
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Context = PyTree = Any


class NodeDef(NamedTuple):
    flatten_fn: Callable[[Any], tuple[Any, Any]]
    unflatten_fn: Callable[[Any, Any], Any]


SUPPORTED_NODES: dict[type, NodeDef] = {}


def register_pytree_node(cls: type, flatten_fn: Any, unflatten_fn: Any, **_: Any) -> None:
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn)


_register_pytree_node = register_pytree_node


def _register_builtin(kind: Any) -> None:
    if issubclass(kind, dict):
        register_pytree_node(kind, lambda d: (d.values(), list(d)), lambda values, keys: kind(zip(keys, values)))
    else:
        register_pytree_node(kind, lambda items: (items, None), lambda items, _: kind(items))


for _kind in (list, tuple, dict, collections.OrderedDict):
    _register_builtin(_kind)
_NAMED_TUPLE = NodeDef(lambda items: (items, type(items)), lambda items, kind: kind(*items))


def _node(kind: Any) -> NodeDef | None:
    return SUPPORTED_NODES.get(kind, _NAMED_TUPLE if issubclass(kind, tuple) and hasattr(kind, "_fields") else None)


@dataclass
class TreeSpec:
    type: Any = None
    context: Any = None
    children_specs: list["TreeSpec"] = field(default_factory=list)

    def build(self, leaves: Iterator[Any]) -> Any:
        node = self.type and _node(self.type)
        return (
            node.unflatten_fn([child.build(leaves) for child in self.children_specs], self.context)
            if node
            else next(leaves)
        )


def tree_flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], TreeSpec]:
    node = None if is_leaf and is_leaf(tree) else _node(type(tree))
    if node is None:
        return [tree], TreeSpec()
    children, context = node.flatten_fn(tree)
    parts = [tree_flatten(child, is_leaf) for child in children]
    return [leaf for leaves, _ in parts for leaf in leaves], TreeSpec(type(tree), context, [spec for _, spec in parts])


def tree_unflatten(leaves: Any, treespec: TreeSpec) -> Any:
    return treespec.build(iter(leaves))


def tree_leaves(tree: Any) -> list[Any]:
    return tree_flatten(tree)[0]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any) -> Any:
    leaves, spec = tree_flatten(tree)
    return tree_unflatten(map(func, leaves, *map(tree_leaves, rests)), spec)


def tree_map_only(kind: Any, func: Callable[[Any], Any], tree: Any) -> Any:
    return tree_map(lambda leaf: func(leaf) if isinstance(leaf, kind) else leaf, tree)
