"""Which modules PyTorch has, what they hold, and where each thing is at home."""

import ast
import contextlib
import functools
import importlib
import inspect
import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch
from torch.utils._config_module import ConfigModule

FOLDER = Path(torch.__file__).parent
# PyTorch's own tests, its copies of other projects, scripts, and the insides of its compilers.
_LEFT_OUT = re.compile(
    r"torch\.(testing\._internal|_vendor|bin|include|lib|share|test|csrc)\b"
    r"|torch\.(_inductor\.\w+|_native|_export\.db|onnx\._internal\.(exporter|fx)\.\w+|_dynamo\.(polyfills|variables))\."
    r"|.*\.(__main__|examples?|_examples|benchmarks|model_dump)\b|(?!torch\.utils\.benchmark).*\.benchmark\b"
)
Place = tuple[str, str]  # a module, and a name in it


def is_private(module: str) -> bool:
    return re.search(r"\._(?!_)", module) is not None


def is_plain(value: object) -> bool:
    """Whether it is immutable, and its repr() gives it back."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    return type(value) in (bool, int, str, bytes, type(None)) or (type(value) is float and abs(value) < float("inf"))


def _files() -> Iterator[tuple[str, Path]]:
    for file in sorted(FOLDER.rglob("*.py")):
        parts = file.relative_to(FOLDER.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        if all(part.isidentifier() for part in parts) and not _LEFT_OUT.match(name):
            yield name, file


def _contents(module: ModuleType) -> dict[str, object]:
    if isinstance(module, ConfigModule):
        return {name: getattr(module, name) for name in {key.partition(".")[0] for key in module._config}}
    own = vars(module)
    inner = vars(own["m"]) if isinstance(own.get("m"), ModuleType) else {}  # torch.backends wraps its modules
    found = {**inner, **own}
    switches = [name for name in vars(type(module)) if type(module) is not ModuleType]
    for name in (*switches, *(found.get("__all__") or ())):
        with contextlib.suppress(Exception):
            found[name] = getattr(module, name)
    if inner:
        del found["m"]
    return {name: value for name, value in found.items() if name.isidentifier() and not name.startswith("__")}


class Survey:
    def __init__(self) -> None:
        files = dict(_files())
        self.unloaded: dict[str, ast.Module] = {}  # these need a package that is not installed
        for name, file in files.items():
            try:
                with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                    importlib.import_module(name)
            except Exception:
                self.unloaded[name] = ast.parse(file.read_text())
        self.modules = {
            name: module
            for name, module in sorted(sys.modules.items())
            if name.partition(".")[0] == "torch" and isinstance(module, ModuleType) and not _LEFT_OUT.match(name)
            if not name.startswith(("torch.ops.", "torch.classes."))
        }
        self.contents = {name: _contents(module) for name, module in self.modules.items()}
        self._add_compiled_modules("torch._C")
        self._decorators = {id(it) for name, file in files.items() for it in self._applied_in(name, file.read_text())}
        self.homes = self._homes()

    def _applied_in(self, module: str, source: str) -> Iterator[object]:
        for first, rest in re.findall(r"^ *@(\w+)([\w.]*)", source, re.MULTILINE):
            with contextlib.suppress(KeyError, AttributeError):
                yield functools.reduce(getattr, rest.split(".")[1:], self.contents[module][first])

    def is_decorator(self, name: str, value: object) -> bool:
        """PyTorch applies it with @, or its docstring does."""
        shown = re.search(rf"^[ >.]*@([\w.]+\.)?{name}\b", value.__doc__ or "", re.MULTILINE)
        return inspect.isfunction(value) and (id(value) in self._decorators or shown is not None)

    def _add_compiled_modules(self, parent: str) -> None:
        for name, value in self.contents[parent].items():
            if isinstance(value, ModuleType) and value.__name__ == f"{parent}.{name}":
                self.modules[value.__name__], self.contents[value.__name__] = value, _contents(value)
                self._add_compiled_modules(value.__name__)

    def _homes(self) -> dict[int, Place]:
        """Where a thing says that it was defined, or else the shortest of its names."""
        best: dict[int, tuple[bool, bool, bool, int, Place]] = {}
        for module, contents in self.contents.items():
            for name, value in contents.items():
                is_named = inspect.isclass(value) or inspect.isroutine(value)
                rank = (
                    not (is_named and getattr(value, "__module__", None) == module),
                    not (is_named and getattr(value, "__name__", None) == name),
                    is_private(module),
                    module.count("."),
                    (module, name),
                )
                best[id(value)] = min(rank, best.get(id(value), rank))
        return {key: rank[-1] for key, rank in best.items()}
