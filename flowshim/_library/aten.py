"""torch.ops.aten: PyTorch's schemas, answered by flowshim's functions. tools/aten_schemas.py writes the table."""

import functools
import inspect
import operator
from collections.abc import Mapping, Sequence
from pathlib import Path

import flowshim as fs

from .._core.errors import refuse
from .._core.transforms import Function
from . import keys
from .aten_forms import FORMS
from .operators import OpOverload, OpOverloadPacket
from .schema import FunctionSchema, parse_schema

_ENUMS = ("ScalarType", "MemoryFormat", "Layout")  # the table has their defaults as numbers
_OPTIONS = ("memory_format", "non_blocking", "copy")  # which `to` takes only by name


@functools.cache
def _table() -> dict[str, list[list[str]]]:
    found: dict[str, list[list[str]]] = {}
    for line in Path(__file__).with_name("aten_schemas.txt").read_text().splitlines():
        binding, schema = line.split(" ", 1)
        found.setdefault(schema.partition("(")[0].partition(".")[0], []).append([binding, schema])
    return found


@functools.cache
def _keyword_only(function: Function) -> set[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return set()
    return {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}


def _function_at(path: str) -> Function | None:
    try:
        return operator.attrgetter(path)(fs)  # type: ignore[no-any-return]
    except AttributeError:
        return None


class _AtenOverload(OpOverload):
    def __init__(self, packet: OpOverloadPacket, schema: FunctionSchema, binding: str) -> None:
        super().__init__(packet, schema)
        self._binding = binding

    def bind(self, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
        takes_numbers = self._opname.rstrip("_") in ("add", "sub", "mul", "div", "true_divide", "floor_divide")
        return self._schema.bind(args, kwargs, numbers_as_tensors=takes_numbers)

    def run_bound(self, bound: dict[str, object], allowed: keys.DispatchKeySet = keys.ALL_KEYS) -> object:
        outs = [bound.pop(each.name) for each in self._schema.arguments if each.is_out]
        is_aten = self._schema.name.startswith("aten::")
        form = FORMS.get(self.__name__) or FORMS.get(self._opname) if is_aten else None
        if form is not None and not outs:
            args, kwargs = self._schema.completed(bound)
            result = form(*args, **kwargs)
        elif form is None and (function := _function_at(self._binding)) is not None:
            args, kwargs = self._for_python(function, bound)
            result = function(*args, **kwargs, **({"out": outs[0] if len(outs) == 1 else tuple(outs)} if outs else {}))
        else:
            refuse(f"torch.ops.{self}", "no function of flowshim's takes this op's arguments")
        returns = self._schema.returns
        if len(returns) == 1 and returns[0].type.endswith("]"):
            return list(result)  # type: ignore[call-overload]
        return tuple(result) if len(returns) > 1 else result if returns else None  # type: ignore[arg-type]

    def _for_python(self, function: Function, bound: dict[str, object]) -> tuple[list[object], dict[str, object]]:
        by_name = {*_keyword_only(function), *(_OPTIONS if self._opname == "to" else ())}
        positional = [each for each in self._schema.arguments if not each.kwarg_only and each.name not in by_name]
        while positional and positional[-1].name not in bound:
            positional.pop()
        args = [
            bound.pop(each.name) if each.name in bound else None if each.type.startswith(_ENUMS) else each.default_value
            for each in positional
        ]
        return args, {name: value for name, value in bound.items() if value is not None}


def packet_named(namespace: str, name: str) -> OpOverloadPacket | None:
    qualified = f"{namespace}::{name}"
    if qualified not in _table():
        return None
    packet = OpOverloadPacket(qualified)
    for binding, schema in _table()[qualified]:
        overload = _AtenOverload(packet, parse_schema(schema), binding)
        packet._overloads[overload._overloadname] = overload
    return packet
