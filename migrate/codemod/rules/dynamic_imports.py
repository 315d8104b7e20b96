"""A module named by a literal string: `importlib.import_module("torch.nn")`, `sys.modules["torch"]`."""

import ast
import re
from collections.abc import Iterator

from ..context import File, Use
from ..model import Edit

IMPORTERS = frozenset(
    """importlib.import_module importlib.__import__ builtins.__import__ importlib.util.find_spec pkgutil.resolve_name
    pkgutil.find_loader pydoc.locate pytest.importorskip unittest.mock.patch mock.patch""".split()
)
_LITERAL = re.compile(r"""[rRuUfF]{0,2}("{3}|'{3}|"|')(?=torch(\.|:|\1))""")


def apply(file: File) -> None:
    for argument in _module_names(file):
        start = torch_literal(file, argument)
        if start is not None:
            file.change(
                argument, f'"torch" -> "{file.target}" in a module name', Edit(start, start + len("torch"), file.target)
            )


def named_module(use: Use) -> ast.expr | None:
    call = use.reference.call
    if call is None or use.name not in IMPORTERS:
        return None
    return next(iter([*call.args, *(k.value for k in call.keywords if k.arg in ("name", "modname", "target"))]), None)


def torch_literal(file: File, node: ast.expr) -> int | None:
    """Where `torch` stands, if the expression is a string that starts with that module's name."""
    match = _LITERAL.match(file.source.text, file.source.span(node)[0])
    if match is None or not file.is_framework("torch"):
        return None
    if not match[2].startswith((".", ":")) and not isinstance(node, ast.Constant):  # "torch" + "vision"
        return None
    return match.end() if not isinstance(node, ast.Constant) or re.match(r"torch\b", str(node.value)) else None


def _module_names(file: File) -> Iterator[ast.expr]:
    for use in file.uses:
        if not use.certain or use.reference.fstring:
            continue
        if argument := named_module(use):
            yield argument
            if use.name == "importlib.import_module" and use.reference.call:
                yield from use.reference.call.args[1:]
                yield from (k.value for k in use.reference.call.keywords if k.arg == "package")
        elif use.name == "sys.modules.get" and use.reference.call:
            yield from use.reference.call.args[:1]
        elif use.name == "sys.modules":
            for node in ast.walk(use.position.statement):
                if isinstance(node, ast.Subscript) and node.value is use.node and isinstance(node.ctx, ast.Load):
                    yield node.slice
                elif isinstance(node, ast.Compare) and node.comparators[0] is use.node:
                    yield node.left
