"""Looks every use of torch up in the table of support."""

import ast
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..context import File, Node
from ..model import Severity
from ..reach import is_behind_a_check, is_only_named, when
from ..scopes import Position, Scope
from ..support import UNSUPPORTED
from .advice import advice_for

# On a value of unknown type, these are as likely to be NumPy's, pandas', SciPy's or Python's own.
_SHARED_WORDS = frozenset(
    """align_to apply_ col_indices conj_physical from_dense to_dense to_sparse is_signed map_ new_tensor put_
    register_hook rename_ resize_ set_ share_memory_ storage_type""".split()
)


class _Entry(NamedTuple):
    node: Node
    name: str
    status: str
    guarded: bool
    position: Position
    is_called: bool = True
    sure: bool = True  # false for a method of something that may not be a tensor


_cache: "WeakKeyDictionary[File, list[_Entry]]" = WeakKeyDictionary()


def count_uses(file: File) -> None:
    file.outcome.uses.update(entry.status for entry in _entries(file) if entry.sure)


def report_unsupported(file: File) -> None:
    for node, name, status, guarded, position, is_called, sure in _entries(file):
        if status not in UNSUPPORTED:
            continue
        if status == "unknown" and file.project.sets(name.rpartition(".")[2]):
            continue
        checked = is_behind_a_check(position, node)
        severity: Severity = "blocker" if sure and not guarded and not checked else "warning"
        if status != "refused":
            message = f"{file.target} lacks {name}"
        elif is_called and (refusal := file.project.support.refusal(name)) != "perhaps":
            message = f"{name} can be imported, but raises when it is {'called' if refusal == 'at once' else 'used'}"
        else:
            message, severity = f"{name} can be named, but raises if it comes to be used", "warning"
        message += " (if this is a tensor)" * (not sure) + " (inside `try`)" * guarded + " (behind a check)" * checked
        file.report(node, severity, message, advice_for(name, status, file))


def report_differences(file: File) -> None:
    advice = "check these uses with `flowmigrate verify --against`, or use the default target, which mends them"
    for entry in _entries(file):
        if entry.status == "differs":
            how = file.project.support.differences.get(entry.name, "does not always behave as PyTorch's")
            file.report(entry.node, "warning", f"OneFlow's {entry.name} {how}", advice)


def report_host(file: File) -> None:
    advice = "the result is right, but on a GPU each call copies to the host and back; keep it out of hot loops"
    for entry in _entries(file):
        if entry.status == "host":
            file.report(entry.node, "note", f"{entry.name} runs on the host", advice)


def _entries(file: File) -> list[_Entry]:
    if file not in _cache:
        _cache[file] = list(_find_entries(file))
    return _cache[file]


def _find_entries(file: File) -> Iterator[_Entry]:
    support, target = file.project.support, file.target
    for item in file.imports:
        if file.is_framework(item.module) and item.alias not in file.settled and item.module != "flowshim.redirect":
            name, status = support.look_up(".".join(["torch", *item.name.split(".")[1:]]), target)
            if status in UNSUPPORTED and not _is_native(item.module, status):
                # Importing a refused name works; it is its use that fails.
                if status != "refused" and when(item.position) != "never":
                    yield _Entry(item.alias, name, status, item.position.guarded, item.position)
    native = {
        item.alias.asname or item.alias.name.partition(".")[0]
        for item in file.imports
        if _is_native(item.module, "unknown")
    }
    for use in file.torch_uses:
        if use.reference.node not in file.settled:
            name, status = support.look_up(use.name, target)
            is_called = use.reference.call is not None or use.node in getattr(
                use.position.statement, "decorator_list", ()
            )
            if status == "refused" and not is_called and is_only_named(use.position, use.node):
                status = "python"
            if status != "unknown" or not (use.is_store or use.reference.name in native - {"torch"}):
                yield _Entry(use.node, name, status, use.position.guarded or not use.certain, use.position, is_called)
    if file.torch_uses:
        yield from _method_entries(file)


def _is_native(module: str, status: str) -> bool:
    """The target has names of its own, which a table of PyTorch's names cannot judge."""
    return status == "unknown" and (
        module.split(".")[:2] in (["flowshim", "embedding"], ["flowshim", "redirect"]) or module == "flowshim"
    )


def _method_entries(file: File) -> Iterator[_Entry]:
    support = file.project.support
    for node, scope, fstring, _, position in file.names.methods:
        if not support.has(name := f"torch.Tensor.{node.attr}") or node in file.settled:
            continue
        status = support.look_up(name, file.target)[1]
        if _is_tensor(file, node.value, scope, depth=8):
            yield _Entry(fstring or node, name, status, position.guarded, position)
        elif status in (*UNSUPPORTED, "host") and node.attr not in file.names.defined:
            distinctive = "_" in node.attr.strip("_") or node.attr.endswith("_") and not node.attr.startswith("_")
            if distinctive and node.attr not in _SHARED_WORDS and not file.resolver.expression(node, scope):
                yield _Entry(fstring or node, name, status, position.guarded, position, sure=False)


def _is_tensor(file: File, node: ast.expr, scope: Scope, depth: int) -> bool:
    """As far as the function shows: results of torch's ops and of tensors' methods, and annotated parameters."""
    if not depth:
        return False
    if isinstance(node, ast.Call):
        if meaning := file.resolver.expression(node.func, scope):
            module, _, name = meaning.name.rpartition(".")
            is_op = module in ("torch", "torch.nn.functional", "torch.linalg", "torch.special")
            return is_op and (name.islower() or name.endswith("Tensor")) and name not in ("load", "device", "compile")
        if not isinstance(node.func, ast.Attribute) or node.func.attr in ("numpy", "tolist", "item", "size", "dim"):
            return False
        return _is_tensor(file, node.func.value, scope, depth - 1)
    if isinstance(node, ast.BinOp):
        return _is_tensor(file, node.right, scope, min(depth - 1, 2)) or _is_tensor(file, node.left, scope, depth - 1)
    if isinstance(node, ast.Subscript):
        return _is_tensor(file, node.value, scope, depth - 1)
    if not isinstance(node, ast.Name):
        return False
    for binding in file.resolver.bindings(node.id, scope, None)[0][:1]:
        if isinstance(binding.value, ast.expr):
            if not binding.annotation:
                return _is_tensor(file, binding.value, binding.scope, depth - 1)
            meaning = file.resolver.expression(binding.value, binding.scope)
            return meaning is not None and meaning.name.startswith("torch.") and meaning.name.endswith("Tensor")
    return False
