"""What a checkpoint may name when it is loaded with weights_only."""

import codecs
import collections
import contextlib
import pickle
import re
from collections.abc import Iterable, Iterator
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Parameter

_ALWAYS: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    "_codecs.encode": codecs.encode,
    **{
        f"{module}.{kind.__name__}": kind
        for module in ("builtins", "__builtin__")
        for kind in (set, bytearray, complex)
    },
}
_added: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Each item is a class or function, or a pair of one and the dotted name that the checkpoint uses."""
    _added.extend(safe_globals)


def get_safe_globals() -> list[Any]:
    return list(_added)


def clear_safe_globals() -> None:
    _added.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    before = get_safe_globals()
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        _added[:] = before


def allowed(module: str, name: str) -> Any:
    dotted = f"{module}.{name}"
    if dotted in _ALWAYS:
        return _ALWAYS[dotted]
    if module == "torch" and (name in ("Size", "device", "Tensor") or isinstance(vars(fs).get(name), fs.dtype)):
        return getattr(fs, name)
    if dotted == "torch.nn.parameter.Parameter":
        return Parameter
    for item in _added:
        value, known_as = item if isinstance(item, tuple) else (item, f"{item.__module__}.{item.__qualname__}")
        known_as = "torch._C.Generator" if value is fs.Generator and module == "torch._C" else known_as
        if dotted in (known_as, re.sub(r"^flowshim\b", "torch", known_as)):
            return value
    raise Forbidden(
        f"Weights only load failed: the checkpoint names {dotted}, and loading that could run any code. If you trust "
        f"the file, pass weights_only=False, or allow this one with serialization.add_safe_globals([{name}])."
    )


class Forbidden(pickle.UnpicklingError):
    pass
