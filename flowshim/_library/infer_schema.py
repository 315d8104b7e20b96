"""An op's schema, from the annotations of a Python function."""

import collections.abc
import inspect
import types
import typing
from collections.abc import Iterable

from .._backend import flow
from .._core.devices import device
from .._core.errors import require
from .._core.tensor import Tensor
from .._core.transforms import Function

_PLAIN = {
    Tensor: "Tensor", int: "SymInt", float: "float", bool: "bool", str: "str", flow.dtype: "ScalarType",
    flow.device: "Device", device: "Device",
}  # fmt: skip


def _type_name(annotation: object) -> str | None:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        kinds = set(parts) - {type(None)}
        inner = "Scalar" if kinds == {int, float, bool} else _type_name(kinds.pop()) if len(kinds) == 1 else None
        return inner and inner + "?" * (type(None) in parts)
    if origin in (list, collections.abc.Sequence) and parts:
        inner = _type_name(parts[0])
        return inner and inner + "[]"
    return _PLAIN.get(annotation) if isinstance(annotation, type) else None


def _default_text(value: object) -> str:
    if isinstance(value, flow.dtype):
        return str(value).rpartition(".")[2]
    return f'"{value}"' if isinstance(value, (str, flow.device)) else repr(value)


def infer_schema(
    prototype_function: Function, /, *, mutates_args: str | Iterable[str], op_name: str | None = None, **_: object
) -> str:
    import flowshim

    signature, scope = inspect.signature(prototype_function), inspect.unwrap(prototype_function)

    def check(condition: object, problem: str) -> None:
        require(condition, f"infer_schema(func): {problem} Got func with signature {signature}", ValueError)

    def resolved(annotation: object) -> object:
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        names = {"torch": flowshim, "Tensor": Tensor, **vars(typing), **getattr(scope, "__globals__", {})}
        return typing.get_type_hints(holder, names)["it"]

    is_unknown = mutates_args == "unknown"
    check(is_unknown or not isinstance(mutates_args, str), 'mutates_args must be a sequence of names, or "unknown".')
    mutated = set() if is_unknown else set(mutates_args)
    check(mutated <= set(signature.parameters), f"{mutated} in mutates_args were not all found among the parameters.")
    parts: list[str] = []
    for place, (name, parameter) in enumerate(signature.parameters.items()):
        check(
            parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY),
            "We do not support positional-only args, varargs, or varkwargs.",
        )
        check(parameter.annotation is not parameter.empty, f"Parameter {name} must have a type annotation.")
        kind = _type_name(resolved(parameter.annotation)) or ""
        check(kind, f"Parameter {name} has unsupported type {parameter.annotation}.")
        check(name not in mutated or "Tensor" in kind, f"Parameter {name} is in mutates_args but is no Tensor.")
        if name in mutated or is_unknown:
            kind = kind.replace("Tensor", f"Tensor(a{place}!)")
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        default = "" if parameter.default is parameter.empty else "=" + _default_text(parameter.default)
        parts.append(f"{kind} {name}{default}")
    check(signature.return_annotation is not signature.empty, "No return type annotation was provided.")
    result = resolved(signature.return_annotation)
    is_tuple = typing.get_origin(result) is tuple
    results = [] if result is type(None) else [*map(_type_name, typing.get_args(result) if is_tuple else [result])]
    check(all(results), f"Return has unsupported type {result}.")
    returns = ", ".join(map(str, results))
    return f"{op_name or ''}({', '.join(parts)}) -> {returns if results and not is_tuple else f'({returns})'}"
