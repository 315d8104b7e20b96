"""torch.ops. Every other attribute is a namespace of ops."""

import importlib as _importlib
import pathlib as _pathlib

from ._library import operators as _operators

loaded_libraries: set[str] = set()
# A compiled file -> the module that defines the same ops in Python.
_REWRITTEN = {
    "torchvision/_C": "vision.operators",
    "torchvision/image": "vision.images",
    "torchaudio/lib/_torchaudio": "audio",
    "torchaudio/lib/libtorchaudio": "audio",
}


def load_library(path: "str | _pathlib.Path") -> None:
    file = _pathlib.Path(path)
    stem = file.with_name(file.name.partition(".")[0].removesuffix("_stable"))
    module = next((module for ending, module in _REWRITTEN.items() if stem.match(ending)), None)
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
