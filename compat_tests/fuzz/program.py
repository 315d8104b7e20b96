"""A program is a list of statements, in source."""

import ast
import functools
import re
from pathlib import Path
from typing import NamedTuple

_PRELUDE = Path(__file__).with_name("prelude.py")
_VARIABLE = re.compile(r"\b[vh]\d+\b")


class Statement(NamedTuple):
    rule: str
    source: str
    defines: tuple[str, ...] = ()

    @property
    def names(self):
        return _VARIABLE.findall(self.source)


@functools.lru_cache(maxsize=256)
def compiled(source):
    return compile(source, "<program>", "exec")


def prelude(framework):
    """The prelude's source, with its imports turned to the named framework."""
    text = _PRELUDE.read_text().replace("import torch\n", f"import {framework} as torch\n")
    return text.replace("import torch.", f"import {framework}.").replace("from torch.", f"from {framework}.")


def body(program):
    return "\n".join(statement.source for statement in program)


def script(program):
    """The program with as much of the prelude as it needs, to run on its own."""
    text, used = prelude("torch"), body(program)
    parts = []
    for node in reversed(ast.parse(text).body):  # a definition comes before its users
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and re.search(rf"\b{node.name}\b", used):
            parts.append(ast.unparse(node))
            used += "\n" + parts[-1]
    imports = [ast.unparse(node) for node in ast.parse(text).body if isinstance(node, (ast.Import, ast.ImportFrom))]
    return "\n\n".join(["\n".join([*imports, "log = []"]), *reversed(parts), f"torch.manual_seed(0)\n{body(program)}"])
