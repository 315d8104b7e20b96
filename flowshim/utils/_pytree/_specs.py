"""The structure of a tree, apart from its leaves."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ._nodes import STANDARD_DICT_TYPES, SUPPORTED_NODES, Context, IsLeaf, PyTree, _get_node_type, tree_is_leaf


def _hashable(context: Context) -> object:
    if isinstance(context, (list, tuple)):
        return tuple(map(_hashable, context))
    return context if isinstance(context, (str, int, type)) else None


class TreeSpec:
    def __init__(self, type: Any, context: Context, children_specs: list["TreeSpec"]) -> None:
        self.type, self.context, self.children_specs = type, context, children_specs
        self.num_children = len(children_specs)
        self.num_nodes: int = 1 + sum(child.num_nodes for child in children_specs)
        self.num_leaves: int = 1 if type is None else sum(child.num_leaves for child in children_specs)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TreeSpec):
            return NotImplemented
        return (self.type, self.context, self.children_specs) == (other.type, other.context, other.children_specs)

    def __hash__(self) -> int:
        return hash((self.type, _hashable(self.context), *self.children_specs))

    def __repr__(self, indent: int = 0) -> str:
        if self.type is None:
            return "*"
        children = (",\n" + " " * (indent + 2)).join(child.__repr__(indent + 2) for child in self.children_specs)
        return f"TreeSpec({self.type.__name__}, {self.context}, [{children}])"

    def is_leaf(self) -> bool:
        return self.type is None

    def children(self) -> list["TreeSpec"]:
        return list(self.children_specs)

    def child(self, index: int) -> "TreeSpec":
        return self.children_specs[index]

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of `tree` that stand where this structure has its leaves."""
        if self.type is None:
            return [tree]
        pairs = zip(self.children_specs, self._children_of(tree))
        return [part for spec, child in pairs for part in spec.flatten_up_to(child)]

    def _children_of(self, tree: PyTree) -> list[PyTree]:
        if self.type in STANDARD_DICT_TYPES and type(tree) in STANDARD_DICT_TYPES:
            keys = self.context[1] if self.type is collections.defaultdict else self.context
            if set(keys) != set(tree):
                raise ValueError(f"Node keys mismatch; expected {keys}, but got {list(tree)}.")
            return [tree[key] for key in keys]
        if _get_node_type(tree) is not self.type:
            raise ValueError(f"Node type mismatch; expected {self.type!r}, but got {type(tree)!r}.")
        children, context = SUPPORTED_NODES[self.type].flatten_fn(tree)
        children = list(children)
        if len(children) != self.num_children:
            raise ValueError(f"Node arity mismatch; expected {self.num_children}, but got {len(children)}.")
        if self.type is not collections.deque and context != self.context:
            raise ValueError(f"Node context mismatch for {self.type!r}; expected {self.context}, but got {context}.")
        return children

    def unflatten(self, leaves: Iterable[PyTree]) -> PyTree:
        leaves = list(leaves)
        if len(leaves) != self.num_leaves:
            raise ValueError(f"tree_unflatten got {len(leaves)} leaves for a structure that holds {self.num_leaves}")
        return self._built(iter(leaves))

    def _built(self, leaves: Iterator[PyTree]) -> PyTree:
        if self.type is None:
            return next(leaves)
        children = [child._built(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)


class LeafSpec(TreeSpec):
    def __init__(self) -> None:
        super().__init__(None, None, [])


_LEAF = LeafSpec()


def treespec_leaf() -> LeafSpec:
    return _LEAF


def treespec_tuple(iterable: Iterable[TreeSpec] = (), /) -> TreeSpec:
    return TreeSpec(tuple, None, list(iterable))


def treespec_dict(
    mapping: Mapping[Any, TreeSpec] | Iterable[tuple[Any, TreeSpec]] = (), /, **kwargs: TreeSpec
) -> TreeSpec:
    children = dict(mapping, **kwargs)
    return TreeSpec(dict, list(children), list(children.values()))


def _structure(tree: PyTree, is_leaf: IsLeaf, leaves: list[PyTree]) -> TreeSpec:
    if tree_is_leaf(tree, is_leaf):
        leaves.append(tree)
        return _LEAF
    kind = _get_node_type(tree)
    children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    return TreeSpec(kind, context, [_structure(child, is_leaf, leaves) for child in children])


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[PyTree], TreeSpec]:
    leaves: list[PyTree] = []
    return leaves, _structure(tree, is_leaf, leaves)


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    return _structure(tree, is_leaf, [])


def tree_unflatten(leaves: Iterable[PyTree], treespec: TreeSpec) -> PyTree:
    if not isinstance(treespec, TreeSpec):
        raise TypeError(f"tree_unflatten expects a TreeSpec, but got {type(treespec)}")
    return treespec.unflatten(leaves)
