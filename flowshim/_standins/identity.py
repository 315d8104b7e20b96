"""Under the redirect, flowshim's modules, classes and functions say that they are PyTorch's.

Programs test `type(layer).__module__`, store it, and import by it. A module keeps its own `__name__` in its
namespace, where its code and the import system read it, and shows PyTorch's through its class.
"""

import functools
import importlib
import sys
from types import FunctionType, ModuleType

from .._backend import flow, type_names
from . import catalog, lookup

_SAME_NAME = property(
    lambda module: theirs(vars(module)["__name__"]), lambda module, name: vars(module).update(__name__=name)
)
_at_home: dict[catalog.Place, tuple[object, str]] = {}  # each with the module in which it was found
_moved_as_base: dict[int, str] = {}  # the module that each named before; it may yet turn out to have a home


def theirs(module: str) -> str:
    return "torch" + module.removeprefix("flowshim") if module.partition(".")[0] == "flowshim" else module


@functools.cache
def _renamed(kind: type) -> type:
    return type("module", (kind,), {"__name__": _SAME_NAME})


def announce(module: ModuleType) -> None:
    """Before its code runs, so that a circular import finds it under either name."""
    sys.modules[theirs(vars(module)["__name__"])] = module


def adopt(module: ModuleType) -> None:
    path = theirs(vars(module)["__name__"])
    if not lookup.is_module(path) or lookup.key_of(path) in lookup.LAYERS:
        return
    announce(module)
    if module.__name__ != path:
        module.__class__ = _renamed(type(module))  # type: ignore[arg-type]
    for name, value in list(vars(module).items()):
        adopt_member(path, name, value)


def adopt_member(path: str, name: str, value: object) -> None:
    """A pickle finds a class or function by its module and its own name, so only a place of that name will do."""
    claimed = getattr(value, "__module__", None) if isinstance(value, (type, FunctionType)) else None
    claimed = _moved_as_base.get(id(value), claimed)
    if isinstance(value, type) and claimed == "oneflow" and value is flow.Size:
        type_names.move_to_module(value, "torch")
    if not isinstance(claimed, str) or theirs(claimed) == claimed or not catalog.entry(path, name):
        return
    home, name_at_home = catalog.home(path, name)
    own_name = getattr(value, "__qualname__", None)
    if name_at_home == own_name and home.partition(".")[0] == "torch" and _is_found_at(home, name_at_home, value):
        earlier, its_path = _at_home.get((home, name_at_home), (value, path))
        if earlier is not value:  # it went there before that module was loaded, with one of its own
            _move(earlier, its_path)
        _at_home[home, name_at_home] = value, path
        _move(value, home)
    elif lookup.is_module(theirs(claimed)):
        _move(value, theirs(claimed))
    elif name == own_name:
        _move(value, path)


def _is_found_at(home: str, name: str, value: object) -> bool:
    if lookup.has_file(home):
        return vars(sys.modules.get(lookup.ours(home), ModuleType(home))).get(name, value) is value
    # inspect and typing look a class's module up in sys.modules.
    return vars(importlib.import_module(lookup.ours(home))).get(name, value) is value


def _move(value: object, module: str) -> None:
    value.__module__ = module
    _moved_as_base.pop(id(value), None)
    # Libraries walk `__subclasses__()`, and stop at a class of another package.
    for base in value.__mro__ if isinstance(value, type) else ():
        if theirs(base.__module__) != base.__module__:
            _moved_as_base[id(base)], base.__module__ = base.__module__, theirs(base.__module__)
    if value.__doc__ is None:  # libraries add PyTorch's to their own
        value.__doc__ = f"As {module}.{getattr(value, '__name__', '')}."
    for member in vars(value).values() if isinstance(value, type) else ():
        member = getattr(member, "__func__", member) if isinstance(member, (classmethod, staticmethod)) else member
        if isinstance(member, FunctionType) and member.__qualname__.startswith(f"{value.__qualname__}."):  # type: ignore[attr-defined]
            member.__module__ = module
