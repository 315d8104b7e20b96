"""When a statement runs: as its module is imported, only on some condition, or later."""

import ast
import bisect
import functools
import re
from collections.abc import Iterator
from typing import Literal

from .scopes import Position

When = Literal["import", "maybe", "later", "never"]
_FEATURE_TEST = re.compile(r"(?i)version|hasattr|getattr|available|is_built|\bhas_|torch_?[\d<>]|_torch_|find_spec")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def enclosing(position: Position) -> Iterator[tuple[ast.stmt, list[ast.stmt]]]:
    """Each statement around this one, outermost first, with the block of it that leads on."""
    line = position.statement.lineno
    for outer, inner in zip(position.blocks, position.blocks[1:]):
        yield outer[bisect.bisect_right(outer, line, key=lambda statement: statement.lineno) - 1], inner


def is_for_type_checkers(statement: ast.stmt, block: list[ast.stmt]) -> bool:
    test = statement.test if isinstance(statement, ast.If) and statement.body is block else None
    return getattr(test, "id", None) == "TYPE_CHECKING" or getattr(test, "attr", None) == "TYPE_CHECKING"


def when(position: Position) -> When:
    found: When = "import"
    for statement, block in enclosing(position):
        if is_for_type_checkers(statement, block):
            return "never"
        if isinstance(statement, _FUNCTIONS):
            found = "later"
        elif isinstance(statement, ast.If) and is_for_type_checkers(statement, statement.body):
            continue  # its `else`
        elif found == "import" and not isinstance(statement, ast.ClassDef):
            found = "maybe"
    return found


def is_behind_a_check(position: Position, node: ast.AST, subject: re.Pattern[str] = _FEATURE_TEST) -> bool:
    """Whether it is a fallback, or runs only if a test of the version or of a feature says so."""
    tests = []
    for statement, block in enclosing(position):
        if isinstance(statement, ast.Try) and any(handler.body is block for handler in statement.handlers):
            return True
        if isinstance(statement, ast.If):
            tests.append(statement.test)
    return any(subject.search(_code(test)) for test in (*tests, *_inline_tests(position.statement).get(node, ())))


def is_only_named(position: Position, node: ast.AST) -> bool:
    """As a type, in a test or as a key, a name that cannot compute does no harm."""
    return node in _only_named(position.statement)


# One statement may have thousands of findings, and one test may stand over thousands.
_code = functools.lru_cache(4096)(ast.unparse)


@functools.lru_cache(8)
def _inline_tests(statement: ast.stmt) -> dict[ast.AST, tuple[ast.expr, ...]]:
    """For each part of the statement, the tests of `x if test else y` and `test and x` that it depends on."""
    found: dict[ast.AST, tuple[ast.expr, ...]] = {}
    for parent in (part for value in _own_expressions(statement) for part in ast.walk(value)):
        test = (
            parent.test
            if isinstance(parent, ast.IfExp)
            else parent.values[0]
            if isinstance(parent, ast.BoolOp)
            else None
        )
        for child in ast.iter_child_nodes(parent):
            found[child] = found.get(parent, ()) + ((test,) if test and child is not test else ())
    return found


@functools.lru_cache(8)
def _only_named(statement: ast.stmt) -> set[ast.AST]:
    places: list[ast.AST | None] = []
    for part in (statement, *(part for value in _own_expressions(statement) for part in ast.walk(value))):
        places += [getattr(part, "annotation", None), getattr(part, "returns", None)]
        if isinstance(part, ast.Call) and getattr(part.func, "id", None) in ("isinstance", "issubclass", "hasattr"):
            places += part.args
        elif isinstance(part, (ast.Compare, ast.Dict)):
            places += part.keys if isinstance(part, ast.Dict) else [part]
    return {node for place in places if place for node in ast.walk(place)}


def _own_expressions(statement: ast.stmt) -> list[ast.AST]:
    return [child for child in ast.iter_child_nodes(statement) if not isinstance(child, (ast.stmt, ast.ExceptHandler))]
