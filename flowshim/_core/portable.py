"""Names for pickles that PyTorch and flowshim can both open.

Under the redirect, that is PyTorch's own name. Without it `torch` may be absent, or be real PyTorch, and pickle writes
only names that it can import. So the pickle looks the name up when it is loaded, with the standard library alone.
"""

import functools
import importlib
import itertools
import operator
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from .._backend import flow
from .dtypes import CLASSES

Reduced = tuple[Callable[..., object], tuple[object, ...]]
_FRAMEWORKS = ("flowshim", "torch")


class Call:
    """Pickles as the result of a call."""

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self.reduced: Reduced = function, arguments

    def __reduce__(self) -> Reduced:
        return self.reduced


# The first of them that the reader has imported, or else the first that is installed.
_IMPORTED = Call(filter, Call(pkgutil.resolve_name, "sys:modules.get"), _FRAMEWORKS)
_INSTALLED = Call(filter, Call(pkgutil.resolve_name, "importlib.util:find_spec"), _FRAMEWORKS)
_FRAMEWORK = Call(importlib.import_module, Call(next, Call(itertools.chain, _IMPORTED, _INSTALLED), "torch"))


class LateName:
    """What `path` names in the framework that loads the pickle."""

    def __init__(self, path: str) -> None:
        self.path = path

    @functools.cached_property
    def value(self) -> Any:
        return operator.attrgetter(self.path)(sys.modules["flowshim"])

    def __call__(self, *arguments: object) -> object:
        return self.value(*arguments)

    def __reduce__(self) -> Reduced:
        return operator.attrgetter(self.path), (_FRAMEWORK,)


late_name = functools.cache(LateName)


def is_redirected() -> bool:
    return any(getattr(finder, "redirects_torch", False) for finder in sys.meta_path)


def _has_name_in_torch(value: object) -> bool:
    return value.__module__.partition(".")[0] == "torch" and is_redirected()


def portable(path: str) -> Callable[..., object]:
    """A function or class, given by its path from the root, such as `_utils._rebuild_parameter`."""
    name = late_name(path)
    return name.value if _has_name_in_torch(name.value) else name


def reduce_constant(constant: object, name: str) -> str | Reduced:
    """For one of the root's singletons, such as a dtype."""
    return name if _has_name_in_torch(constant) else late_name(name).__reduce__()


for _class in CLASSES:
    _class.__reduce_ex__ = lambda dtype, protocol: reduce_constant(dtype, str(dtype).removeprefix("torch."))
    _class.__copy__ = _class.__deepcopy__ = lambda dtype, memo=None: dtype
flow.Size.__reduce_ex__ = lambda size, protocol: (portable("Size"), (tuple(size),))
