"""A structure as text, in PyTorch's JSON format."""

import collections
import importlib
import json
from typing import Any

from ._nodes import SERIALIZED_TYPE_TO_PYTHON_TYPE, SUPPORTED_SERIALIZED_TYPES, Context
from ._specs import TreeSpec, treespec_leaf

_PROTOCOL = 1


def _name_of(kind: object) -> str:
    entry = SUPPORTED_SERIALIZED_TYPES.get(kind)
    if entry is None or entry.serialized_type_name is None:
        raise NotImplementedError(f"{kind} was registered without a serialized_type_name")
    return entry.serialized_type_name


def _type_named(name: str) -> object:
    if name not in SERIALIZED_TYPE_TO_PYTHON_TYPE:
        raise NotImplementedError(f"no type is registered under the serialized_type_name {name}")
    return SERIALIZED_TYPE_TO_PYTHON_TYPE[name]


def _dump_context(kind: object, context: Context) -> object:
    if kind is collections.namedtuple:
        return _name_of(context)
    if kind is collections.defaultdict:
        factory, keys = context
        names = {"default_factory_module": factory.__module__, "default_factory_name": factory.__qualname__}
        return {**names, "dict_context": keys}
    return (SUPPORTED_SERIALIZED_TYPES[kind].to_dumpable_context or json.dumps)(context)


def _load_context(kind: object, dumped: Any) -> Context:
    if kind is collections.namedtuple:
        return _type_named(dumped)
    if kind is collections.defaultdict:
        module = importlib.import_module(dumped["default_factory_module"])
        return [getattr(module, dumped["default_factory_name"]), dumped["dict_context"]]
    return (SUPPORTED_SERIALIZED_TYPES[kind].from_dumpable_context or json.loads)(dumped)


def _dump(spec: TreeSpec) -> dict[str, object]:
    if spec.is_leaf():
        return {"type": None, "context": None, "children_spec": []}
    name, context = _name_of(spec.type), _dump_context(spec.type, spec.context)
    return {"type": name, "context": context, "children_spec": list(map(_dump, spec.children_specs))}


def _load(dumped: dict[str, Any]) -> TreeSpec:
    if dumped["type"] is None:
        return treespec_leaf()
    kind = _type_named(dumped["type"])
    return TreeSpec(kind, _load_context(kind, dumped["context"]), list(map(_load, dumped["children_spec"])))


def _check_protocol(protocol: int | None) -> None:
    if protocol not in (None, _PROTOCOL):
        raise ValueError(f"Unknown protocol {protocol}. Available protocols: [{_PROTOCOL}]")


def treespec_dumps(treespec: TreeSpec, protocol: int | None = None) -> str:
    _check_protocol(protocol)
    return json.dumps([_PROTOCOL, _dump(treespec)])


def treespec_loads(serialized: str) -> TreeSpec:
    protocol, dumped = json.loads(serialized)
    _check_protocol(protocol)
    return _load(dumped)


class _Star:
    def __repr__(self) -> str:
        return "*"


def treespec_pprint(treespec: TreeSpec) -> str:
    return repr(treespec.unflatten([_Star()] * treespec.num_leaves))
