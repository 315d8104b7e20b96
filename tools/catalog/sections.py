"""Turns the survey into lines: a section for each module, and a kind for each name."""

import ast
import collections
import dataclasses
import enum
import inspect
import logging
import re
import sys
import typing
from collections.abc import Iterator
from types import GenericAlias, ModuleType, UnionType

import torch
from torch.utils._config_module import ConfigModule

from .survey import Survey, is_plain, is_private

_QUESTION = re.compile(r"_?(is|has|in|are)_|.*_(available|enabled|supported|active)$")
_ABILITY = re.compile(r"_?has_|.*(available|built|support|compiled|capable)", re.IGNORECASE)
# What Python itself looks up on a class, to make, copy, compare or show its instances.
_HOUSEKEEPING = re.compile(
    r"__(?!(call|enter|exit|iter|next|len|contains|[gs]etitem|bool|int|float|index|torch_\w+)__)"
    r"|_abc_|_pybind|_is_protocol"
)
_OFFERED_ELSEWHERE = (
    "torch._C",
    "torch._subclasses",
    "torch.distributed",
    "torch._library",
    "torch._ops",
    "torch.utils",
)
_OLD_NAMES = ("torch._C.", "torch.distributed._tensor.")


def _is_pytorchs(value: object) -> bool:
    """Some of its compiled classes name a module that does not have them."""
    module = str(getattr(value, "__module__", None) or "torch")
    return module.partition(".")[0] == "torch" or module == "importlib._bootstrap"


def _is_named(value: object) -> bool:
    return (inspect.isclass(value) and not isinstance(value, GenericAlias)) or inspect.isroutine(value)


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in (*sys.stdlib_module_names, "numpy", "typing_extensions")


def _literal(value: object) -> str | None:
    """None for what is long, or belongs to this machine or this run: a path, an address, a UUID."""
    text = repr(value) if is_plain(value) else "/"
    return None if len(text) > 100 or re.search(r"/|^\d{14,15}$|-[0-9a-f]{12}'", text) else text


def _answers_no(name: str, function: typing.Callable[[], object]) -> bool:
    """A question about a feature that flowshim lacks: whether it is there, or whether it was switched on."""
    if not _QUESTION.match(name) or "set_" in name:
        return False
    if _ABILITY.match(name) and re.search(r"(available|built|compiled)$", name):
        return True
    try:
        answer = function()
    except Exception:
        return False
    return answer is False or (answer is True and _ABILITY.match(name) is not None)


def _members(kind: type) -> list[str]:
    """Those that are no methods start with a dot."""
    return [
        "." * (not inspect.isroutine(getattr(kind, name, None)) or inspect.isdatadescriptor(value)) + name
        for name, value in vars(kind).items()
        if name.isidentifier() and not _HOUSEKEEPING.match(name)
    ]


def _is_internal(kind: type) -> bool:
    """Neither it nor any base is offered to users."""
    homes = [base.__module__ for base in kind.__mro__ if _is_pytorchs(base)]
    return all(is_private(home) and not home.startswith(_OFFERED_ELSEWHERE) for home in homes)


def _fields(kind: type) -> dict[str, object] | None:
    """The defaults of a class that only holds values, with ... where there is none that can be written."""
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        defaults = {name: getattr(kind, "_field_defaults", {}).get(name, ...) for name in kind._fields}
    elif "__dataclass_fields__" in vars(kind) and dataclasses.is_dataclass(kind):
        defaults = {field.name: field.default for field in dataclasses.fields(kind) if field.init}
    else:
        return None
    return {name: value if _literal(value) else ... for name, value in defaults.items()}


class Writer:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._module_names = {id(module): name for name, module in reversed(survey.modules.items())}
        self._module_names |= {id(m): name for name, m in survey.modules.items() if m.__name__ == name}

    def lines(self) -> Iterator[str]:
        names = {*self._survey.modules, *self._survey.unloaded}
        packages = {name.rpartition(".")[0] for name in names}
        for module in sorted(names | packages - {""}):
            yield f"[{module}]"
            if module in packages:
                yield "package"
            if module in self._survey.modules:
                yield from self._section(module)
            elif module in self._survey.unloaded:
                yield from self._read_from_source(self._survey.unloaded[module])
        yield "[Tensor]"
        members = {*_members(torch.Tensor), *_members(torch._C.TensorBase)}
        yield "members " + " ".join(sorted(name for name in members if "__" not in name))

    def _read_from_source(self, tree: ast.Module) -> Iterator[str]:
        yield from (f"class {node.name}" for node in tree.body if isinstance(node, ast.ClassDef))
        if functions := {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}:
            yield "def " + " ".join(sorted(functions))

    def _section(self, module: str) -> Iterator[str]:
        if isinstance(self._survey.modules[module], ConfigModule):
            yield "settings"
        # What a module merely imported is listed where programs are known to take it from there.
        is_package = hasattr(self._survey.modules[module], "__path__")
        lists_imports = is_package or not is_private(module.rpartition(".")[0]) or module.startswith(_OLD_NAMES)
        lists_foreign = re.match(r"torch(\.(nn|optim|utils\.data|autograd|distributions|types|jit)\b|$)", module)
        offered = vars(self._survey.modules[module]).get("__all__", ())
        groups = collections.defaultdict(list)
        for name, value in sorted(self._survey.contents[module].items()):
            if origin := self._origin(module, name, value):
                home, original = origin
                is_own_submodule = f"{home}.{original}" == f"{module}.{name}"
                is_listed = lists_imports if home.partition(".")[0] == "torch" else lists_foreign
                # An instance, or an alias of a type, does not say where it was made, so this may be its home.
                is_instance = home.startswith("torch") and not (_is_named(value) or isinstance(value, ModuleType))
                is_listed = (
                    is_listed or home == module or name in offered or is_instance or bool(typing.get_args(value))
                )
                if is_listed and not is_own_submodule:
                    groups[f"from {home}"].append(name if name == original else f"{name}={original}")
            elif isinstance(value, ModuleType) or (inspect.isroutine(value) and not _is_pytorchs(value)):
                continue
            elif text := _literal(False if value is True and _ABILITY.match(name) else value):
                yield f"constant {name} {text}"
            elif inspect.isclass(value) and not isinstance(value, GenericAlias):
                if _is_pytorchs(value):
                    yield self._class(name, value)
            else:
                groups[self._kind(name, value)].append(name)
        yield from (f"{kind} {' '.join(names)}" for kind, names in sorted(groups.items()))

    def _origin(self, module: str, name: str, value: object) -> tuple[str, str] | None:
        """The module and name from which it was imported. A top-level module comes from `.`."""
        if isinstance(value, ModuleType):
            path = self._module_names.get(id(value), value.__name__)
            parent, _, short = path.rpartition(".")
            return (parent or ".", short) if id(value) in self._module_names or _is_standard(path) else None
        if is_plain(value):
            return None
        for home in (type(value).__module__, getattr(value, "__module__", None) if callable(value) else None, "types"):
            if isinstance(home, str) and _is_standard(home) and not type(value).__module__.startswith("torch"):
                for original in (name, getattr(value, "__name__", name)):
                    if getattr(sys.modules.get(home), str(original), None) is value:
                        return home, original
        if _is_named(value) and not _is_pytorchs(value):
            return None
        home = self._survey.homes[id(value)]
        return None if home == (module, name) else home

    def _kind(self, name: str, value: object) -> str:
        if isinstance(value, typing.TypeVar):
            return "typevar"
        if isinstance(value, (GenericAlias, UnionType)) or type(value).__module__.startswith("typing"):
            return "type"
        if isinstance(value, logging.Logger):
            return "logger"
        if not callable(value) or not (inspect.isroutine(value) or hasattr(value, "__wrapped__")):
            return "object"
        if _answers_no(name, value):
            return "no"
        return "decorator" if self._survey.is_decorator(name, value) else "def"

    def _class(self, name: str, kind: type) -> str:
        members = getattr(kind, "__members__", None)
        if members is not None:
            values = {key: getattr(member, "value", key) for key, member in members.items()}
            values = {key: value if _literal(value) else key for key, value in values.items()}
            mixed_in = next((base.__name__ for base in (enum.Flag, int, str) if issubclass(kind, base)), "Enum")
            return f"enum {name} {mixed_in} {values!r}"
        bases, own = self._bases(kind)
        fields = _fields(kind)
        listed = {member for part in own for member in _members(part) if member.lstrip(".") not in (fields or ())}
        if _is_internal(kind) or type(kind) is type(torch.FloatTensor):
            listed = {member for member in listed if member.endswith("__")}
        words = [f"<{base}" for base in bases] + sorted(listed)
        if fields is None:
            return " ".join(["class", name, *words])
        defaults = repr(fields).replace("Ellipsis", "...")
        if issubclass(kind, tuple):
            return f"namedtuple {name} {defaults}"
        return " ".join(["class", name, *words, defaults])

    def _bases(self, kind: type) -> tuple[list[str], list[type]]:
        """The bases that have a name here, and the classes whose members count as its own."""
        named, own = [], [kind]
        for base in kind.__bases__:
            if _is_pytorchs(base) and id(base) in self._survey.homes:
                named.append(".".join(self._survey.homes[id(base)]))
            elif base.__module__ == "builtins" and (base is type or issubclass(base, BaseException)):
                named.append(f"builtins.{base.__name__}")
            elif base is not object and base.__module__ not in ("typing", "abc", "pybind11_builtins"):
                further, parts = self._bases(base)
                named, own = named + further, own + parts
        return list(dict.fromkeys(named)), own
