"""Pairs the statements of a port with those of its original, so that both runs call a place by one name."""

from __future__ import annotations

import ast
import copy
import difflib
import os
import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

_EXIT_METHODS = ("item", "tolist", "numpy")
_SPELLING = re.compile(r"""[\s()"']""")  # ast.unparse sets these otherwise from one Python to the next
_FRAMEWORK = re.compile(r"\b(flow|oneflow|oneflow_ops|flowshim|fs)\.")
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_MOST_PAIRS = 2500  # of one rewritten block's statements that are tried against each other


class Site(NamedTuple):
    key: tuple[str, str]  # the function and the text of the original's statement
    rewritten: bool  # so that what leaves a tensor here may mean something else than it does there


class Statement(NamedTuple):
    """A simple statement, or the head of a compound one."""

    node: ast.stmt
    function: str
    loop: ast.stmt | None
    lines: range
    code: str
    text: str  # the code, less what is only spelling


class Source:
    def __init__(self, path: str) -> None:
        self.path = path
        try:
            with open(path, "rb") as file:
                self.statements = list(_flatten(ast.parse(file.read()), "<module>", None))
        except (OSError, SyntaxError, ValueError, RecursionError):
            self.statements = []
        self.index_at = {line: index for index, each in enumerate(self.statements) for line in each.lines}


class Pairing:
    """Of two files. A pair holds an index into each, or None where one has a statement that the other lacks."""

    def __init__(self, original: Source, port: Source) -> None:
        self.original, self.port = original, port
        self.pairs: list[tuple[int | None, int | None]] = []
        texts = [[each.text for each in source.statements] for source in (original, port)]
        for kind, start, end, port_start, port_end in difflib.SequenceMatcher(None, texts[0], texts[1]).get_opcodes():
            theirs, ours = range(start, end), range(port_start, port_end)
            self.pairs += zip(theirs, ours) if kind == "equal" else self._nearest(theirs, ours)

    def is_same(self, theirs: int | None, ours: int | None) -> bool:
        if theirs is None or ours is None:
            return False
        return self.original.statements[theirs].text == self.port.statements[ours].text

    @cached_property
    def unchanged(self) -> tuple[set[int | None], set[int | None]]:
        """Of the original's statements, and of the port's."""
        same = [pair for pair in self.pairs if self.is_same(*pair)]
        return {a for a, _ in same}, {b for _, b in same}

    @cached_property
    def original_of(self) -> dict[int, Statement]:
        return {b: self.original.statements[a] for a, b in self.pairs if a is not None and b is not None}

    def _nearest(self, theirs: range, ours: range) -> list[tuple[int | None, int | None]]:
        """Joins the two that are most alike, and then those before and after them."""

        def likeness(a: int, b: int) -> float:
            return difflib.SequenceMatcher(None, self.original.statements[a].text, self.port.statements[b].text).ratio()

        tried = [(likeness(a, b), a, b) for a in theirs for b in ours] if len(theirs) * len(ours) <= _MOST_PAIRS else []
        best, a, b = max(tried, default=(0.0, 0, 0))
        if best < 0.5 and not len(theirs) == len(ours) == 1:
            return [*((a, None) for a in theirs), *((None, b) for b in ours)]
        before = self._nearest(range(theirs.start, a), range(ours.start, b))
        return [*before, (a, b), *self._nearest(range(a + 1, theirs.stop), range(b + 1, ours.stop))]


class Program:
    """The files that this run executes, and their counterparts on the other side."""

    def __init__(self, original: str, port: str, is_port: bool) -> None:
        self.is_port = is_port
        self._own, self._other = map(os.path.realpath, (port, original) if is_port else (original, port))
        self.source, self.pairing, self.site = cache(Source), cache(self._pairing), cache(self._site)

    def is_changed(self, filename: str, line: int) -> bool:
        """Whether the other side lacks this statement, or has it otherwise."""
        pairing, index = self.pairing(filename), self.source(filename).index_at.get(line)
        return pairing is not None and index is not None and index not in pairing.unchanged[self.is_port]

    def _pairing(self, filename: str) -> Pairing | None:
        path = os.path.realpath(filename)
        inner = os.path.relpath(path, os.path.dirname(self._own))
        other = self._other if path == self._own else os.path.join(os.path.dirname(self._other), inner)
        if not os.path.isfile(other) or os.path.samefile(path, other):
            return None
        sources = self.source(filename), self.source(os.path.normpath(other))
        return Pairing(*reversed(sources)) if self.is_port else Pairing(*sources)

    def _site(self, filename: str, line: int) -> Site:
        source = self.source(filename)
        if line not in source.index_at:
            return Site((os.path.basename(filename), str(line)), False)
        own = source.statements[source.index_at[line]]
        pairing = self.pairing(filename) if self.is_port else None
        theirs = pairing.original_of.get(source.index_at[line], own) if pairing else own
        return Site((theirs.function, theirs.text), theirs.text != own.text and _use(theirs) != _use(own))


def _flatten(parent: ast.AST, function: str, loop: ast.stmt | None) -> Iterator[Statement]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.expr):
            continue
        inner = node.name if isinstance(node, (*_FUNCTIONS, ast.ClassDef)) else function
        if isinstance(node, ast.stmt) and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            code, last = _head(node)
            text = _SPELLING.sub("", _FRAMEWORK.sub("torch.", code))
            yield Statement(node, function, loop, range(node.lineno, last + 1), code, text)
        yield from _flatten(node, inner, node if isinstance(node, _LOOPS) else loop if inner == function else None)


def _head(node: ast.stmt) -> tuple[str, int]:
    """Its code up to its body, and the last line of that."""
    body = getattr(node, "body", None)
    if not body:
        return ast.unparse(node).partition("\n")[0], node.end_lineno or node.lineno
    blocks = ("body", "orelse", "handlers", "finalbody", "decorator_list")
    bare = copy.copy(node)
    vars(bare).update({name: [] for name in blocks if hasattr(node, name)})
    return ast.unparse(bare).strip(), max(node.lineno, body[0].lineno - 1)


class _WithoutTensors(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_method = isinstance(node.func, ast.Attribute) and node.func.attr in _EXIT_METHODS
        is_cast = isinstance(node.func, ast.Name) and node.func.id in ("float", "int", "bool")
        return ast.Name("_", ast.Load()) if is_method or is_cast else self.generic_visit(node)


def _use(statement: Statement) -> str:
    """What it does with the numbers that it takes out of tensors, whatever tensors those are."""
    try:
        return ast.dump(_WithoutTensors().visit(ast.parse(statement.code + " pass" * statement.code.endswith(":"))))
    except SyntaxError:
        return statement.text
