"""Walks over the leaves of trees."""

import functools
from collections.abc import Callable, Iterator
from types import UnionType
from typing import Any

from ._nodes import SUPPORTED_NODES, IsLeaf, KeyPath, PyTree, _get_node_type, tree_is_leaf
from ._specs import TreeSpec, tree_flatten, tree_structure

Choice = type | tuple[type, ...] | UnionType | Callable[[Any], bool]
Mapper = Callable[[Any], object]


def tree_iter(tree: PyTree, is_leaf: IsLeaf = None) -> Iterator[PyTree]:
    if tree_is_leaf(tree, is_leaf):
        yield tree
        return
    for child in SUPPORTED_NODES[_get_node_type(tree)].flatten_fn(tree)[0]:
        yield from tree_iter(child, is_leaf)


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[PyTree]:
    return list(tree_iter(tree, is_leaf))


def arg_tree_leaves(*args: PyTree, **kwargs: PyTree) -> list[PyTree]:
    return tree_leaves((args, kwargs))


def tree_map(func: Callable[..., object], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    return spec.unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)))


def tree_map_(func: Callable[..., object], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    for arguments in zip(leaves, *map(spec.flatten_up_to, rests)):
        func(*arguments)
    return tree


def _is_chosen(choice: Choice, leaf: object) -> bool:
    return isinstance(leaf, choice) if isinstance(choice, (type, tuple, UnionType)) else choice(leaf)


def map_only(choice: Choice, /) -> Callable[[Mapper], Mapper]:
    if not callable(choice) and not isinstance(choice, (tuple, UnionType)):
        raise TypeError("Argument must be a type, a tuple of types, or a callable.")
    return lambda func: functools.wraps(func)(lambda leaf: func(leaf) if _is_chosen(choice, leaf) else leaf)


def tree_map_only(choice: Choice, /, func: Mapper, tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    return tree_map(map_only(choice)(func), tree, is_leaf=is_leaf)


def tree_map_only_(choice: Choice, /, func: Mapper, tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    return tree_map_(map_only(choice)(func), tree, is_leaf=is_leaf)


def tree_all(pred: Mapper, tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_iter(tree, is_leaf)))


def tree_any(pred: Mapper, tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_iter(tree, is_leaf)))


def tree_all_only(choice: Choice, /, pred: Mapper, tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(pred(leaf) for leaf in tree_iter(tree, is_leaf) if _is_chosen(choice, leaf))


def tree_any_only(choice: Choice, /, pred: Mapper, tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(pred(leaf) for leaf in tree_iter(tree, is_leaf) if _is_chosen(choice, leaf))


def _with_paths(path: KeyPath, tree: PyTree, is_leaf: IsLeaf) -> Iterator[tuple[KeyPath, PyTree]]:
    if tree_is_leaf(tree, is_leaf):
        yield path, tree
        return
    with_keys = SUPPORTED_NODES[_get_node_type(tree)].flatten_with_keys_fn
    if with_keys is None:
        raise ValueError(f"{type(tree)} was registered without a flatten_with_keys_fn, so its parts have no paths")
    for key, child in with_keys(tree)[0]:
        yield from _with_paths((*path, key), child, is_leaf)


def tree_leaves_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, PyTree]]:
    return list(_with_paths((), tree, is_leaf))


def tree_flatten_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[tuple[KeyPath, PyTree]], TreeSpec]:
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(func: Callable[..., object], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    pairs, spec = tree_flatten_with_path(tree, is_leaf)
    return spec.unflatten(func(*pair, *others) for pair, *others in zip(pairs, *map(spec.flatten_up_to, rests)))


def keystr(kp: KeyPath) -> str:
    return "".join(map(str, kp))


def key_get(obj: object, kp: KeyPath) -> object:
    return functools.reduce(lambda parent, key: key.get(parent), kp, obj)


def _broadcast_to_and_flatten(tree: PyTree, treespec: TreeSpec, is_leaf: IsLeaf = None) -> list[PyTree] | None:
    """Each leaf, as often as `treespec` has leaves below its place. None if `tree` is no top part of that."""
    leaves, top = tree_flatten(tree, is_leaf)
    try:
        parts = top.flatten_up_to(treespec.unflatten([0] * treespec.num_leaves))
    except ValueError:
        return None
    return [leaf for leaf, part in zip(leaves, parts) for _ in tree_iter(part)]
