"""Copies of modules that keep their Python values, and share their tensors."""

import collections
from types import MethodType
from typing import Any, TypeVar

from ..nn import Module
from ._module import CompiledModule

T = TypeVar("T")


def copied(value: T, memo: dict[int, Any], whole: bool = False) -> T:
    """`memo` maps ids to what stands for them in the copy. Compiled modules are shared, unless the copy is `whole`."""
    found: Any = value
    if id(value) in memo:
        return memo[id(value)]
    if isinstance(found, Module) and (whole or not isinstance(found, CompiledModule)):
        twin = memo[id(value)] = object.__new__(type(found))
        twin.__dict__.update({name: copied(member, memo, whole) for name, member in vars(found).items()})
        return twin
    if isinstance(found, MethodType) and isinstance(found.__self__, Module):
        found = MethodType(found.__func__, copied(found.__self__, memo, whole))
    elif type(found) in (dict, collections.OrderedDict):
        items, found = found.items(), memo.setdefault(id(value), type(found)())
        found.update({key: copied(item, memo, whole) for key, item in items})
    elif type(found) in (list, tuple, set):
        found = type(found)([copied(item, memo, whole) for item in found])
    return found
