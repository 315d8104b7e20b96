"""An op's schema, such as `add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor`, and calls by it."""

import ast
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .._backend import flow
from .._core import dtypes
from .._core.errors import reject_real_torch
from .._core.generator import Generator
from .._core.tensor import Tensor
from .._ops.conversions import FORMATS, LAYOUTS

_NAMED_DEFAULTS = {"Mean": 1, "long": dtypes.int64, "float": dtypes.float32, **dtypes.SUPPORTED, **FORMATS, **LAYOUTS}
_ALIAS = re.compile(r"(?<=Tensor)\(([^)]*)\)|(?<=\])\(([^)]*)\)")
_LIST = re.compile(r"(.*)\[(\d*)\]")


@dataclass(frozen=True)
class AliasInfo:
    is_write: bool


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    alias_info: AliasInfo | None = None
    kwarg_only: bool = False
    default_text: str | None = None

    @property
    def is_write(self) -> bool:
        return self.alias_info is not None and self.alias_info.is_write

    @property
    def is_out(self) -> bool:
        return self.kwarg_only and self.is_write

    def has_default_value(self) -> bool:
        return self.default_text is not None

    @property
    def default_value(self) -> object:
        text = self.default_text or "None"
        return _fitted(_NAMED_DEFAULTS[text] if text in _NAMED_DEFAULTS else ast.literal_eval(text), self.type)


class _Mismatch(Exception):
    pass


def _one_element(value: object) -> object:
    is_single = isinstance(value, np.generic) or (isinstance(value, Tensor) and not value.shape)
    return value.item() if is_single else value  # type: ignore[attr-defined]


def _as_number(kind: type, convert: Callable[..., object]) -> Callable[[object], object]:
    def fit(value: object) -> object:
        if not isinstance(value := _one_element(value), kind):
            raise _Mismatch
        return convert(value)

    return fit


def _as_is(*kinds: type) -> Callable[[object], object]:
    def fit(value: object) -> object:
        if not isinstance(value, kinds):
            reject_real_torch(value)
            raise _Mismatch
        return value

    return fit


_FITS = {
    "Tensor": _as_is(Tensor),
    "Scalar": _as_number(numbers.Number, lambda number: number),
    "str": _as_is(str),
    "ScalarType": _as_is(flow.dtype, *{type(dtype) for dtype in vars(dtypes).get("REFUSED", {}).values()}),
    "Generator": _as_is(Generator),
    "MemoryFormat": _as_is(*{type(each) for each in FORMATS.values()}),
    **dict.fromkeys(("int", "SymInt"), _as_number(numbers.Integral, int)),
    **dict.fromkeys(("float", "SymFloat"), _as_number(numbers.Real, float)),
    **dict.fromkeys(("bool", "SymBool"), _as_number(numbers.Integral, bool)),
}


def _fitted(value: object, kind: str) -> object:
    """The value as a kernel is given it."""
    if value is None and kind.endswith("?"):
        return None
    kind = kind.removesuffix("?")
    if listed := _LIST.fullmatch(kind):
        if listed[2] and isinstance(value, (int, float)):
            value = [value] * int(listed[2])
        if not isinstance(value, (list, tuple)):
            raise _Mismatch
        return [_fitted(item, listed[1]) for item in value]
    return _FITS[kind](value) if kind in _FITS else value


@dataclass(frozen=True)
class FunctionSchema:
    name: str  # with its namespace
    overload_name: str
    arguments: list[Argument]
    returns: list[Argument]
    signature: str

    @property
    def is_mutable(self) -> bool:
        return any(argument.is_write for argument in self.arguments)

    def __str__(self) -> str:
        return self.name + ("." + self.overload_name if self.overload_name else "") + self.signature

    __repr__ = __str__

    def bind(
        self, args: Sequence[object], kwargs: Mapping[str, object], numbers_as_tensors: bool = False
    ) -> dict[str, object]:
        """The arguments that a call gives, by name and in the schema's order."""
        positional = [argument.name for argument in self.arguments if not argument.kwarg_only]
        if len(args) > len(positional):
            raise self._error(f"takes {len(positional)} positional argument(s) but {len(args)} was/were given")
        given = dict(zip(positional, args))
        for name, value in kwargs.items():
            if name in given or all(name != argument.name for argument in self.arguments):
                raise self._error(f"got an unknown or repeated keyword argument '{name}'")
            given[name] = value
        bound: dict[str, object] = {}
        for argument in self.arguments:
            name, value = argument.name, given.get(argument.name)
            if name not in given:
                if not argument.has_default_value():
                    raise self._error(f"is missing value for argument '{name}'")
            elif numbers_as_tensors and argument.type == "Tensor" and isinstance(value, numbers.Number):
                bound[name] = value
            else:
                try:
                    bound[name] = _fitted(value, argument.type)
                except _Mismatch:
                    raise self._error(
                        f"Expected a value of type '{argument.type}' for argument '{name}' "
                        f"but instead found type '{type(value).__name__}'"
                    ) from None
        return bound

    def completed(self, bound: Mapping[str, object]) -> tuple[list[object], dict[str, object]]:
        """Positional and keyword-only arguments, with the defaults."""
        values = [(each, bound[each.name] if each.name in bound else each.default_value) for each in self.arguments]
        return [x for each, x in values if not each.kwarg_only], {each.name: x for each, x in values if each.kwarg_only}

    def _error(self, problem: str) -> RuntimeError:
        return RuntimeError(f"{self.name}() {problem}. Declaration: {self}")


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r"\"[^\"]*\"|'[^']*'|.", text, re.DOTALL):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def _argument(text: str, kwarg_only: bool = False) -> Argument:
    declared, has_default, default = text.partition("=")
    alias = _ALIAS.search(declared)
    is_write = "!" in declared
    words = _ALIAS.sub("", declared).replace("!", "").strip().rsplit(None, 1)
    kind, name = words if len(words) == 2 and words[1].isidentifier() else (" ".join(words), "")
    info = AliasInfo(is_write) if alias or is_write else None
    return Argument(name, kind, info, kwarg_only, default.strip() if has_default else None)


def parse_schema(schema: str) -> FunctionSchema:
    found = re.fullmatch(r"\s*((?:\w+::)?\w+)(?:\.(\w+))?\s*(\((.*)\)\s*->\s*(?![*\w]\))(.+?))\s*", schema, re.DOTALL)
    if found is None:
        raise RuntimeError(f"expected a schema such as 'name(Tensor x) -> Tensor', but found {schema!r}")
    name, overload, signature, inside, returned = found.groups()
    parts = _split(inside)
    star = parts.index("*") if "*" in parts else len(parts)
    arguments = [_argument(part, i > star) for i, part in enumerate(parts) if part not in ("*", "...")]
    if not all(argument.name for argument in arguments):
        raise RuntimeError(f"each argument of a schema needs a type and a name: {schema!r}")
    returns = [_argument(part) for part in _split(returned[1:-1] if returned.startswith("(") else returned)]
    return FunctionSchema(name, overload or "", arguments, returns, signature)
