"""Makes `import torch` give flowshim. It imports nothing of flowshim until then, so that it can load at start-up."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))
FOLLOWS = "2.14.1"


def _ours(name: str) -> str:
    return "flowshim._functorch.legacy" if name == "functorch" else "flowshim" + name.removeprefix("torch")


class TorchFinder:
    redirects_torch = True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] != "torch" and name != "functorch":
            return None
        parent = _ours(name).rpartition(".")[0]
        if parent and _ours(name) not in sys.modules and not hasattr(importlib.import_module(parent), "__path__"):
            return None
        found = getattr(sys.modules.get(_ours(name)), "__spec__", None) or importlib.util.find_spec(_ours(name))
        if found is None:
            return None
        loader: Any = self
        spec = importlib.machinery.ModuleSpec(name, loader, origin=found.origin)
        spec.submodule_search_locations = found.submodule_search_locations
        return spec

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Swaps the entry, so that each module exists once under two names."""
        name = module.__name__
        sys.modules[name] = importlib.import_module(_ours(name))

    def get_code(self, name: str) -> Any:
        """For `python -m torch.distributed.run`."""
        return compile(f"import runpy; runpy.run_module({_ours(name)!r}, run_name='__main__')", name, "exec")

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Libraries ask importlib.metadata for PyTorch's version."""
        if getattr(context, "name", None) != "torch":
            return []
        from importlib.metadata import Distribution

        class Torch(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Metadata-Version: 2.1\nName: torch\nVersion: {FOLLOWS}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return os.path.join(os.path.dirname(os.path.dirname(FOLDER)), path)

        return [Torch()]


def install() -> None:
    loaded = sys.modules.get("torch")
    if loaded is not None and loaded is not sys.modules.get("flowshim"):
        raise ImportError(
            "real PyTorch was loaded before flowshim.redirect, and the two cannot be mixed. Put "
            "`import flowshim.redirect` before the first import of a library that uses torch, "
            "or start the program with `flowmigrate run`."
        )
    if not any(getattr(finder, "redirects_torch", False) for finder in sys.meta_path):
        sys.meta_path.insert(0, TorchFinder())
    # Spawned workers start a new interpreter, which finds our sitecustomize through this.
    paths = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    if FOLDER not in paths:
        os.environ["PYTHONPATH"] = os.pathsep.join([FOLDER, *paths])
