"""torch.ops. Every other attribute is a namespace of ops."""

import importlib as _importlib
import pathlib as _pathlib

from ._library import operators as _operators

loaded_libraries: set[str] = set()
# Package and file -> the module that defines the same ops in Python.
_REWRITTEN = {("torchvision", "_C"): "vision.operators", ("torchvision", "image"): "vision.images"}


def load_library(path: "str | _pathlib.Path") -> None:
    file = _pathlib.Path(path)
    module = _REWRITTEN.get((file.parent.name, file.name.partition(".")[0].removesuffix("_stable")))
    if module is None:
        raise OSError(f"flowshim cannot load {file.name}: {_operators.COMPILED}")
    _importlib.import_module(f"flowshim._library.{module}")
    loaded_libraries.add(str(path))


def import_module(module: str) -> None:
    _importlib.import_module(module)


def __getattr__(name: str) -> _operators._OpNamespace:
    if name.startswith("__"):
        raise AttributeError(f"module 'torch.ops' has no attribute {name!r}")
    return _operators.namespace(name)
