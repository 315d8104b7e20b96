"""When a statement runs: as its module is imported, only on some condition, or later."""

import ast
import bisect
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
    for part in (part for value in _own_expressions(position.statement) for part in ast.walk(value)):
        if isinstance(part, ast.IfExp) and any(node in ast.walk(branch) for branch in (part.body, part.orelse)):
            tests.append(part.test)
        elif isinstance(part, ast.BoolOp) and any(node in ast.walk(value) for value in part.values[1:]):
            tests.append(part.values[0])
    return any(subject.search(ast.unparse(test)) for test in tests)


def is_only_named(position: Position, node: ast.AST) -> bool:
    """As a type, in a test or as a key, a name that cannot compute does no harm."""
    places: list[ast.AST | None] = []
    for part in (position.statement, *(p for value in _own_expressions(position.statement) for p in ast.walk(value))):
        places += [getattr(part, "annotation", None), getattr(part, "returns", None)]
        if isinstance(part, ast.Call) and getattr(part.func, "id", None) in ("isinstance", "issubclass", "hasattr"):
            places += part.args
        elif isinstance(part, (ast.Compare, ast.Dict)):
            places += part.keys if isinstance(part, ast.Dict) else [part]
    return any(place is not None and node in ast.walk(place) for place in places)


def _own_expressions(statement: ast.stmt) -> list[ast.AST]:
    return [child for child in ast.iter_child_nodes(statement) if not isinstance(child, (ast.stmt, ast.ExceptHandler))]
