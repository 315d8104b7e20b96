"""What stands in for a function, class or object that flowshim lacks. It can be named, and refuses to compute."""

import ast
import collections
import enum
import functools
import itertools
import types
from collections.abc import Callable, Sequence
from typing import NoReturn

from .._core.errors import Unsupported, refuse
from .._core.tensor import Tensor
from . import catalog
from .reasons import reason_for


class UnsupportedAttribute(Unsupported, AttributeError):
    """So that hasattr() says no."""


def _refuse(name: str) -> NoReturn:
    refuse(name, reason_for(name))


def _refuse_attribute(name: str) -> NoReturn:
    raise UnsupportedAttribute(f"flowshim does not support {name}: {reason_for(name)}")


def is_refusal(value: object) -> bool:
    value = value.fget if isinstance(value, property) else value
    return isinstance(value, Opaque) or (isinstance(value, (type, types.FunctionType)) and "_refused" in vars(value))


def _identity(name: str) -> dict[str, str]:
    module, short = catalog.place(name)
    return {"__module__": module.replace("torch", "flowshim", 1), "__qualname__": short, "_refused": name}


def _named(call: Callable[..., object], name: str) -> Callable[..., object]:
    for attribute, value in _identity(name).items():
        setattr(call, attribute, value)
    call.__name__, call.__doc__ = call.__qualname__, f"flowshim does not support {name}."
    return call


def function(name: str) -> Callable[..., object]:
    return _named(lambda *args, **kwargs: _refuse(name), name)


def decorator(name: str) -> Callable[..., object]:
    """It can be applied, so that a library's import goes on. What it was applied to refuses."""

    def apply(target: Callable[..., object]) -> object:
        return functools.wraps(target, updated=())(function(name))

    def call(*args: object, **kwargs: object) -> object:
        if len(args) == 1 and isinstance(args[0], (type, types.FunctionType)):
            return apply(args[0])
        is_computation = any(isinstance(it, Tensor) or hasattr(type(it), "forward") for it in (*args, *kwargs.values()))
        return _refuse(name) if is_computation else _Applicable(name, apply)

    return _named(call, name)


def attribute(name: str) -> property:
    return property(_named(lambda _: _refuse_attribute(name), name))


class Opaque:
    """An object, such as a dtype or a registry. It serves as a key or a default, and has no value."""

    def __init__(self, name: str) -> None:
        self._refused = name

    def __repr__(self) -> str:
        return self._refused

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Opaque, (self._refused,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque) and self._refused == other._refused

    def __hash__(self) -> int:
        return hash(self._refused)

    def __getattr__(self, name: str) -> "Opaque":
        if name.startswith("_"):
            raise AttributeError(name)
        return Opaque(f"{self._refused}.{name}")

    def _refuse_as_tensor(self, *args: object, **kwargs: object) -> NoReturn:
        _refuse(self._refused)

    __call__ = __bool__ = __len__ = __iter__ = __contains__ = __getitem__ = __setitem__ = _refuse_as_tensor
    __enter__ = __exit__ = __index__ = __float__ = __instancecheck__ = __subclasscheck__ = _refuse_as_tensor


class _Applicable(Opaque):
    """What a decorator gives for its options."""

    def __init__(self, name: str, apply: Callable[[Callable[..., object]], object]) -> None:
        super().__init__(name)
        self._apply = apply

    def __call__(self, *args: object, **kwargs: object) -> object:  # type: ignore[override]
        return self._apply(args[0]) if len(args) == 1 and callable(args[0]) else _refuse(self._refused)


class _AliasType(type):
    """Its classes stand for types such as a union, so nothing is known of what belongs to them."""

    def __instancecheck__(cls, value: object) -> bool:
        _refuse(vars(cls)["_refused"])

    def __getitem__(cls, _: object) -> type:
        return cls


def type_alias(name: str) -> type:
    return _AliasType(catalog.place(name)[1], (), {**_identity(name), "__new__": function(name)})


def _literals(text: str) -> dict[str, object]:
    return dict(ast.literal_eval(text))


def enumeration(name: str, detail: str) -> object:
    base, _, members = detail.partition(" ")
    make: Callable[..., object] = {"int": enum.IntEnum, "Flag": enum.IntFlag}.get(base, enum.Enum)
    mixed_in = {"type": str} if base == "str" else {}
    return make(catalog.place(name)[1], _literals(members), module=_identity(name)["__module__"], **mixed_in)


def named_tuple(name: str, detail: str) -> type:
    fields = _literals(detail)
    defaults = list(itertools.takewhile(lambda value: value is not ..., reversed(fields.values())))[::-1]
    short, module = catalog.place(name)[1], _identity(name)["__module__"]
    return collections.namedtuple(short, fields, defaults=defaults, module=module)


class _Standin:
    __slots__ = ()
    _refused: str

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__()

    def __getattr__(self, name: str) -> object:
        try:
            return super().__getattr__(name)  # type: ignore[misc]
        except AttributeError:
            _refuse_attribute(f"{self._refused}.{name}")


def _is_below(kind: type, base: type) -> bool:
    """A class of ours may lack a base that it has in PyTorch, and still counts as one of that kind."""
    if type.__subclasscheck__(base, kind):
        return True
    if "_refused" not in vars(base):
        return False
    names = [f"{part.__module__}.{part.__name__}".replace("flowshim", "torch", 1) for part in kind.__mro__]
    homes = [catalog.home(*catalog.place(name)) for name in names if name.startswith("torch.")]
    return any(catalog.place(vars(base)["_refused"]) in catalog.lineage(*home) for home in homes)


@functools.cache
def _metaclass(of_bases: type) -> type:
    """Only for a base that our own classes lack: a metaclass stands in the way of a subclass that brings another."""
    members = {
        "__subclasscheck__": lambda cls, kind: _is_below(kind, cls),
        "__instancecheck__": lambda cls, value: _is_below(type(value), cls),
    }
    return type("MissingBase", (of_bases,), members)


@functools.cache
def _joined(*metaclasses: type) -> type:
    """A metaclass that derives from all of these."""
    needed = [one for one in metaclasses if not any(one in other.__mro__[1:] for other in metaclasses)]
    return needed[0] if len(needed) == 1 else type("Joined", tuple(needed), {})


def _constructor(fields: dict[str, object], module: type | None) -> Callable[..., None]:
    """A class that only holds values keeps them."""

    def __init__(self: object, *args: object, **kwargs: object) -> None:
        if module is not None and "_modules" not in vars(self):
            module.__init__(self)  # type: ignore[misc]
        given = {**fields, **dict(zip(fields, args)), **kwargs}
        vars(self).update({name: given[name] for name in fields if given[name] is not ...})

    return __init__


def a_class(name: str, detail: str, bases: Sequence[type], has_real_subclass: bool) -> type:
    short = catalog.place(name)[1]
    if any(issubclass(base, BaseException) for base in bases):
        return type(short, tuple(bases), {"__module__": _identity(name)["__module__"]})
    if any(issubclass(base, type) for base in bases):  # a metaclass: its classes are made, and refuse instances
        return type(short, tuple(bases), {**_identity(name), "__call__": function(name)})
    words, brace, fields = detail.partition("{")
    abstract = (method for base in bases for method in getattr(base, "__abstractmethods__", ()))
    members: dict[str, object] = {method: function(f"{name}.{method}") for method in abstract}
    for word in words.split():
        if word.startswith("."):
            members[word[1:]] = _Attribute(name + word)
        elif not word.startswith("<"):
            members[word] = function(f"{name}.{word}")
    module = next((part for base in bases for part in base.__mro__[::-1] if "_save_to_state_dict" in vars(part)), None)
    if module is not None and not has_real_subclass:  # it has none of the weights that it has in PyTorch
        members |= dict.fromkeys(("forward", "_save_to_state_dict", "_load_from_state_dict"), function(name))
    if any(issubclass(base, Tensor) for base in bases):
        members["__new__"] = function(name)
    members |= {"__init__": _constructor(_literals(brace + fields) if brace else {}, module), **_identity(name)}
    members["__class_getitem__"] = classmethod(lambda cls, _: cls)  # on each, to come before any Generic base
    if not any(issubclass(base, _Standin) for base in bases):
        bases = [_Standin, *bases]
    make = _joined(*dict.fromkeys(map(type, bases)))
    if has_real_subclass and all(part.__name__ != "MissingBase" for part in make.__mro__):
        make = _metaclass(make)
    return make(short, tuple(bases), members)  # type: ignore[no-any-return]


class _Attribute:
    """A class's constant or an instance's property. An instance may set its own."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Opaque:
        return Opaque(self._name) if instance is None else _refuse_attribute(self._name)
