"""Redirects an `import torch` that no codemod could see, in a program whose own `torch` is flowshim.

It comes from a library, a YAML tag, a doctest or an executed file, and real PyTorch could only clash with the program.
An import in one of the program's own modules is meant as it is written, and gives PyTorch.
"""

import importlib
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType

from ._site import flowshim_finder


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith((__name__, "importlib", "_frozen_importlib")):
            yield frame
        frame = frame.f_back


def _is_meant(importer: FrameType) -> bool:
    module = sys.modules.get(str(importer.f_globals.get("__name__")))
    if getattr(module, "__dict__", None) is not importer.f_globals:
        return False
    package, path = str(importer.f_globals["__name__"]).partition(".")[0], importer.f_code.co_filename
    return package in ("flowshim", "_pytest") or not ("-packages/" in path or package in sys.stdlib_module_names)


class _Finder(flowshim_finder.TorchFinder):
    redirects_torch = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in ("torch", "functorch") or "torch" in sys.modules:
            return None
        callers = list(_callers())
        namespaces = [getattr(sys.modules.get("__main__"), "__dict__", {}), *(frame.f_globals for frame in callers)]
        if all(each.get("torch") is not sys.modules["flowshim"] for each in namespaces):
            return None
        if name == "torch" and (not callers or _is_meant(callers[0])):
            return None
        return super().find_spec(name)

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        importlib.import_module("flowshim.redirect")


def install() -> None:
    if not any(getattr(finder, "redirects_torch", False) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
