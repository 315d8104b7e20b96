"""Which types are containers, and how each comes apart."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from ..._backend import flow

Context: TypeAlias = Any
PyTree: TypeAlias = Any
IsLeaf = Callable[[PyTree], bool] | None
Flat = tuple[list[PyTree], Context]
_Key = TypeVar("_Key", bound=Hashable)
_Item = TypeVar("_Item")


class KeyEntry(Protocol):
    def get(self, parent: Any, /) -> Any: ...


KeyPath = tuple[KeyEntry, ...]
FlatWithKeys = tuple[list[tuple[KeyEntry, PyTree]], Context]


@dataclasses.dataclass(frozen=True)
class SequenceKey(Generic[_Item]):
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Sequence[_Item]) -> _Item:
        return sequence[self.idx]


@dataclasses.dataclass(frozen=True)
class MappingKey(Generic[_Key, _Item]):
    key: _Key

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Mapping[_Key, _Item]) -> _Item:
        return mapping[self.key]


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: object) -> object:
        return getattr(obj, self.name)


@dataclasses.dataclass(frozen=True)
class ConstantNode:
    value: object


class NodeDef(NamedTuple):
    type: object
    flatten_fn: Callable[[PyTree], Flat]
    unflatten_fn: Callable[[list[PyTree], Context], PyTree]
    flatten_with_keys_fn: Callable[[PyTree], FlatWithKeys] | None


class SerializeNodeDef(NamedTuple):
    typ: object
    serialized_type_name: str | None
    to_dumpable_context: Callable[[Context], object] | None
    from_dumpable_context: Callable[[Any], Context] | None


SUPPORTED_NODES: dict[object, NodeDef] = {}
SUPPORTED_SERIALIZED_TYPES: dict[object, SerializeNodeDef] = {}
SERIALIZED_TYPE_TO_PYTHON_TYPE: dict[str, object] = {}
STANDARD_DICT_TYPES = frozenset({dict, collections.OrderedDict, collections.defaultdict})
BUILTIN_TYPES = frozenset({tuple, list, collections.namedtuple, collections.deque, *STANDARD_DICT_TYPES})


def register_pytree_node(
    cls: object,
    flatten_fn: Callable[[PyTree], Flat],
    unflatten_fn: Callable[[list[PyTree], Context], PyTree],
    *,
    serialized_type_name: str | None = None,
    to_dumpable_context: Callable[[Context], object] | None = None,
    from_dumpable_context: Callable[[Any], Context] | None = None,
    flatten_with_keys_fn: Callable[[PyTree], FlatWithKeys] | None = None,
) -> None:
    if (to_dumpable_context is None) != (from_dumpable_context is None):
        raise ValueError(f"{cls} needs both to_dumpable_context and from_dumpable_context, or neither")
    SUPPORTED_NODES[cls] = NodeDef(cls, flatten_fn, unflatten_fn, flatten_with_keys_fn)
    _register_name(SerializeNodeDef(cls, serialized_type_name, to_dumpable_context, from_dumpable_context))


def _register_name(entry: SerializeNodeDef) -> None:
    SUPPORTED_SERIALIZED_TYPES[entry.typ] = entry
    if entry.serialized_type_name is not None:
        SERIALIZED_TYPE_TO_PYTHON_TYPE[entry.serialized_type_name] = entry.typ


def _register_namedtuple(cls: type, *, serialized_type_name: str) -> None:
    _register_name(SerializeNodeDef(cls, serialized_type_name, None, None))


def _deregister_pytree_node(cls: type) -> None:
    del SUPPORTED_NODES[cls]
    SERIALIZED_TYPE_TO_PYTHON_TYPE.pop(SUPPORTED_SERIALIZED_TYPES.pop(cls).serialized_type_name or "", None)


def register_constant(cls: type) -> None:
    """Its instances are part of a structure, and no leaves."""
    register_pytree_node(
        cls,
        lambda value: ([], ConstantNode(value)),
        lambda _, context: context.value,
        flatten_with_keys_fn=lambda value: ([], ConstantNode(value)),
    )


def register_dataclass(
    cls: type,
    *,
    field_names: list[str] | None = None,
    drop_field_names: list[str] | None = None,
    serialized_type_name: str | None = None,
) -> None:
    """Fields that hold None are no leaves."""
    dropped = drop_field_names or []
    names = field_names or [field.name for field in dataclasses.fields(cls) if field.init and field.name not in dropped]

    def flatten(value: object) -> Flat:
        present = [name for name in names if getattr(value, name) is not None]
        return [getattr(value, name) for name in present], [present, [n for n in names if n not in present]]

    def with_keys(value: object) -> FlatWithKeys:
        children, context = flatten(value)
        return list(zip(map(GetAttrKey, context[0]), children)), context

    def unflatten(children: Iterable[PyTree], context: Context) -> PyTree:
        return cls(**dict(zip(context[0], children)), **dict.fromkeys(context[1]))

    register_pytree_node(
        cls, flatten, unflatten, serialized_type_name=serialized_type_name, flatten_with_keys_fn=with_keys
    )


def is_structseq_class(cls: object) -> bool:
    """As the named results of ops are, and such tuples of Python's as os.stat_result."""
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "n_sequence_fields")


def is_namedtuple_class(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields") and not is_structseq_class(cls)


def is_structseq_instance(obj: object) -> bool:
    return is_structseq_class(type(obj))


def is_namedtuple_instance(obj: object) -> bool:
    return is_namedtuple_class(type(obj))


def is_structseq(obj: object) -> bool:
    return is_structseq_class(obj) or is_structseq_instance(obj)


def is_namedtuple(obj: object) -> bool:
    return is_namedtuple_class(obj) or is_namedtuple_instance(obj)


def _get_node_type(tree: PyTree) -> object:
    kind = type(tree)
    if kind in SUPPORTED_NODES or not isinstance(tree, tuple) or not hasattr(kind, "_fields"):
        return kind
    if is_namedtuple_class(kind):
        return collections.namedtuple
    _register_sequence(kind, lambda items, _: tuple.__new__(kind, items), None)  # the result of an op
    return kind


def tree_is_leaf(tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return (is_leaf is not None and is_leaf(tree)) or _get_node_type(tree) not in SUPPORTED_NODES


def _list_flatten(items: Iterable[PyTree]) -> Flat:
    return list(items), None


def _list_flatten_with_keys(items: Iterable[PyTree]) -> FlatWithKeys:
    return [(SequenceKey(index), item) for index, item in enumerate(items)], None


def _list_unflatten(values: Iterable[PyTree], context: Context) -> list[PyTree]:
    return list(values)


def _tuple_unflatten(values: Iterable[PyTree], context: Context) -> tuple[PyTree, ...]:
    return tuple(values)


def _dict_flatten(mapping: Mapping[object, PyTree]) -> Flat:
    return list(mapping.values()), list(mapping.keys())


def _dict_flatten_with_keys(mapping: Mapping[object, PyTree]) -> FlatWithKeys:
    return [(MappingKey(key), value) for key, value in mapping.items()], list(mapping.keys())


def _dict_unflatten(values: Iterable[PyTree], context: Context) -> dict[object, PyTree]:
    return dict(zip(context, values))


def _ordereddict_unflatten(values: Iterable[PyTree], context: Context) -> dict[object, PyTree]:
    return collections.OrderedDict(zip(context, values))


def _namedtuple_flatten(items: NamedTuple) -> Flat:
    return list(items), type(items)


def _namedtuple_unflatten(values: Iterable[PyTree], context: Context) -> PyTree:
    return context(*values)


def _register_builtin(
    kind: Any, with_keys: Callable[[PyTree], FlatWithKeys], unflatten: Callable[[list[PyTree], Context], PyTree]
) -> None:
    def flatten(tree: PyTree) -> Flat:
        pairs, context = with_keys(tree)
        return [child for _, child in pairs], context

    name = f"{kind.__module__}.{kind.__name__}"
    quick = _dict_flatten if with_keys is _dict_flatten_with_keys else flatten
    register_pytree_node(kind, quick, unflatten, serialized_type_name=name, flatten_with_keys_fn=with_keys)


def _register_sequence(kind: type, unflatten: Callable[[list[PyTree], Context], PyTree], name: str | None) -> None:
    register_pytree_node(
        kind, _list_flatten, unflatten, serialized_type_name=name, flatten_with_keys_fn=_list_flatten_with_keys
    )


_register_sequence(list, _list_unflatten, "builtins.list")
_register_sequence(tuple, _tuple_unflatten, "builtins.tuple")
_register_sequence(flow.Size, _tuple_unflatten, None)
_register_builtin(dict, _dict_flatten_with_keys, _dict_unflatten)
_register_builtin(collections.OrderedDict, _dict_flatten_with_keys, _ordereddict_unflatten)
_register_builtin(
    collections.defaultdict,
    lambda mapping: (_dict_flatten_with_keys(mapping)[0], [mapping.default_factory, list(mapping)]),
    lambda values, context: collections.defaultdict(context[0], zip(context[1], values)),
)
_register_builtin(collections.deque, lambda items: (_list_flatten_with_keys(items)[0], items.maxlen), collections.deque)
_register_builtin(
    collections.namedtuple,
    lambda items: (list(zip(map(GetAttrKey, items._fields), items)), type(items)),
    _namedtuple_unflatten,
)
