"""Nested containers as a list of leaves and a description of their structure, which libraries use."""

# ruff: noqa: F401
from ._dumps import treespec_dumps, treespec_loads, treespec_pprint
from ._maps import (
    _broadcast_to_and_flatten,
    arg_tree_leaves,
    key_get,
    keystr,
    map_only,
    tree_all,
    tree_all_only,
    tree_any,
    tree_any_only,
    tree_flatten_with_path,
    tree_iter,
    tree_leaves,
    tree_leaves_with_path,
    tree_map,
    tree_map_,
    tree_map_only,
    tree_map_only_,
    tree_map_with_path,
)  # fmt: skip
from ._nodes import (
    BUILTIN_TYPES,
    SERIALIZED_TYPE_TO_PYTHON_TYPE,
    STANDARD_DICT_TYPES,
    SUPPORTED_NODES,
    SUPPORTED_SERIALIZED_TYPES,
    ConstantNode,
    Context,
    GetAttrKey,
    KeyEntry,
    KeyPath,
    MappingKey,
    NodeDef,
    PyTree,
    SequenceKey,
    _deregister_pytree_node,
    _dict_flatten,
    _dict_flatten_with_keys,
    _dict_unflatten,
    _get_node_type,
    _list_flatten,
    _list_flatten_with_keys,
    _list_unflatten,
    _namedtuple_flatten,
    _namedtuple_unflatten,
    _ordereddict_unflatten,
    _register_namedtuple,
    _tuple_unflatten,
    is_namedtuple,
    is_namedtuple_class,
    is_namedtuple_instance,
    is_structseq,
    is_structseq_class,
    is_structseq_instance,
    register_constant,
    register_dataclass,
    register_pytree_node,
    tree_is_leaf,
)  # fmt: skip
from ._specs import (
    LeafSpec,
    TreeSpec,
    tree_flatten,
    tree_structure,
    tree_unflatten,
    treespec_dict,
    treespec_leaf,
    treespec_tuple,
)  # fmt: skip

PyTreeSpec, _is_leaf, _is_namedtuple_instance = TreeSpec, tree_is_leaf, is_namedtuple_instance
_register_pytree_node = _private_register_pytree_node = register_pytree_node
_tuple_flatten, _tuple_flatten_with_keys = _list_flatten, _list_flatten_with_keys
_ordereddict_flatten, _ordereddict_flatten_with_keys = _dict_flatten, _dict_flatten_with_keys
