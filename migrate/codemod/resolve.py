"""Says what a name stands for, by scope and alias, and through the project's own re-exports."""

import ast
import builtins
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .model import Unreadable
from .scopes import Binding, Names, Scope, join, split_chain

if TYPE_CHECKING:
    from .project import Project

# Without these, the work for one odd file would grow with the square of its length, or faster.
_LONGEST_CHAIN, _MOST_FOLLOWED = 200, 300_000


class Meaning(NamedTuple):
    """A dotted name outside the project. PyTorch's names start with `torch`, whichever framework is imported."""

    name: str
    certain: bool = True  # false if the name may also be something else: enough to report, not to rewrite


class Resolver:
    def __init__(self, project: "Project", path: Path, names: Names) -> None:
        self._project, self._path, self._names = project, path, names
        self._active: set[int] = set()
        self._followed = 0
        self._imports: dict[str, Meaning | None] = {}

    def expression(self, node: ast.expr, scope: Scope, order: int | None = None) -> Meaning | None:
        node, attributes = split_chain(node)
        return self.name(node.id, attributes, scope, order) if type(node) is ast.Name else None

    def name(self, name: str, attributes: tuple[str, ...], scope: Scope, order: int | None) -> Meaning | None:
        bindings, owner = self.bindings(name, scope, order)
        if not bindings:
            return Meaning(".".join(("builtins", name, *attributes))) if hasattr(builtins, name) else None
        if len(bindings) == 1:
            meaning = self._meaning(bindings[0], attributes)
        else:
            # `except ImportError: torch = None` does not make the name mean something else.
            meanings = {self._meaning(b, attributes) for b in bindings if not _is_none(b.value)}
            known = sorted(filter(None, meanings), key=lambda m: (m.name.partition(".")[0] != "torch", m))
            meaning = Meaning(known[0].name, known[0].certain and len(meanings) == 1) if known else None
        if meaning and owner.stars and self._may_be_hidden(owner, bindings[-1].order):
            return Meaning(meaning.name, False)
        return meaning

    def bindings(self, name: str, scope: Scope, order: int | None) -> tuple[list[Binding], Scope]:
        """The bindings that can reach a use of `name`, and the scope that has them."""
        owner, own = scope, True
        while True:
            if name in owner.declared and owner.declared[name] is not owner:
                owner, own = owner.declared[name], False
            found = owner.bindings.get(name, []) if own or owner.kind != "class" else []
            if owner.stars:
                starred = [
                    star._replace(value=join(str(star.value), name)) for star in owner.stars if self._gives(star, name)
                ]
                found = sorted([*found, *starred], key=lambda binding: binding.order)
            if found and own and order is not None:
                earlier = [b for b in found if b.order <= order or b.scope is not owner]
                last = max((b.order for b in earlier if b.unconditional), default=0)
                found = [b for b in earlier if b.order >= last or b.scope is not owner]
                if not found and owner.kind == "function":
                    found = owner.bindings[name]
            if found or owner.parent is None:
                return found, owner
            owner, own = owner.parent, False

    def imported(self, dotted: str) -> Meaning | None:
        if dotted not in self._imports:
            self._imports[dotted] = None  # modules may import each other
            self._imports[dotted] = self._project.follow(dotted, self._path)
        return self._imports[dotted]

    def exports(self, name: str) -> bool:
        """Whether `from module import *` binds `name`."""
        module = self._names.module
        listed = module.bindings.get("__all__", [])
        if len(listed) == 1 and isinstance(listed[0].value, (ast.List, ast.Tuple)):
            return any(isinstance(item, ast.Constant) and item.value == name for item in listed[0].value.elts)
        return not name.startswith("_") and bool(self.bindings(name, module, None)[0])

    def attribute(self, name: str, attributes: tuple[str, ...]) -> Meaning | None:
        """What `module.name` is once the module has run."""
        return self.name(name, attributes, self._names.module, 1 << 60)

    def _gives(self, star: Binding, name: str) -> bool:
        return self._project.star_gives(str(star.value), name, self._path)

    def _may_be_hidden(self, scope: Scope, order: int) -> bool:
        return any(star.order > order and self._project.is_opaque(str(star.value), self._path) for star in scope.stars)

    def _meaning(self, binding: Binding, attributes: tuple[str, ...]) -> Meaning | None:
        value = binding.value
        if type(value) is str:
            return self.imported(".".join((value, *attributes)))
        if (
            binding.annotation
            or type(value) not in (ast.Name, ast.Attribute, ast.Call)
            or binding.order in self._active
        ):
            return None
        self._followed += 1
        if len(self._active) > _LONGEST_CHAIN or self._followed > _MOST_FOLLOWED:
            raise Unreadable("its names stand for each other in too long a chain to follow; migrate it by hand")
        self._active.add(binding.order)
        try:
            if isinstance(value, ast.Call):
                return self._dynamic_import(value, binding, attributes)
            assert isinstance(value, ast.expr)
            base = self.expression(value, binding.scope, binding.order - 1)
        finally:
            self._active.discard(binding.order)
        return base and Meaning(".".join((base.name, *attributes)), base.certain)

    def _dynamic_import(self, call: ast.Call, binding: Binding, attributes: tuple[str, ...]) -> Meaning | None:
        if len(call.args) == 1 and isinstance(call.args[0], ast.Constant) and isinstance(call.args[0].value, str):
            if self.expression(call.func, binding.scope, binding.order - 1) == Meaning("importlib.import_module"):
                return self.imported(".".join((call.args[0].value, *attributes)))
        return None


def _is_none(value: object) -> bool:
    return isinstance(value, ast.Constant) and value.value is None
