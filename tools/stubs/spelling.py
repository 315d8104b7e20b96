"""Writes types and signatures as the text of one stub."""

import builtins
import collections.abc
import inspect
import sys
import types
import typing
from collections.abc import Callable, Collection, Iterable
from inspect import Parameter, Signature

import flowshim

from .survey import Survey

_UNKNOWN = Signature([Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)])


class Verbatim(str):
    """An annotation or a default that is already a stub's text."""

    def __repr__(self) -> str:
        return str(self)


def signature_of(function: Callable[..., object]) -> Signature:
    try:
        return inspect.signature(function, eval_str=True)
    except (NameError, AttributeError):  # an annotation names what only a type checker imports
        return inspect.signature(function)
    except (ValueError, TypeError):  # written in C
        return _UNKNOWN


class Speller:
    def __init__(self, survey: Survey, module: str, taken: Collection[str]) -> None:
        """`taken` are the names that the stub binds. They hide builtins, as `flowshim.int` does."""
        self.survey, self.module, self.taken = survey, module, taken
        self.imports = {"import builtins", "import collections.abc", "import typing", "import flowshim"}

    def of_typing(self, name: str) -> str:
        if name in self.taken:
            return f"typing.{name}"
        self.imports.add(f"from typing import {name}")
        return name

    def reference(self, module: str, name: str) -> str:
        """Names what is defined elsewhere, without exporting it."""
        if module == self.module:
            return name
        alias = f"_{name}"
        while alias in self.taken or any(
            line.endswith(f" as {alias}") and f" {module} " not in line for line in self.imports
        ):
            alias += "_"
        self.imports.add(f"from {module} import {name} as {alias}")
        return alias

    def of_class(self, cls: type) -> str:
        name = cls.__name__
        if cls is flowshim.Tensor:
            if "Tensor" not in self.taken:
                self.imports.add("from flowshim import Tensor")
            return "Tensor"
        if getattr(builtins, name, None) is cls:
            return f"builtins.{name}" if name in self.taken else name
        if vars(flowshim).get(name) is cls:
            return f"flowshim.{name}"
        if getattr(collections.abc, name, None) is cls:
            return f"collections.abc.{name}"
        if home := self.survey.home(cls):
            return self.reference(*home)
        is_standard = cls.__module__.partition(".")[0] in sys.stdlib_module_names
        if is_standard and getattr(sys.modules[cls.__module__], name, None) is cls:
            return self.reference(cls.__module__, name)
        return self.of_typing("Any")

    def of_type(self, annotation: object) -> str:
        origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
        if isinstance(annotation, Verbatim):
            return annotation
        if annotation is None or annotation is types.NoneType:
            return "None"
        if annotation is ...:
            return "..."
        if annotation is typing.NoReturn:
            return self.of_typing("NoReturn")
        if isinstance(annotation, list):
            return f"[{self._of_types(annotation)}]"
        if origin in (typing.Union, types.UnionType):
            return " | ".join(dict.fromkeys(map(self.of_type, parts)))
        if origin is typing.Literal:
            return f"{self.of_typing('Literal')}[{', '.join(map(repr, parts))}]"
        if isinstance(origin, type):
            generic = self.of_class(origin)
            return f"{generic}[{self._of_types(parts)}]" if parts and generic != self.of_typing("Any") else generic
        if isinstance(annotation, type) and annotation is not Parameter.empty:
            return self.of_class(annotation)
        return self.of_typing("Any")

    def _of_types(self, annotations: Iterable[object]) -> str:
        return ", ".join(map(self.of_type, annotations))

    def of_function(self, name: str, signature: Signature, receiver: str | None = None) -> str:
        """`receiver` replaces the first parameter."""
        parameters = [
            p.replace(annotation=Verbatim(self.of_type(p.annotation)), default=_default(p.default))
            for p in signature.parameters.values()
        ]
        if receiver:
            first = parameters.pop(0) if parameters and parameters[0].kind < Parameter.VAR_POSITIONAL else None
            parameters.insert(0, Parameter(receiver, first.kind if first else Parameter.POSITIONAL_OR_KEYWORD))
        returns = "None" if name == "__init__" else self.of_type(signature.return_annotation)
        return f"def {name}{Signature(parameters)} -> {returns}: ..."


def _default(value: object) -> object:
    is_literal = type(value) in (types.NoneType, bool, int, float, str) and repr(value).strip("-") not in ("inf", "nan")
    return value if is_literal or value is Parameter.empty else Verbatim("...")
