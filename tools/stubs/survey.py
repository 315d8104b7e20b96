"""What flowshim's modules hold at run time, beside what a reader of their source can see."""

import ast
import functools
import importlib
import json
import sys
import typing
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

import flowshim

PACKAGE = Path(flowshim.__file__).parent
_EXTENSIONS = ("flowshim.embedding",)  # the table of support lists only the modules that PyTorch has too


@dataclass
class Source:
    """The names that a module's top level binds."""

    defined: set[str] = field(default_factory=set)  # by def and class
    assigned: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    exported: set[str] = field(default_factory=set)  # by `import x as x`

    def read(self, node: ast.AST) -> None:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            self.defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            self.assigned.add(node.id)
        elif isinstance(node, ast.alias):
            self.imported.add(node.asname or node.name.partition(".")[0])
            if node.asname == node.name:
                self.exported.add(node.name)
        elif not isinstance(node, ast.comprehension):
            for child in ast.iter_child_nodes(node):
                self.read(child)


@functools.cache
def source_of(module: ModuleType) -> Source:
    source = Source()
    if file := vars(module).get("__file__"):
        source.read(ast.parse(Path(file).read_text()))
    return source


def _ours(name: str) -> str:
    return name.replace("torch", "flowshim", 1)


class Survey:
    def __init__(self) -> None:
        support = json.loads((PACKAGE / "support.json").read_text())
        self.supported = {_ours(name) for name, status in support["names"].items() if status != "missing"}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            names = sorted({*map(_ours, support["modules"]), *_EXTENSIONS})
            self.modules = {name: importlib.import_module(name) for name in names}
            for name in sorted(self.supported):  # some are loaded on first use
                parent, _, short = name.rpartition(".")
                getattr(self.modules.get(parent), short, None)
        self._homes = {
            id(vars(module)[name]): (path, name)
            for path, module in sorted(sys.modules.items(), reverse=True)
            if path.partition(".")[0] == "flowshim"
            for name in sorted(source_of(module).defined & vars(module).keys())
        }

    def home(self, value: object) -> tuple[str, str] | None:
        """The module and name of the def or class statement that made a value. `__module__` often says PyTorch's."""
        return self._homes.get(id(value))

    def members(self, module: ModuleType) -> dict[str, object]:
        """The public names, without what the module imports for its own use."""
        source, listed = source_of(module), vars(module).get("__all__", ())

        def is_public(name: str, value: object) -> bool:
            path = f"{module.__name__}.{name}"
            if value is vars(typing).get(name, ...) and name in source.imported:
                return False  # PyTorch's module happens to import it too
            if path in self.supported or path in self.modules or name in listed or name in source.exported:
                return True
            if name.startswith("_"):
                return name == "__version__"
            if name in source.imported:  # a package gathers its parts' names
                is_package = "__path__" in vars(module)
                return (
                    is_package and (home := self.home(value)) is not None and home[0].startswith(f"{module.__name__}.")
                )
            return not isinstance(value, ModuleType)

        return {name: value for name, value in sorted(vars(module).items()) if is_public(name, value)}

    def needs_stub(self, module: ModuleType) -> bool:
        source = source_of(module)
        visible = source.defined | source.assigned | source.imported
        return "__file__" not in vars(module) or "__getattr__" in visible or not visible >= self.members(module).keys()

    def stub_path(self, module: ModuleType) -> Path:
        path, file = Path(*module.__name__.split(".")), vars(module).get("__file__")
        has_parts = any(name.startswith(f"{module.__name__}.") for name in self.modules)
        is_package = Path(file).stem == "__init__" if file else has_parts
        return path / "__init__.pyi" if is_package else path.with_suffix(".pyi")
