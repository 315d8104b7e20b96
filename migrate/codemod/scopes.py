"""One walk over a module, which notes every binding, import and use of a name with its scope."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, cast

_PLAIN_FIELDS = frozenset("ctx op ops type_comment arg name rest conversion kwd_attrs".split())
ImportNode = ast.Import | ast.ImportFrom


class Binding(NamedTuple):
    order: int
    value: "str | ast.expr | None"  # an imported dotted name, an assigned expression, or unknown
    scope: "Scope"  # where the expression is evaluated
    unconditional: bool
    annotation: bool = False  # the expression is the name's type, not its value


@dataclass(eq=False)
class Scope:
    parent: "Scope | None" = None
    kind: str = "module"
    bindings: dict[str, list[Binding]] = field(default_factory=dict)
    stars: list[Binding] = field(default_factory=list)
    declared: "dict[str, Scope]" = field(default_factory=dict)  # global and nonlocal names


class Reference(NamedTuple):
    """A name, with the attributes that follow it: `F.relu`."""

    node: ast.expr
    name: str
    attributes: tuple[str, ...]
    call: ast.Call | None
    scope: Scope
    order: int | None  # None in a loop, where later bindings reach it too
    fstring: ast.expr | None  # positions inside an f-string are not reliable before Python 3.12


class Position(NamedTuple):
    """Where a statement stands."""

    statement: ast.stmt
    blocks: tuple[list[ast.stmt], ...]  # outermost first
    guarded: bool  # by `try`


class MethodCall(NamedTuple):
    node: ast.Attribute
    scope: Scope
    fstring: ast.expr | None
    call: ast.Call
    position: Position


class Names:
    def __init__(self, tree: ast.Module) -> None:
        self.module = self._scope = Scope()
        self._references: list[tuple] = []  # the fields of a Reference, and its Position
        self.imports: list[Position] = []
        self.methods: list[MethodCall] = []
        self.defined: set[str] = set()  # functions and methods
        self._order = self._loops = self._depth = 0
        self._fstring: ast.expr | None = None
        self._blocks: tuple[list[ast.stmt], ...] = ()
        self._guarded = False
        self._outside = {"__import__", "exec", "eval"}
        self._aliases: dict[str, set[str]] = {}  # by the name that they stand for
        self._block(tree.body, conditional=False)

    def candidates(self) -> list[tuple[Reference, Position]]:
        """The references that may lead out of this module. Most are to local variables, and need no resolving."""
        names, pending = set(self._outside), list(self._outside)
        while pending:
            more = self._aliases.get(pending.pop(), set()) - names
            names |= more
            pending += more
        return self.references(None if self.module.stars else names)

    def references(self, names: set[str] | None) -> list[tuple[Reference, Position]]:
        return [(Reference(*row[:-1]), row[-1]) for row in self._references if names is None or row[1] in names]

    def _block(self, body: list[ast.stmt], conditional: bool = True) -> None:
        outer = self._blocks
        self._blocks = blocks = (*outer, body)
        self._depth += conditional
        for statement in body:
            self._position = Position(statement, blocks, self._guarded)
            _VISITORS.get(type(statement), Names._children)(self, statement)
        self._depth -= conditional
        self._blocks = outer

    def _visit(self, node: Any) -> None:
        if node is not None and type(node) is not ast.Constant:
            _VISITORS.get(type(node), Names._children)(self, node)

    def _children(self, node: ast.AST) -> None:
        for name in _parts(cast(Any, type(node))):
            value = getattr(node, name)
            if type(value) is not list:
                self._visit(value)
            elif value and isinstance(value[0], ast.stmt):
                position = self._position
                self._block(value)
                self._position = position
            else:
                for item in value:
                    if type(item) is not ast.Constant:
                        self._visit(item)

    def _bind(self, name: str, value: str | ast.expr | None = None, annotation: bool = False) -> None:
        self._order += 1
        owner = self._scope.declared.get(name, self._scope)
        binding = Binding(self._order, value, self._scope, not self._depth and owner is self._scope, annotation)
        owner.bindings.setdefault(name, []).append(binding)
        if type(value) is str:
            self._outside.add(name)
        elif isinstance(value, ast.expr) and not annotation:
            is_import = type(value) is ast.Call and len(value.args) == 1 and type(value.args[0]) is ast.Constant
            base = split_chain(value.func if is_import and isinstance(value, ast.Call) else value)[0]
            if type(base) is ast.Name:
                self._aliases.setdefault(base.id, set()).add(name)

    def _chain(self, node: ast.expr, call: ast.Call | None = None) -> None:
        base, attributes = (node, ()) if type(node) is ast.Name else split_chain(node)
        if call is not None and type(node) is ast.Attribute:
            self.methods.append(MethodCall(node, self._scope, self._fstring, call, self._position))
        if type(base) is not ast.Name:
            self._visit(base)
        elif type(base.ctx) is not ast.Load:
            self._bind(base.id)
        elif base.id != "self":
            order = None if self._loops else self._order
            self._references.append(
                (node, base.id, attributes, call, self._scope, order, self._fstring, self._position)
            )

    def _call(self, node: ast.Call) -> None:
        self._chain(node.func, node)
        for argument in node.args:
            self._visit(argument)
        for keyword in node.keywords:
            self._visit(keyword.value)

    def _assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        self._visit(node.value)
        if isinstance(node, ast.AnnAssign):
            self._visit(node.annotation)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if type(target) is ast.Name:
                self._bind(target.id, node.value)
            else:
                self._visit(target)

    def _walrus(self, node: ast.NamedExpr) -> None:
        self._visit(node.value)
        inner = self._scope
        while self._scope.kind == "comprehension" and self._scope.parent:
            self._scope = self._scope.parent
        self._bind(node.target.id)
        self._scope = inner

    def _import(self, node: ImportNode) -> None:
        self.imports.append(self._position)
        for alias in node.names:
            if isinstance(node, ast.Import):
                top = alias.name.partition(".")[0]
                self._bind(alias.asname or top, alias.name if alias.asname else top)
            elif alias.name == "*":
                self._order += 1
                self._scope.stars.append(Binding(self._order, imported_module(node), self._scope, not self._depth))
            else:
                self._bind(alias.asname or alias.name, join(imported_module(node), alias.name))

    def _inside(self, kind: str, visit: Callable[[], None]) -> None:
        saved = self._scope, self._depth, self._loops, self._guarded, self._position
        self._scope, self._depth, self._loops = Scope(self._scope, kind), 0, 0
        self._guarded &= kind != "function"
        visit()
        self._scope, self._depth, self._loops, self._guarded, self._position = saved

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        given = node.args
        parameters = [p for p in (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg) if p]
        for outer in (*given.defaults, *given.kw_defaults, *(p.annotation for p in parameters)):
            self._visit(outer)
        if not isinstance(node, ast.Lambda):
            for outer in (*node.decorator_list, node.returns):
                self._visit(outer)
            self._bind(node.name)
            self.defined.add(node.name)

        def body() -> None:
            for parameter in parameters:
                self._bind(parameter.arg, parameter.annotation, annotation=True)
            self._visit(node.body) if isinstance(node, ast.Lambda) else self._block(node.body, conditional=False)

        self._inside("function", body)

    def _class(self, node: ast.ClassDef) -> None:
        for outer in (*node.decorator_list, *node.bases, *node.keywords):
            self._visit(outer)
        self._inside("class", lambda: self._block(node.body, conditional=False))
        self._bind(node.name)

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> None:
        def body() -> None:
            for index, generator in enumerate(node.generators):
                for part in (generator.iter if index else None, generator.target, *generator.ifs):
                    self._visit(part)
            for part in (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt,):
                self._visit(part)

        self._visit(node.generators[0].iter)
        self._inside("comprehension", body)

    def _loop(self, node: ast.stmt) -> None:
        self._loops += 1
        self._depth += 1
        self._children(node)
        self._depth -= 1
        self._loops -= 1

    def _try(self, node: ast.Try) -> None:
        guarded, position = self._guarded, self._position
        self._guarded = guarded or bool(node.handlers)
        self._block(node.body)
        self._guarded, self._position = guarded, position
        for handler in node.handlers:
            self._visit(handler)
        self._block(node.orelse)
        self._block(node.finalbody)

    def _capture(self, node: ast.ExceptHandler | ast.MatchAs | ast.MatchStar | ast.MatchMapping) -> None:
        if name := node.rest if isinstance(node, ast.MatchMapping) else node.name:
            self._depth += 1
            self._bind(name)
            self._depth -= 1
        self._children(node)

    def _declare(self, node: ast.Global | ast.Nonlocal) -> None:
        for name in node.names:
            owner = self._scope.parent if isinstance(node, ast.Nonlocal) else None
            while owner and (owner.kind != "function" or name not in owner.bindings):
                owner = owner.parent
            self._scope.declared[name] = owner or self.module

    def _joined(self, node: ast.JoinedStr) -> None:
        outer, self._fstring = self._fstring, self._fstring or node
        self._children(node)
        self._fstring = outer


_VISITORS: dict[type, Callable[[Names, Any], None]] = {
    ast.Call: Names._call,
    ast.NamedExpr: Names._walrus,
    ast.ClassDef: Names._class,
    ast.Try: Names._try,
    ast.JoinedStr: Names._joined,
    **dict.fromkeys((ast.Name, ast.Attribute), Names._chain),
    **dict.fromkeys((ast.Assign, ast.AnnAssign), Names._assign),
    **dict.fromkeys((ast.Import, ast.ImportFrom), Names._import),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda), Names._function),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), Names._comprehension),
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), Names._loop),
    **dict.fromkeys((ast.ExceptHandler, ast.MatchAs, ast.MatchStar, ast.MatchMapping), Names._capture),
    **dict.fromkeys((ast.Global, ast.Nonlocal), Names._declare),
}


@cache
def _parts(kind: Any) -> tuple[str, ...]:
    """The fields that can hold names."""
    if kind is ast.MatchSingleton:
        return ()
    return tuple(name for name in kind._fields if name not in _PLAIN_FIELDS)


def split_chain(node: ast.expr) -> tuple[ast.expr, tuple[str, ...]]:
    """`a.b.c` as the node of `a`, and ("b", "c")."""
    attributes: tuple[str, ...] = ()
    while isinstance(node, ast.Attribute):
        attributes = (node.attr, *attributes)
        node = node.value
    return node, attributes


def imported_module(node: ast.ImportFrom) -> str:
    return "." * node.level + (node.module or "")


def join(module: str, name: str) -> str:
    return module + name if module.endswith(".") else f"{module}.{name}"
