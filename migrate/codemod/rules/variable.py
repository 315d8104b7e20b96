"""`Variable(x)` becomes the plain tensor that it returns, and its import goes once nothing needs it."""

import ast
import re

from ..context import File, Import, Use
from ..model import Edit
from ..scopes import Scope

_VARIABLE = ("torch.autograd.Variable", "torch.autograd.variable.Variable")
_PARAMETERS = ("data", "requires_grad", "volatile")
# What these return has no history to cut. torch.FloatTensor(x) is absent: of a tensor, it makes an alias.
_FACTORIES = frozenset(
    """LongTensor IntTensor ByteTensor BoolTensor from_numpy tensor zeros ones empty eye arange rand randn randint
    randperm zeros_like ones_like empty_like rand_like randn_like""".split()
)
_CONVERSIONS = frozenset("cuda cpu to type float double half long int".split())


def apply(file: File) -> None:
    uses = [use for use in file.torch_uses if use.name in _VARIABLE]
    rewritten = [use.reference.name for use in uses if _rewrite(file, use)]
    for item in file.imports:
        if item.name.partition(".")[2] == "autograd.Variable" and file.is_framework(item.module):
            name = item.alias.asname or item.alias.name
            # An import that an earlier run kept stays kept, so that a second run changes nothing.
            if (item.module.startswith("torch") or name in rewritten) and _is_unused(file, item, name):
                _drop(file, item)


def _rewrite(file: File, use: Use) -> bool:
    call = use.editable_call
    given = call and _arguments(call)
    if not call or not given or file.source.span(call)[0] != file.source.span(call.func)[0]:
        return False
    data, volatile, flag = given["data"], given.get("volatile"), given.get("requires_grad")
    if _is_constant(flag, False):
        flag = None
    if flag and (volatile and not _is_constant(volatile, False) or file.source.span(flag) < file.source.span(data)):
        return False
    kept = [data] if flag is None or _is_constant(flag, True) else [data, flag]
    fresh = _is_fresh(file, data, use.reference.scope)
    if file.target == "oneflow" and "oneflow-ops" not in file.project.settings.rules and not fresh:
        return False  # OneFlow's own detach() loses a view's offset
    edits = _edits(file, call, kept, detach=not fresh, requires_grad=flag is not None)
    result = "x" + ".detach()" * (not fresh) + ".requires_grad_()" * (flag is not None)
    if not edits or not file.change(call, f"Variable(x) -> {result}", *edits):
        return False
    if file.target == "oneflow" and not fresh:
        file.outcome.helpers.add("Tensor.detach")
    file.settled.add(call.func)
    if volatile and not _is_constant(volatile, False):
        advice = "to save the memory that it once saved, put the code under `with torch.no_grad():`"
        file.report(call, "note", "`volatile=` is dropped: it has had no effect since PyTorch 0.4", advice)
    return True


def _arguments(call: ast.Call) -> dict[str, ast.expr] | None:
    given = dict(zip(_PARAMETERS, call.args))
    given.update((str(keyword.arg), keyword.value) for keyword in call.keywords)
    if len(given) != len(call.args) + len(call.keywords) or set(given) - set(_PARAMETERS) or "data" not in given:
        return None
    if any(isinstance(value, (ast.Starred, ast.GeneratorExp)) for value in given.values()):
        return None
    if isinstance(given["data"], (ast.Constant, ast.List, ast.Tuple)):
        return None
    # Dropping `volatile=f()` would drop the call.
    calls = any(isinstance(node, (ast.Call, ast.NamedExpr)) for node in ast.walk(given.get("volatile", ast.Pass())))
    return None if calls else given


def _edits(file: File, call: ast.Call, kept: list[ast.expr], detach: bool, requires_grad: bool) -> list[Edit]:
    """Rebuilds the call around placeholders, so the arguments keep their bytes and may have edits of their own."""
    import libcst as cst
    from libcst import matchers

    bounds = [
        file.source.span(call)[0],
        *(at for node in kept for at in file.source.span(node)),
        file.source.span(call)[1],
    ]
    gaps = list(zip(bounds[::2], bounds[1::2]))
    try:
        old = cst.parse_expression("\u2135".join(file.source.text[start:end] for start, end in gaps))
    except cst.ParserSyntaxError:
        return []
    assert isinstance(old, cst.Call)
    value: cst.BaseExpression = cst.Name("\u2135")
    lead = old.whitespace_before_args
    comments = [
        c for c in matchers.findall(old, matchers.Comment()) if c not in matchers.findall(lead, matchers.Comment())
    ]
    is_primary = isinstance(kept[0], (ast.Name, ast.Attribute, ast.Call, ast.Subscript))
    is_laid_out = isinstance(lead, cst.ParenthesizedWhitespace)
    if comments or is_laid_out or not is_primary or _breaks_outside_brackets(file.code(kept[0])):
        tail: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace("")
        if comments or is_laid_out:
            line = file.source.text[slice(*file.source.line_span(bounds[0]))]
            indent = cst.SimpleWhitespace(line[: len(line) - len(line.lstrip(" \t"))])
            remarks = [cst.ensure_type(comment, cst.Comment) for comment in comments]
            first = (
                cst.TrailingWhitespace(cst.SimpleWhitespace("  "), remarks[0]) if remarks else cst.TrailingWhitespace()
            )
            rest = [cst.EmptyLine(False, indent, remark) for remark in remarks[1:]]
            tail = cst.ParenthesizedWhitespace(first, rest, last_line=indent)
        value = value.with_changes(lpar=[cst.LeftParen(lead)], rpar=[cst.RightParen(tail)])
    if detach:
        value = cst.Call(cst.Attribute(value, cst.Name("detach")))
    if requires_grad:
        flag = [cst.Arg(cst.Name("\u2135")) for _ in kept[1:]]
        value = cst.Call(cst.Attribute(value, cst.Name("requires_grad_")), flag)
    pieces = cst.Module([], default_newline=file.source.newline_at(bounds[0])).code_for_node(value).split("\u2135")
    return [Edit(start, end, piece) for (start, end), piece in zip(gaps, pieces)] if len(pieces) == len(gaps) else []


def _breaks_outside_brackets(code: str) -> bool:
    if "\n" not in code and "\r" not in code:
        return False
    try:
        ast.parse(code, mode="eval")
    except SyntaxError:
        return True
    return False


def _is_fresh(file: File, node: ast.expr, scope: Scope) -> bool:
    if not isinstance(node, ast.Call) or any(k.arg in (None, "requires_grad", "out") for k in node.keywords):
        return False
    meaning = file.resolver.expression(node.func, scope)
    if meaning:
        module, _, name = meaning.name.rpartition(".")
        literal = all(isinstance(argument, (ast.Constant, ast.List, ast.ListComp)) for argument in node.args)
        is_factory = name in _FACTORIES or (name.endswith("Tensor") and literal)
        return meaning.certain and module in ("torch", "torch.cuda") and is_factory
    return (
        isinstance(node.func, ast.Attribute)
        and node.func.attr in _CONVERSIONS
        and _is_fresh(file, node.func.value, scope)
    )


def _is_constant(node: ast.expr | None, value: bool) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


def _is_unused(file: File, item: Import, name: str) -> bool:
    if any(reference.node not in file.settled for reference, _ in file.names.references({name})):
        return False
    # The tree does not show uses in __all__, quoted annotations, eval, `del` or a notebook's magics.
    word = re.compile(rf"\b{name}\b")
    if len(word.findall(file.source.text)) != len(word.findall(file.source.parsed)):
        return False
    documentation = {node.value for node in ast.walk(file.source.tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(file.source.tree):
        if isinstance(node, ast.Constant) and node not in documentation and isinstance(node.value, str):
            if word.search(node.value):
                return False
        elif isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Del):
            return False
    return not file.project.lends(file.path, name)


def _drop(file: File, item: Import) -> None:
    node, text = item.position.statement, file.source.text
    assert isinstance(node, ast.ImportFrom)
    message = "dropped the import of Variable"
    if file.skips(node) or node in file.settled or any(alias in file.settled for alias in node.names):
        return
    if len(node.names) > 1:
        start, end = file.source.span(item.alias)
        if comma := re.compile(r"[ \t]*,[ \t]*").match(text, end):
            edit = _with_its_line(file, start, comma.end())
        else:
            previous = file.source.span(node.names[node.names.index(item.alias) - 1])[1]
            edit = Edit(previous if "#" not in text[previous:start] else start, end, "")
        if item.alias is node.names[-1] or comma:
            file.change(item.alias, message, edit)
            file.settled.add(item.alias)
        return
    start, end = file.source.span(node)
    others = [statement for statement in item.position.blocks[-1] if statement not in file.settled]
    if "#" in text[start:end] or (len(others) == 1 and len(item.position.blocks) > 1):
        return  # it holds a comment, or it is all that `try` tries
    if following := re.compile(r"[ \t]*;[ \t]*").match(text, end):
        end = following.end()
    file.change(node, message, _with_its_line(file, start, end))
    file.settled.update((node, item.alias))


def _with_its_line(file: File, start: int, end: int) -> Edit:
    text = file.source.text
    first, last = file.source.line_span(start)[0], file.source.line_span(end)[1]
    if text[first:start].strip():
        return Edit(start, end, "")
    if text[end:last].strip():
        return Edit(start, last - len(text[end:last].lstrip(" \t")), "")
    return Edit(first, last, "")
