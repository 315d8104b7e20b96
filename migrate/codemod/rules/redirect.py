"""Puts `import flowshim.redirect` before code that the codemod cannot reach and that will import torch itself."""

import ast
import re
from collections.abc import Iterator

from ..context import File, Import
from ..libraries import SERVE_TORCH, imports_torch
from ..model import Edit
from ..reach import when
from ..scopes import Position
from .dynamic_imports import named_module, torch_literal

_LINE = "import flowshim.redirect"
# A pickled tensor names torch's modules, and unpickling imports them.
_UNPICKLERS = frozenset(
    f"{module}.{name}"
    for module in ("pickle", "_pickle", "cPickle", "dill", "cloudpickle", "joblib", "six.moves.cPickle")
    for name in ("load", "loads", "Unpickler")
) | {"pandas.read_pickle", "shelve.open"}
_TAKE_ARRAYS = (*SERVE_TORCH, "tensorboardX", "safetensors", "einops")
# What these run or build is not in the project's Python files.
_RUN_OTHER_CODE = re.compile(
    r"builtins\.exec$|runpy\.|doctest\.|timeit\.(timeit|repeat|Timer)|imp\.load_|code\.Interactive"
    r"|importlib\.(util\.spec_from_file_location|machinery\.SourceFileLoader)"
    r"|yaml\.(full_|unsafe_)?load(_all)?$|ruamel\.yaml\.|hyperpyyaml\.|gin\.parse_|jsonargparse\.|jsonpickle\.decode"
)
_DOCTEST_IMPORT = re.compile(r"(?m)^[ \t]*>>> +(import|from) +(torch|functorch)\w*\b")
_VERSION_QUERIES = ("importlib.metadata.version", "importlib.metadata.distribution")


def apply(file: File) -> None:
    present = [item.position for item in file.imports if item.name == "flowshim.redirect"]
    for position, reason, is_library in sorted(_needs(file), key=lambda need: file.source.span(need[0].statement)):
        node = position.statement
        if when(position) == "never" or any(_covers(earlier, position) for earlier in present):
            continue
        if file.target == "oneflow" and is_library and not _cannot_do_without_torch(file, reason.partition(" ")[0]):
            advice = "it knows no OneFlow tensors: give it NumPy arrays or numbers"
            file.report(node, "warning", reason + " if it is given tensors", advice)
        elif file.target == "oneflow":
            advice = "plain OneFlow cannot serve `import torch`; port that code too, or use the default target"
            file.report(node, "blocker" if is_library else "note", reason, advice)
        elif not file.skips(node):
            position = position if is_library else _at_top(file, position)
            file.change(node, f"added `{_LINE}`: {reason}", _insertion(file, position.statement))
            present.append(position)


def _needs(file: File) -> Iterator[tuple[Position, str, bool]]:
    for item in file.imports:
        if reason := _library_reason(file, item):
            yield item.position, reason, True
    if position := _looks_at_identity(file):
        yield position, "it reads the name of a module, which may have to be PyTorch's", False
    if ">>>" in file.source.text and _DOCTEST_IMPORT.search(file.source.text):
        if first := next((item for item in file.imports if file.is_framework(item.module)), None):
            yield first.position, "a doctest imports torch", False
    for use in file.uses:
        call = use.reference.call
        if call is None:
            continue
        if argument := named_module(use):
            if isinstance(argument, ast.Constant) and isinstance(name := argument.value, str):
                if not name.startswith(".") and not file.project.locate(name, file.path) and _is_library(file, name):
                    yield use.position, f"{name} imports torch", False
                elif use.reference.fstring and re.match(r"torch\b", name):
                    yield use.position, "it imports torch by name", False
            elif torch_literal(file, argument) is None and "mock" not in use.name and not _has_fixed_package(argument):
                if file.project.uses_torch or "torch" in file.source.text:
                    yield use.position, "the module that is imported by name here may be torch", False
        elif use.name in _UNPICKLERS or (
            use.name == "numpy.load" and "allow_pickle" in file.code(use.node if use.reference.fstring else call)
        ):
            if file.project.uses_torch:
                yield use.position, "a pickle that holds tensors imports torch", False
        elif use.name in _VERSION_QUERIES and [getattr(value, "value", None) for value in call.args] == ["torch"]:
            yield use.position, "it asks which torch is installed", False
        elif use.name in ("builtins.exec", "builtins.eval") and re.search(
            r"(import|from)\W+torch\b", ast.unparse(call)
        ):
            yield use.position, "the code in this string imports torch", False
        elif _RUN_OTHER_CODE.match(use.name) and file.project.uses_torch:
            is_literal = use.name == "builtins.exec" and call.args and isinstance(call.args[0], ast.Constant)
            if not is_literal and "Safe" not in ast.unparse(call):
                yield use.position, f"what {use.name.removeprefix('builtins.')} loads may import torch", False


def _looks_at_identity(file: File) -> Position | None:
    """The first statement that reads `torch.__name__`, or the `__module__` of what may be a layer or an optimizer."""
    text, support = file.source.text, file.project.support
    if file.target == "oneflow" or not ("__module__" in text or "__name__" in text) or not file.project.uses_torch:
        return None
    for use in file.torch_uses:
        if use.name.endswith(".__name__") and support.has_module(use.name.removesuffix(".__name__")):
            return use.position
    body = file.source.tree.body
    for statement in body if "__module__" in text else ():
        if any(map(_reads_module_of_another, ast.walk(statement))):
            return Position(statement, (body,), False)
    return None


def _reads_module_of_another(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute) and node.attr == "__module__" and isinstance(node.ctx, ast.Load):
        return ast.unparse(node.value) not in ("self", "cls", "self.__class__", "type(self)")
    is_getattr = isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr"
    return is_getattr and any(getattr(part, "value", None) == "__module__" for part in ast.iter_child_nodes(node))


def _library_reason(file: File, item: Import) -> str | None:
    if file.is_framework(item.module):
        return None
    if located := file.project.locate(item.name, file.path):
        if file.project.is_left_out(located[0]) and imports_torch(located[0]):
            return f"{item.module} was skipped, and imports torch"
    elif not item.module.startswith("."):
        if _is_library(file, item.name):
            return f"{item.module.partition('.')[0]} imports torch"
        if file.project.libraries.looks_like_torch(item.module):
            message = f"{item.module} is not installed here, so it is not known whether it imports torch"
            file.report(item.alias, "note", message, f"if it does, put `{_LINE}` before it")
    return None


def _is_library(file: File, module: str) -> bool:
    top = module.partition(".")[0]
    if top == "torch":
        return False
    libraries = file.project.libraries
    if top not in SERVE_TORCH and libraries.needs_torch(module):
        return True
    return file.project.uses_torch and (top in SERVE_TORCH or libraries.mentions_torch(top))


def _cannot_do_without_torch(file: File, module: str) -> bool:
    libraries = file.project.libraries
    return module not in _TAKE_ARRAYS and (libraries.needs_torch(module) or not libraries.mentions_torch(module))


def _has_fixed_package(name: ast.expr) -> bool:
    """`"models." + name` cannot be torch."""
    while isinstance(name, (ast.BinOp, ast.JoinedStr, ast.Call, ast.Attribute)):
        if isinstance(name, ast.JoinedStr) and not name.values:
            return False
        name = (
            name.left
            if isinstance(name, ast.BinOp)
            else name.values[0]
            if isinstance(name, ast.JoinedStr)
            else name.func
            if isinstance(name, ast.Call)
            else name.value
        )
    return isinstance(name, ast.Constant) and re.match(r"(?!\w*torch)\w*\.", str(name.value)) is not None


def _covers(earlier: Position, later: Position) -> bool:
    is_before = (earlier.statement.lineno, earlier.statement.col_offset) <= (
        later.statement.lineno,
        later.statement.col_offset,
    )
    return is_before and any(block is earlier.blocks[-1] for block in later.blocks)


def _at_top(file: File, position: Position) -> Position:
    """Beside the module's import of torch, so that settings made before that still come first; at worst, at the use."""
    body = position.blocks[0]
    reached = next(statement for statement in body if (statement.end_lineno or 0) >= position.statement.lineno)
    imports = {item.position.statement for item in file.imports if file.is_framework(item.module)} - file.settled
    return Position(next(s for s in body if s is reached or s in imports), (body,), False)


def _insertion(file: File, statement: ast.stmt) -> Edit:
    source = file.source
    start = source.span(statement)[0]
    if decorators := getattr(statement, "decorator_list", None):
        start = source.text.rindex("@", 0, source.span(decorators[0])[0])
    indent = source.text[source.line_span(start)[0] : start]
    if indent.strip() or source.text[: start - len(indent)].endswith(("\\\n", "\\\r\n", "\\\r")):
        return Edit(start, start, f"{_LINE}; ")
    return Edit(start, start, _LINE + source.newline_at(start) + indent)
