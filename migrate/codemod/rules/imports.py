"""`import torch` in all its forms."""

import ast
import re

from ..context import File, Import
from ..model import Edit

_FROM = re.compile(r"from(?:\s|\\)+")


def apply(file: File) -> None:
    done: set[ast.AST] = set()
    for item in file.imports:
        node = item.position.statement
        if item.module.partition(".")[0] != "torch" or node in done or node in file.settled:
            continue
        if not file.is_framework(item.module):
            advice = "if PyTorch is meant here, rename the project's own module"
            file.report(node, "note", "left as it is: `torch` is the project's own module", advice)
        elif isinstance(node, ast.ImportFrom):
            done.add(node)
            match = _FROM.match(file.source.text, file.source.span(node)[0])
            assert match
            edit = Edit(match.end(), match.end() + len("torch"), file.target)
            file.change(node, f"from {item.module} -> from {_renamed(file, item)}", edit)
        else:
            _rewrite_import(file, item)


def _rewrite_import(file: File, item: Import) -> None:
    start, end = file.source.span(item.alias)
    suffix = ""
    if item.alias.asname is None:
        # `import torch.nn` binds the name `torch`, and `import flowshim.nn` would not.
        suffix = " as torch" if item.module == "torch" else "" if _is_bound(file, item) else f", {file.target} as torch"
    if not file.skips(item.position.statement):
        edits = Edit(start, start + len("torch"), file.target), Edit(end, end, suffix)
        file.change(item.alias, f"import {item.module} -> import {_renamed(file, item)}{suffix}", *edits)


def _is_bound(file: File, item: Import) -> bool:
    """Whether a plain `import torch` comes earlier in the same run of imports."""
    for statement in item.position.blocks[-1]:
        if statement is item.position.statement:
            break
        if isinstance(statement, ast.Import) and any(a.name == "torch" and not a.asname for a in statement.names):
            block = item.position.blocks[-1]
            between = block[block.index(statement) : block.index(item.position.statement)]
            if all(isinstance(s, (ast.Import, ast.ImportFrom)) for s in between) and not file.skips(statement):
                return True
    return False


def _renamed(file: File, item: Import) -> str:
    return file.target + item.module[len("torch") :]
