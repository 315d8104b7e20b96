"""For plain OneFlow: calls our module in place of the commonest ops that OneFlow lacks or gets wrong."""

import ast

from .. import plain_ops
from ..context import File, Node, Use
from ..model import Edit
from ..plain_ops import MODULE

_AT_THE_TOP = """norm dist cdist pairwise_distance cosine_similarity renorm logsumexp logaddexp outer count_nonzero
    nan_to_num remainder floor_divide"""
_FUNCTIONAL = "pdist pairwise_distance cosine_similarity margin_ranking_loss triplet_margin_loss"
_FUNCTIONS = {
    **{f"torch.{name}": name for name in _AT_THE_TOP.split()},
    **{f"torch.nn.functional.{name}": name for name in _FUNCTIONAL.split()},
    "torch.ger": "outer",
    "torch.special.logsumexp": "logsumexp",
    "torch.cuda.manual_seed": "cuda_manual_seed",
    "torch.cuda.manual_seed_all": "cuda_manual_seed_all",
}
_NOT_TAKEN = ("out", "size_average", "reduce")
# PyTorch's defaults, where OneFlow has others: the keyword, its position, and its value.
_DEFAULTS = {
    "torch.optim.AdamW": ("weight_decay", 4, "0.01"),
    "torch.optim.RMSprop": ("lr", 1, "0.01"),
    "torch.optim.Adagrad": ("lr", 1, "0.01"),
}


def apply(file: File) -> None:
    if file.target != "oneflow":
        return
    needed = file.outcome.helpers
    for use in file.torch_uses:
        if use.name in _FUNCTIONS:
            _call_ours(file, use)
        elif use.name in _DEFAULTS and use.editable_call:
            _spell_default(file, use, use.editable_call)
    # Nothing tells which receivers are tensors, so the module mends the methods themselves.
    for method in file.names.methods if file.torch_uses else ():
        name = f"Tensor.{method.node.attr}"
        if (
            plain_ops.has(name)
            and not file.resolver.expression(method.node, method.scope)
            and not file.skips(method.node)
        ):
            needed.add(name)
            file.settled.add(method.node)
    if needed and not any(item.name.rpartition(".")[2] == MODULE for item in file.imports):
        _add_import(file)


def _call_ours(file: File, use: Use) -> None:
    node, call = use.reference.node, use.reference.call
    # A name that was imported by itself would leave its import behind.
    if not use.certain or use.reference.fstring or not use.reference.attributes or use.is_store:
        return
    if call is None or not any(keyword.arg in _NOT_TAKEN for keyword in call.keywords):
        ours = f"{MODULE}.{_FUNCTIONS[use.name]}"
        if file.change(node, f"{use.name} -> {ours}", Edit(*file.source.span(node), ours)):
            file.outcome.helpers.add(_FUNCTIONS[use.name])
            file.settled.add(node)


def _spell_default(file: File, use: Use, call: ast.Call) -> None:
    keyword, position, value = _DEFAULTS[use.name]
    given: list[Node] = [*call.args, *call.keywords]
    may_have_it = any(isinstance(argument, ast.Starred) for argument in call.args)
    is_spelt = len(call.args) > position or any(each.arg == keyword for each in call.keywords)
    if given and not (is_spelt or may_have_it or any(each.arg is None for each in call.keywords)):
        last, end = max(file.source.span(argument)[1] for argument in given), file.source.span(call)[1] - 1
        if last <= end and ")" not in file.source.text[last:end]:  # else the argument has brackets of its own
            edit = Edit(last, last, f", {keyword}={value}")
            is_spelt = file.change(call, f"{use.name} is given PyTorch's {keyword}={value}", edit)
    if is_spelt and use.name != "torch.optim.RMSprop":  # that differs in more
        file.settled.add(call.func)


def _add_import(file: File) -> None:
    """Beside the import of the framework, which comes after whatever the file does to sys.path or the environment."""
    source, body = file.source, file.source.tree.body
    package = plain_ops.home_for(file.project, file.path)[1]
    line = f"from {package} import {MODULE}" if package else f"import {MODULE}"
    imports = [item.position.statement for item in file.imports if file.is_framework(item.module)]
    first_use = min((use.position.statement for use in file.torch_uses), key=lambda it: it.lineno)
    reached = min(statement.lineno for statement in (*imports, first_use))
    statement = next(each for each in body if (each.end_lineno or 0) >= reached)
    start = source.starts[min(part.lineno for part in (statement, *getattr(statement, "decorator_list", ()))) - 1]
    edit = Edit(start, start, line + source.newline_at(start))
    if not file.change(statement, f"added `{line}`", edit):
        file.edits.append(edit)  # the calls cannot do without it
