"""What a rule sees of one file, and how it asks for a change or reports a finding."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from .model import Change, Edit, Finding, Outcome, Place, Severity
from .project import Project
from .resolve import Resolver
from .scopes import Names, Position, Reference, imported_module, join
from .source import Source

Node = ast.expr | ast.stmt | ast.alias | ast.keyword
_SKIP = re.compile(r"#[^#]*\bflowmigrate:\s*skip\b(?:\[([\w\s,-]*)\])?")


class Use(NamedTuple):
    """A use of a name from outside the project."""

    name: str
    certain: bool
    reference: Reference
    position: Position

    @property
    def node(self) -> ast.expr:
        """The node to report it at."""
        return self.reference.fstring or self.reference.node

    @property
    def is_store(self) -> bool:
        return not isinstance(getattr(self.reference.node, "ctx", None), ast.Load)

    @property
    def editable_call(self) -> ast.Call | None:
        return self.reference.call if self.certain and self.reference.fstring is None else None


class Import(NamedTuple):
    """One name of an import statement."""

    module: str  # `a.b` in both `import a.b` and `from a.b import c`
    name: str  # `a.b` and `a.b.c`
    alias: ast.alias
    position: Position


class File:
    def __init__(self, project: Project, source: Source, outcome: Outcome) -> None:
        self.project, self.source, self.outcome = project, source, outcome
        self.path = outcome.path
        self.target = project.settings.target
        self.names = Names(source.tree)
        self.resolver = Resolver(project, self.path, self.names)
        self.edits: list[Edit] = []
        self.rule = ""
        self.settled: set[ast.AST] = set()  # removed or respelled by one rule, so of no concern to later ones

    @cached_property
    def uses(self) -> list[Use]:
        resolve, found = self.resolver.name, []
        for reference, position in self.names.candidates():
            if meaning := resolve(reference.name, reference.attributes, reference.scope, reference.order):
                found.append(Use(meaning.name, meaning.certain, reference, position))
        return found

    @cached_property
    def torch_uses(self) -> list[Use]:
        return [use for use in self.uses if use.name.startswith("torch.")]

    @cached_property
    def imports(self) -> list[Import]:
        return [item for position in self.names.imports for item in _imported(position)]

    @cached_property
    def foreign_imports(self) -> list[Import]:
        """Of modules that are neither PyTorch nor the project's own."""
        return [
            item
            for item in self.imports
            if not item.module.startswith(".")
            and not self.is_framework(item.module)
            and not self.project.locate(item.module, self.path)
        ]

    def is_framework(self, module: str) -> bool:
        return self.project.is_framework(module, self.path)

    def code(self, node: Node) -> str:
        return self.source.text[slice(*self.source.span(node))]

    def change(self, node: Node, message: str, *edits: Edit) -> bool:
        """Makes the edits, unless a comment on one of the node's lines says to skip it."""
        if self.skips(node):
            return False
        self.edits += edits
        self.outcome.changes.append(Change(self.rule, self.source.place(self.source.span(node)[0]), message))
        return True

    def report(self, where: Node | int, severity: Severity, message: str, advice: str) -> None:
        if not self.skips(where):
            place = self.source.place(where if isinstance(where, int) else self.source.span(where)[0])
            self.report_at(place, severity, message, advice)

    def report_at(self, place: Place, severity: Severity, message: str, advice: str) -> None:
        self.outcome.findings.append(Finding(self.rule, place, severity, message, advice))

    def skips(self, where: Node | int) -> bool:
        if not self._skipped_lines:
            return False
        first = self.source.line_number(where) if isinstance(where, int) else where.lineno
        last = first if isinstance(where, int) else where.end_lineno or first
        return any(first <= line <= last and (not rules or self.rule in rules) for line, rules in self._skipped_lines)

    @cached_property
    def _skipped_lines(self) -> list[tuple[int, list[str]]]:
        if "flowmigrate:" not in self.source.text:
            return []
        found = []
        try:
            for token in tokenize.generate_tokens(io.StringIO(self.source.parsed, newline=None).readline):
                if token.type == tokenize.COMMENT and (match := _SKIP.search(token.string)):
                    found.append((token.start[0], re.findall(r"[\w-]+", match[1] or "")))
        except (tokenize.TokenError, SyntaxError):  # a notebook's cells need not line up as one module
            lines = enumerate(io.StringIO(self.source.text, newline=None), 1)
            found = [(n, re.findall(r"[\w-]+", m[1] or "")) for n, line in lines if (m := _SKIP.search(line))]
        return found


def is_skip_comment(line: str, rule: str) -> bool:
    match = _SKIP.search(line)
    return match is not None and (not match[1] or rule in re.findall(r"[\w-]+", match[1]))


def _imported(position: Position) -> Iterator[Import]:
    node = position.statement
    assert isinstance(node, (ast.Import, ast.ImportFrom))
    for alias in node.names:
        if isinstance(node, ast.Import):
            yield Import(alias.name, alias.name, alias, position)
        else:
            module = imported_module(node)
            yield Import(module, module if alias.name == "*" else join(module, alias.name), alias, position)
