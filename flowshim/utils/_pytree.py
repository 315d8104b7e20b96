"""Nested containers as a list of leaves and a description of their structure, which libraries use."""

import collections
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import UnionType
from typing import Any, NamedTuple, TypeAlias

Context: TypeAlias = Any
PyTree: TypeAlias = Any
IsLeaf = Callable[[Any], bool] | None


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
register_pytree_node(
    collections.defaultdict,
    lambda d: (d.values(), [d.default_factory, list(d)]),
    lambda values, context: collections.defaultdict(context[0], zip(context[1], values)),
)
register_pytree_node(collections.deque, lambda items: (items, items.maxlen), collections.deque)
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_NAMED_TUPLE = NodeDef(lambda items: (items, type(items)), lambda items, kind: kind(*items))


def _node(kind: Any) -> NodeDef | None:
    return SUPPORTED_NODES.get(kind, _NAMED_TUPLE if issubclass(kind, tuple) and hasattr(kind, "_fields") else None)


@dataclass
class TreeSpec:
    type: Any = None
    context: Any = None
    children_specs: list["TreeSpec"] = field(default_factory=list)

    @property
    def num_leaves(self) -> int:
        return 1 if self.type is None else sum(child.num_leaves for child in self.children_specs)

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of `tree` that stand where this structure has its leaves."""
        if self.type is None:
            return [tree]
        pairs = zip(self.children_specs, self._children_of(tree))
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]

    def _children_of(self, tree: PyTree) -> list[PyTree]:
        if self.type in _DICTS and type(tree) in _DICTS:
            keys = self.context[1] if self.type is collections.defaultdict else self.context
            if set(keys) != set(tree):
                raise ValueError(f"Node keys mismatch; expected {keys}, but got {list(tree)}.")
            return [tree[key] for key in keys]
        node = _node(type(tree))
        if node is None or type(tree) is not self.type:
            raise ValueError(f"Node type mismatch; expected {self.type!r}, but got {type(tree)!r}.")
        children, context = node.flatten_fn(tree)
        children = list(children)
        if len(children) != len(self.children_specs):
            raise ValueError(f"Node arity mismatch; expected {len(self.children_specs)}, but got {len(children)}.")
        if self.type is not collections.deque and context != self.context:
            raise ValueError(f"Node context mismatch for {self.type!r}; expected {self.context}, but got {context}.")
        return children

    def build(self, leaves: Iterator[Any]) -> Any:
        node = self.type and _node(self.type)
        return (
            node.unflatten_fn([child.build(leaves) for child in self.children_specs], self.context)
            if node
            else next(leaves)
        )


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    node = None if is_leaf and is_leaf(tree) else _node(type(tree))
    if node is None:
        return [tree], TreeSpec()
    children, context = node.flatten_fn(tree)
    parts = [tree_flatten(child, is_leaf) for child in children]
    return [leaf for leaves, _ in parts for leaf in leaves], TreeSpec(type(tree), context, [spec for _, spec in parts])


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    leaves = list(leaves)
    if len(leaves) != treespec.num_leaves:
        raise ValueError(f"tree_unflatten got {len(leaves)} leaves for a structure that holds {treespec.num_leaves}")
    return treespec.build(iter(leaves))


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    return tree_unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)), spec)


def tree_map_only(
    kind: type | tuple[type, ...] | UnionType | Callable[[Any], bool],
    func: Callable[[Any], Any],
    tree: PyTree,
    is_leaf: IsLeaf = None,
) -> PyTree:
    def is_chosen(leaf: object) -> bool:
        return isinstance(leaf, kind) if isinstance(kind, (type, tuple, UnionType)) else kind(leaf)

    return tree_map(lambda leaf: func(leaf) if is_chosen(leaf) else leaf, tree, is_leaf=is_leaf)
