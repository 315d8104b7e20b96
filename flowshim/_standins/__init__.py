"""Names that programs need in order to start, and that flowshim does not implement.

A hint cannot change a result, so it is accepted and does nothing. A refused name exists so that an import works,
and raises when it is called. The table of support lists both kinds.
"""

import importlib.machinery
import sys
from types import ModuleType
from typing import Any

from .kinds import Refused
from .names import MODULES


def add_to(namespace: dict[str, Any]) -> None:
    """Fills in a module's stand-ins. A module that has a file of its own calls this itself."""
    module = namespace["__name__"]
    for name, value in MODULES[module.removeprefix("flowshim").removeprefix(".")].items():
        is_refused = isinstance(value, Refused)
        namespace[name] = value.named(f"{module.replace('flowshim', 'torch', 1)}.{name}") if is_refused else value


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not name.startswith("flowshim.") or name.removeprefix("flowshim.") not in MODULES:
            return None
        on_disk = importlib.machinery.PathFinder.find_spec(name, path)
        if on_disk is not None and on_disk.has_location:
            return None
        loader: Any = self
        return importlib.machinery.ModuleSpec(name, loader, is_package=True)

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = module.__name__.removeprefix("flowshim.")
        add_to(vars(module))
        for other in MODULES:
            if other.rpartition(".")[0] == path:
                importlib.import_module(f"flowshim.{other}")


def install() -> None:
    sys.meta_path.insert(0, _Finder())  # or a folder of .pyi files would be imported as an empty package
