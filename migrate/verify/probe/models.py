"""Gives each module and parameter the name that it has in its outermost model."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .tables import TABLES, is_table
from .values import FRAMEWORKS, plain, user_line


class Name(NamedTuple):
    model: str  # the same in every run: "#0" for the first model with weights, the class's name for a loss
    path: str
    model_class: str


class Weight(NamedTuple):
    model: str
    name: str
    tensor: Any
    is_buffer: bool
    about: dict[str, Any]
    owner: Any


class Models:
    def __init__(self, on_death: Callable[[str], None]) -> None:
        self._alive: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._names: dict[int, Name] = {}
        self._made_at: dict[int, str | None] = {}
        self.roots: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._count = 0
        self._on_death = on_death

    def born(self, module: Any) -> None:
        if id(module) not in self._alive:
            self._alive[id(module)] = module
            self._made_at[id(module)] = user_line()
            weakref.finalize(module, self._died, id(module)).atexit = False

    def name(self, module: Any, nested: bool) -> Name | None:
        """None for a module that is made on the fly inside another's forward, or that only prepares data."""
        if id(module) not in self._names:
            if type(module).__module__.startswith("torchvision.transforms") and not nested:
                return None
            root = self._outermost(module)
            if nested and id(root) not in self._names:
                return None
            self._adopt(root)
        return self._names.get(id(module))

    def adopt_owners(self, parameters: list[Any]) -> None:
        """A model may be trained without ever being called."""
        wanted = set(map(id, parameters))
        for module in list(self._alive.values()):
            if id(module) not in self._names and wanted.intersection(
                map(id, vars(module).get("_parameters", {}).values())
            ):
                self.name(module, nested=False)

    def about(self, module: Any) -> dict[str, Any]:
        name = self._names.get(id(module))
        return {
            "model": name and name.model,
            "model_class": name and name.model_class,
            "module": name and name.path,
            "module_class": type(module).__name__,
            "made_at": self._made_at.get(id(module)),
        }

    def weights(self, model: str) -> Iterator[Weight]:
        seen: set[int] = set()
        root = self.roots.get(model)
        for path, module in root.named_modules() if root is not None else ():
            known = self._names.get(id(module))
            if known is not None and known.model != model:  # a wrapper around a model that has its own name
                continue
            if any(type(tensor).__name__.startswith("Uninitialized") for tensor in module._parameters.values()):
                continue  # a lazy layer's other weights hold whatever was in their memory
            if is_table(module) and module.num_embeddings is not None:  # no dense table takes any key
                TABLES[id(module.weight)] = module
            for is_buffer, members in ((False, module._parameters), (True, module._buffers)):
                for name, tensor in members.items():
                    if tensor is not None and id(tensor) not in seen:
                        seen.add(id(tensor))
                        about = {**self.about(module), "module": path}
                        yield Weight(model, f"{path}.{name}".lstrip("."), tensor, is_buffer, about, module)

    def _outermost(self, module: Any) -> Any:
        parents: dict[int, Any] = {}
        for parent in list(self._alive.values()):
            for child in vars(parent).get("_modules", {}).values():
                parents.setdefault(id(child), parent)
        while id(module) in parents:
            module = parents.pop(id(module))
        return module

    def _adopt(self, root: Any) -> None:
        known = self._names.get(id(root))
        if known is not None:
            model = known.model
        elif any(
            id(m) not in self._names and (m._parameters or m._buffers) and not _is_loss(m) for m in root.modules()
        ):
            model = f"#{self._count}"
            self._count += 1
            self.roots[model] = root
            weakref.finalize(root, self._on_death, model).atexit = False
        else:
            model = type(root).__name__
        for path, module in root.named_modules():
            self.born(module)
            self._names.setdefault(id(module), Name(model, path, type(root).__name__))

    def _died(self, identity: int) -> None:
        self._names.pop(identity, None)
        self._made_at.pop(identity, None)


def is_builtin(module: Any) -> bool:
    return type(module).__module__.partition(".")[0] in FRAMEWORKS


def settings_of(module: Any) -> dict[str, Any]:
    if is_table(module):
        return {}
    found = {name: plain(value) for name, value in vars(module).items() if not name.startswith("_")}
    return {"class": type(module).__name__, **{name: value for name, value in found.items() if value is not None}}


def _is_loss(module: Any) -> bool:
    return is_builtin(module) and type(module).__name__.endswith("Loss")
