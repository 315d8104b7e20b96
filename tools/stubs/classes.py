"""Declares a class from what it holds at run time."""

import dis
import enum
import inspect
from collections.abc import Iterator

import flowshim
from flowshim import Tensor
from flowshim._standins.refusals import is_refusal

from . import functions
from .spelling import Speller, signature_of

# Python or OneFlow puts these on a class, and they tell a user nothing.
_PLUMBING = frozenset(
    "__annotations__ __class__ __delattr__ __dict__ __dir__ __doc__ __getattribute__ __init_subclass__ __module__ "
    "__reduce__ __reduce_ex__ __repr__ __setattr__ __sizeof__ __slots__ __str__ __subclasshook__ __weakref__".split()
)


def _block(header: str, lines: list[str]) -> list[str]:
    return [f"class {header}:", *(f"    {line}" for line in lines or ["..."])]


def _is_shown(speller: Speller, cls: type, name: str) -> bool:
    if name.startswith("__"):
        return name not in _PLUMBING
    return not name.startswith("_") or f"flowshim.{cls.__name__}.{name}" in speller.survey.supported


def _property(name: str, kind: str, is_writable: bool) -> list[str]:
    return [f"{name}: {kind}"] if is_writable else ["@property", f"def {name}(self) -> {kind}: ..."]


def _member(speller: Speller, name: str, value: object) -> list[str]:
    if isinstance(value, staticmethod) and name != "__new__":
        return ["@staticmethod", speller.of_function(name, signature_of(value.__func__))]
    if isinstance(value, (staticmethod, classmethod)):
        declared = speller.of_function(name, signature_of(value.__func__), "cls")
        return [declared] if name == "__new__" else ["@classmethod", declared]
    if isinstance(value, property) and value.fget:
        return _property(name, speller.of_type(signature_of(value.fget).return_annotation), value.fset is not None)
    if inspect.isroutine(value):
        return [speller.of_function(name, signature_of(value), "self")]
    return [f"{name}: {speller.of_type(_kind(value))}"]


def _kind(value: object) -> object:
    if isinstance(value, flowshim.device):
        return flowshim.device
    return inspect.Parameter.empty if value is None else type(value)


def _set_by_constructor(cls: type) -> Iterator[str]:
    if inspect.isfunction(constructor := vars(cls).get("__init__")):
        yield from (step.argval for step in dis.get_instructions(constructor) if step.opname == "STORE_ATTR")


def plain(speller: Speller, name: str, cls: type) -> list[str]:
    if fields := getattr(cls, "_fields", None):
        return _block(
            f"{name}({speller.of_typing('NamedTuple')})", [f"{f}: {speller.of_class(Tensor)}" for f in fields]
        )
    if issubclass(cls, enum.Enum):
        return _block(f"{name}({speller.of_class(enum.Enum)})", [f"{key} = ..." for key in cls.__members__])
    # Where a base is OneFlow's it would be Any, and hide every misspelt member.
    bases = [text for base in cls.__bases__ if (text := speller.of_class(base)) not in ("object", "Any")]
    members = {**dict.fromkeys(_set_by_constructor(cls)), **vars(cls)}
    shown = [key for key in sorted(members) if _is_shown(speller, cls, key)]
    if "__new__" in shown and "__init__" not in members and issubclass(cls, Tensor):  # else Tensor's would be checked
        members["__init__"], shown = members["__new__"].__func__, [*(k for k in shown if k != "__new__"), "__init__"]
    lines = [line for key in shown for line in _member(speller, key, members[key])]
    return _block(f"{name}({', '.join(bases)})" if bases else name, lines)


def _tensor_attribute(speller: Speller, name: str, value: object) -> list[str]:
    """Most have no annotation, so a tensor is asked."""
    kind = signature_of(value.fget).return_annotation if isinstance(value, property) and value.fget else None
    if kind in (None, inspect.Parameter.empty):
        is_global_only = name in ("placement", "sbp")
        found = None if is_global_only else getattr(flowshim.zeros(1, 1), name)
        kind = _kind(found)
    is_read_only = value.fset is None if isinstance(value, property) else inspect.isdatadescriptor(value)
    return _property(name, speller.of_type(kind), not is_read_only)


def tensor(speller: Speller) -> list[str]:
    lines = []
    for name in dir(Tensor):
        value = inspect.getattr_static(Tensor, name)
        if not _is_shown(speller, Tensor, name) or name == "__new__" or is_refusal(value):
            continue
        if isinstance(value, (staticmethod, classmethod)):
            lines += _member(speller, name, value)
        elif callable(value):
            lines += functions.op(speller, name, value, as_method=True)
        else:
            lines += _tensor_attribute(speller, name, value)
    return _block("Tensor", lines)
