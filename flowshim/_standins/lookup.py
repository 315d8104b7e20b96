"""Finds what a name of PyTorch's is here: the real thing under any of its names, or else a stand-in."""

import ast
import builtins
import functools
import importlib
import logging
import os
import sys
import typing

from .._core.tensor import Tensor
from . import catalog, refusals
from .catalog import Place
from .kinds import Elsewhere, Refused, Settings, Unnoticed, no, registered, zero
from .names import MODULES
from .reasons import is_idle_registration

_ROOT = os.path.dirname(os.path.dirname(__file__))
# PyTorch has packages of these names too, and what ours hold has nothing to do with them.
LAYERS = ("_backend", "_native", "_core", "_prims", "_ops", "_cuda", "_standins", "_site")
ABSENT = object()
made: dict[Place, object] = {}


def ours(module: str) -> str:
    return "flowshim" + module.removeprefix("torch")


def key_of(module: str) -> str:
    """Its key in MODULES."""
    return module.partition(".")[2]


def has_file(module: str) -> bool:
    path = os.path.join(_ROOT, *module.split(".")[1:])
    return os.path.isfile(path + ".py") or os.path.isfile(os.path.join(path, "__init__.py"))


def is_module(module: str) -> bool:
    return key_of(module) in MODULES or catalog.section(module) is not None


def _implemented(module: str, name: str) -> object:
    """What a file of ours, or names.py, has under just this name."""
    listed = MODULES.get(key_of(module), {}).get(name, ABSENT)
    if has_file(module) and key_of(module).partition(".")[0] not in LAYERS:
        namespace = vars(importlib.import_module(ours(module)))
        found = namespace.get(name, ABSENT)
        own_getattr = getattr(namespace.get("__getattr__"), "own", None)
        if found is ABSENT and own_getattr is not None:
            try:
                found = own_getattr(name)
            except AttributeError:
                pass
        if found is not ABSENT and not isinstance(found, type(sys)) and not refusals.is_refusal(found):
            return found
    if isinstance(listed, Elsewhere):
        return getattr(importlib.import_module(f"flowshim.{listed.module}"), listed.name or name)
    return ABSENT if isinstance(listed, Refused) else listed


def implementation(module: str, name: str) -> object:
    """Ours, wherever it is among the places in which PyTorch offers it; or ABSENT."""
    home = catalog.home(module, name)
    for place in dict.fromkeys([(module, name), home, *catalog.other_places(*home)]):
        if (found := _implemented(*place)) is not ABSENT:
            return found
    if home[0] == "torch" and home[1].endswith("_") and not home[1].endswith("__"):  # torch.fix_(x) is x.fix_()
        method = vars(Tensor).get(home[1], ABSENT)
        return ABSENT if refusals.is_refusal(method) else method
    return ABSENT


def find(module: str, name: str) -> object:
    """ABSENT if PyTorch has no such name."""
    listed, entry = MODULES.get(key_of(module), {}).get(name), catalog.entry(module, name)
    if entry is None and listed is None:
        is_submodule = name.isidentifier() and is_module(f"{module}.{name}")
        return importlib.import_module(ours(f"{module}.{name}")) if is_submodule else ABSENT
    home = catalog.home(module, name)
    if home[0].partition(".")[0] != "torch" and listed is None:
        return _from_outside(*home)
    if entry and entry.kind == "from" and catalog.entry(*home) is None and listed is None:
        found = _implemented(*home)
        return importlib.import_module(ours(entry.detail)) if found is ABSENT else found
    if (found := implementation(module, name)) is not ABSENT:
        return found
    if home not in made:
        made.setdefault(home, _stand_in(*home))
    return made[home]


def stands_in(module: str, name: str) -> bool:
    """Whether the name has no implementation, under this or any other of its names."""
    found = find(module, name)
    return found is not ABSENT and made.get(catalog.home(module, name), ABSENT) is found


def _from_outside(module: str, name: str) -> object:
    if not module:
        return importlib.import_module(ours(name) if name == "torch" else name)
    try:
        return getattr(importlib.import_module(module), name)
    except AttributeError:
        return importlib.import_module(f"{module}.{name}")


def _stand_in(module: str, name: str) -> object:
    full_name = f"{module}.{name}"
    kind, detail = catalog.entry(module, name) or ("def", "")
    section = catalog.section(module)
    match kind:
        case "constant":
            return ast.literal_eval(detail)
        case "no":
            return no
        case "def" if name == "device_count":
            return zero
        case "def" | "decorator" if is_idle_registration(full_name):
            return registered
        case "def":
            return refusals.function(full_name)
        case "decorator":
            return refusals.decorator(full_name)
        case "enum":
            return refusals.enumeration(full_name, detail)
        case "namedtuple":
            return refusals.named_tuple(full_name, detail)
        case "class":
            return refusals.a_class(full_name, detail, _bases(module, name), (module, name) in _bases_of_real_classes())
        case "type":
            return refusals.type_alias(full_name)
        case "typevar":
            return typing.TypeVar(name)
        case "logger":
            return logging.getLogger(module)
    return Settings() if section and "settings" in section.marks else refusals.Opaque(full_name)


def _bases(module: str, name: str) -> list[type]:
    found = [
        getattr(builtins, base[1]) if base[0] == "builtins" else find(*base) for base in catalog.bases(module, name)
    ]
    classes = [base for base in found if isinstance(base, type) and base is not Unnoticed]
    return [base for base in classes if not any(other is not base and base in other.__mro__ for other in classes)]


@functools.cache
def _bases_of_real_classes() -> frozenset[Place]:
    sections = {module: catalog.section(module) for module in catalog.modules() if has_file(module)}
    return frozenset(
        base
        for module, section in sections.items()
        if section and key_of(module).partition(".")[0] not in LAYERS
        for name in section.entries
        for base in catalog.lineage(module, name) - {(module, name)}
    )
