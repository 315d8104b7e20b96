"""Copies of modules and functions that keep their Python values, and share their tensors."""

import collections
import contextlib
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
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


def baked(function: Callable[..., T], memo: dict[int, Any]) -> Callable[..., T]:
    """The function, with the values that its globals and its closure have now."""
    if not isinstance(function, FunctionType):
        return copied(function, memo)
    names = dict(function.__globals__)
    names.update({name: copied(names[name], memo) for name in function.__code__.co_names if name in names})
    cells = tuple(CellType() for _ in function.__closure__ or ())
    for cell, old in zip(cells, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # a variable that is not bound yet
            cell.cell_contents = copied(old.cell_contents, memo)
    twin = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def is_unchanged(twin: object, value: object, seen: set[int]) -> bool:
    """Whether a value still holds what its copy does."""
    if twin is value or id(twin) in seen:
        return True
    if type(twin) is not type(value):
        return False
    if isinstance(twin, Module):
        seen.add(id(twin))
        return is_unchanged(vars(twin), vars(value), seen)
    if isinstance(twin, dict) and isinstance(value, dict):
        return list(twin) == list(value) and all(is_unchanged(twin[key], value[key], seen) for key in twin)
    if isinstance(twin, (list, tuple)) and isinstance(value, (list, tuple)):
        return len(twin) == len(value) and all(is_unchanged(*pair, seen) for pair in zip(twin, value))
    return isinstance(twin, MethodType) or (isinstance(twin, (set, int, float, str)) and twin == value)
