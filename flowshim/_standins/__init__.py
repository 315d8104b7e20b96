"""Gives every module and name of PyTorch that flowshim does not implement something to stand for it.

names.py lists the hints, which cannot change a result and so do nothing. All other names come from the catalog, when
they are first asked for: as ours under another name, as a constant, or as something that refuses to compute.
"""

import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from .._core.portable import is_redirected
from .._core.tensor import Tensor
from . import catalog, identity, lookup, reasons, refusals
from .kinds import Elsewhere, Refused, Unnoticed
from .names import MODULES


def add_to(namespace: dict[str, Any]) -> None:
    """Fills in a module's hints, where it has nothing of its own."""
    for name, value in MODULES.get(lookup.key_of(namespace["__name__"]), {}).items():
        if not isinstance(value, (Refused, Elsewhere)):
            namespace.setdefault(name, value)


def _complete(module: ModuleType) -> None:
    """Gives a module a __getattr__ for the names that PyTorch's has and it lacks."""
    namespace, path = vars(module), identity.theirs(vars(module)["__name__"])
    own = namespace.get("__getattr__")
    known: dict[str, object] = {}  # apart from the namespace, which goes on showing only what is implemented

    def __getattr__(name: str) -> object:
        if name in known:
            return known[name]
        if own is not None:
            try:
                found = own(name)
                if is_redirected() and name in namespace:
                    identity.adopt_member(path, name, found)
                return found
            except AttributeError:
                pass
        found = _special(namespace, path, name)
        if found is lookup.ABSENT and (not name.startswith("__") or path == "torch"):
            found = lookup.find(path, name)
        if found is lookup.ABSENT:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        if is_redirected():
            identity.adopt_member(path, name, found)
        return known.setdefault(name, found)

    __getattr__.own = own  # type: ignore[attr-defined]
    namespace["__getattr__"] = __getattr__
    add_to(namespace)
    if is_redirected():
        identity.adopt(module)


def _special(namespace: dict[str, object], path: str, name: str) -> object:
    """What the import system asks for, and what only a module of settings has."""
    if name in ("__path__", "__all__", "patch") and (section := catalog.section(path)):
        if name == "__path__" and "package" in section.marks:
            return []
        if name == "__all__" and "__file__" not in namespace:
            return [name for name in {**section.entries, **namespace} if not name.startswith("_")]
        if name == "__all__" and path in ("torch.fft", "torch.special"):  # array-api-compat reads these
            return [name for name in section.entries if name in namespace and not name.startswith("_")]
        if name == "patch" and "settings" in section.marks:
            return Unnoticed
    return lookup.ABSENT


class _FileLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        is_announced = is_redirected() and lookup.is_module(identity.theirs(self.name))
        if is_announced:
            identity.announce(module)
        try:
            super().exec_module(module)
        except BaseException:
            if is_announced:
                del sys.modules[identity.theirs(self.name)]
            raise
        _complete(module)


def _is_pytorchs(name: str) -> bool:
    top, *rest = name.split(".")
    return top == "flowshim" and not (len(rest) > 1 and rest[0] in lookup.LAYERS and lookup.has_file(name))


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not _is_pytorchs(name):
            return None
        on_disk = importlib.machinery.PathFinder.find_spec(name, path)
        if on_disk is not None and on_disk.origin and on_disk.has_location:
            if type(on_disk.loader) is importlib.machinery.SourceFileLoader:
                on_disk.loader = _FileLoader(name, on_disk.origin)
            return on_disk
        if not lookup.is_module(identity.theirs(name)):
            return None
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _complete(module)
        parent, name = catalog.place(vars(module)["__name__"])
        if catalog.entry(identity.theirs(parent), name):
            _keep_name(sys.modules[parent], name)


def _keep_name(package: ModuleType, kept: str) -> None:
    """PyTorch hides a submodule behind a function of the same name. Importing it late must not undo that."""
    kind = type(package)

    def __setattr__(self: ModuleType, name: str, value: object) -> None:
        if name != kept or not isinstance(value, ModuleType):
            kind.__setattr__(self, name, value)

    package.__class__ = type("module", (kind,), {"__setattr__": __setattr__})


def _complete_tensor() -> None:
    Tensor.is_ipu = Tensor.is_maia = Tensor.is_mtia = Tensor.is_vulkan = Tensor.is_xla = False
    Tensor.name = None
    section = catalog.section("Tensor")
    for word in section.entries if section else ():
        name = word.lstrip(".")
        if not hasattr(Tensor, name):
            refusal = refusals.function if name == word else refusals.attribute
            setattr(Tensor, name, refusal(f"torch.Tensor.{name}"))


def _loaded() -> list[ModuleType]:
    return [module for name, module in list(sys.modules.items()) if _is_pytorchs(name) and name != __name__]


def adopt_loaded() -> None:
    """For a redirect that comes after the import of flowshim."""
    for module in _loaded():
        identity.adopt(module)
    for (path, name), standin in list(lookup.made.items()):
        identity.adopt_member(path, name, standin)


def install() -> None:
    """Called when the root module has all its own names."""
    for key, listed in MODULES.items():
        path = f"torch.{key}".rstrip(".")
        reasons.GIVEN |= {f"{path}.{name}": it.reason for name, it in listed.items() if isinstance(it, Refused)}
    sys.meta_path.insert(0, _Finder())  # or a folder of .pyi files would be imported as an empty package
    for module in _loaded():
        _complete(module)
    _complete_tensor()
