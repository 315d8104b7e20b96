"""A graph as the source of a Python function."""

import math
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import flowshim as fs

from .node import Node, _get_qualified_name, _Text, map_aggregate

BINARY = dict(
    add="+", sub="-", mul="*", truediv="/", floordiv="//", mod="%", pow="**", matmul="@", lshift="<<", rshift=">>",
    and_="&", or_="|", xor="^",
)  # fmt: skip
COMPARISONS = dict(eq="==", ne="!=", lt="<", gt=">", le="<=", ge=">=")
_FORMS = {getattr(operator, name): f"{{}} {sign} {{}}" for name, sign in (BINARY | COMPARISONS).items()}
_FORMS |= {operator.neg: "-{}", operator.pos: "+{}", operator.invert: "~{}", operator.getitem: "{}[{}]"}


@dataclass
class PythonCode:
    src: str
    globals: dict[str, object]


def _path(start: str, target: str) -> str:
    for name in target.split("."):
        start = f"{start}.{name}" if name.isidentifier() else f'getattr({start}, "{name}")'
    return start


class _Writer:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.globals: dict[str, object] = {"torch": fs, "inf": math.inf, "nan": math.nan}
        self._locals = {str(name).lstrip("*") for node in nodes for name in (node.name, node.target)}

    def _global(self, value: object) -> str:
        path = _get_qualified_name(value) if callable(value) else str(value)
        if re.fullmatch(r"torch(\.\w+)+", path) and operator.attrgetter(path[6:])(fs) is value:
            return path
        name = re.sub(r"\W|^(?=\d)", "_", path if callable(value) else type(value).__name__.lower())
        while name in self._locals or self.globals.setdefault(name, value) is not value:
            name += "_"
        return name

    def _leaf(self, value: object) -> _Text:
        if isinstance(value, fs.Size):
            return _Text(f"torch.Size({list(value)})")
        if isinstance(value, fs.device):
            return _Text(f"torch.device({str(value)!r})")
        is_literal = type(value) in (Node, int, float, bool, str, range, type(None), type(...))
        return _Text(repr(value) if is_literal else self._global(value))

    def value(self, value: object) -> str:
        if isinstance(value, tuple) and hasattr(value, "_make"):
            return self.call(self._global(type(value)), value, {})
        return repr(map_aggregate(value, self._leaf))

    def call(self, function: str, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
        return (
            f"{function}({', '.join([*map(self.value, args), *(f'{k} = {self.value(x)}' for k, x in kwargs.items())])})"
        )

    def expression(self, node: Node, root: str) -> str:
        target, args = node.target, node.args
        if not isinstance(target, str):
            if target in _FORMS:
                return _FORMS[target].format(*(re.sub(r"^-.*", r"(\g<0>)", self.value(each)) for each in args))
            if target is getattr and len(args) == 2:
                return _path(self.value(args[0]), str(args[1]))
            return self.call(self._global(target), args, node.kwargs)
        if node.op == "call_method":
            return self.call(_path(self.value(args[0]), target), args[1:], node.kwargs)
        return _path(root, target) if node.op == "get_attr" else self.call(_path(root, target), args, node.kwargs)


def source_of(nodes: Sequence[Node], root: str) -> PythonCode:
    writer, parameters, lines = _Writer(nodes), [root], []
    last_user = {used: node for node in nodes for used in node.all_input_nodes}
    for node in nodes:
        if node.op == "placeholder":
            parameters.append(" = ".join([str(node.target), *map(writer.value, node.args)]))
            if (name := str(node.target).lstrip("*")) != node.name:
                lines.append(f"{node.name} = {name}")
        elif node.op == "output":
            lines.append(f"return {writer.value(node.args[0])}")
        else:
            freed = [f"{used} = " for used in node.all_input_nodes if last_user[used] is node]
            lines.append(f"{node.name} = {writer.expression(node, root)}" + f";  {''.join(freed)}None" * bool(freed))
    body = "".join(f"    {line}\n" for line in lines or ["pass"])
    return PythonCode(f"\n\n\ndef forward({', '.join(parameters)}):\n{body}", writer.globals)
