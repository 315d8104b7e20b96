"""flowshim's table of support, read from its JSON file so that no framework is imported."""

import functools
import importlib.util
import json
import re
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from .model import UsageError

UNSUPPORTED = ("missing", "refused", "unknown")
# When the call of a refused name raises. A class can be constructed, and one that only holds settings does no harm.
Refusal = Literal["at once", "when used", "perhaps"]
_MADE_ON_REQUEST = ("torch.ops.", "torch._ops.ops", "torch._VF.")
_ERRORS = ("Error", "Exception", "Warning")


def flowshim_folder() -> Path:
    spec = importlib.util.find_spec("flowshim")
    if spec is None or spec.origin is None:
        raise UsageError("flowshim is not installed beside flowmigrate; install the flowshim distribution again")
    return Path(spec.origin).parent


@functools.cache
def _catalog() -> ModuleType:
    """flowshim's reader of its list of PyTorch's names. Loaded by its path, it brings no framework along."""
    spec = importlib.util.spec_from_file_location("flowshim_catalog", flowshim_folder() / "_standins" / "catalog.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Support:
    def __init__(self, table: dict[str, Any]) -> None:
        if table.get("version") != 1:
            raise UsageError("flowshim's table of support has a version that this flowmigrate cannot read")
        self.follows: str = table["follows"]
        self._modules = {"torch", *table["modules"]}
        self._names: dict[str, str] = table["names"]
        self._oneflow: dict[str, str] = table["oneflow"]
        self.differences: dict[str, str] = table.get("oneflow_differences", {})
        self._idle = re.compile(table.get("idle", "(?!)"))
        self._looked_up: dict[tuple[str, str], tuple[str, str]] = {}

    @classmethod
    def load(cls) -> "Support":
        try:
            return cls(json.loads((flowshim_folder() / "support.json").read_bytes()))
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot read flowshim's table of support ({error}); install flowshim again") from None

    def has(self, name: str) -> bool:
        return name in self._names or name in self._modules

    def has_module(self, name: str) -> bool:
        return name in self._modules

    def look_up(self, dotted: str, target: str) -> tuple[str, str]:
        """The part of `dotted` that is known, and its status on `target`.

        Beside the table's own statuses there are "unknown", for what PyTorch lacks too,
        and for plain OneFlow "differs".
        """
        if (dotted, target) not in self._looked_up:
            name, status = self._in_table(dotted, target)
            if status == "unknown" and target == "flowshim":
                name, status = self._in_catalog(name, dotted[len(name) :].split(".")[1:])
            self._looked_up[dotted, target] = name, status
        return self._looked_up[dotted, target]

    def refusal(self, refused: str) -> Refusal:
        entry = _catalog().entry(*_catalog().home(*_catalog().place(refused)))
        if entry is None or entry.kind not in ("class", "decorator"):
            return "at once"
        has_methods = any(word[0].isalpha() for word in entry.detail.partition("{")[0].split())
        holds_values = "{" in entry.detail or not (has_methods or "<" in entry.detail)
        return "perhaps" if entry.kind == "class" and holds_values else "when used"

    def _in_table(self, dotted: str, target: str) -> tuple[str, str]:
        name, *rest = dotted.split(".")
        for part in rest:
            if target == "oneflow" and self._oneflow.get(name) == "missing":
                break
            if not self.has(f"{name}.{part}"):
                if name in self._modules and self._names.get(name) not in UNSUPPORTED and not part.startswith("__"):
                    return f"{name}.{part}", "unknown"
                break
            name = f"{name}.{part}"
        if target == "oneflow":
            return name, self._oneflow.get(name, "device")
        return name, self._names.get(name, "python")

    def _in_catalog(self, name: str, rest: list[str]) -> tuple[str, str]:
        """The table lists what flowshim implements. Every other name of PyTorch's is an alias or a stand-in."""
        catalog = _catalog()
        if name.startswith(_MADE_ON_REQUEST):
            return name, "python"
        module, short = catalog.place(name)
        is_hidden = rest and catalog.entry(name, rest[0])  # behind a function of the same name
        if catalog.section(name) is not None and (is_hidden or not catalog.entry(module, short)):
            if not rest or rest[0].startswith("__"):
                return name, "python"
            inner = f"{name}.{rest[0]}"
            return (inner, self._names[inner]) if inner in self._names else self._in_catalog(inner, rest[1:])
        if catalog.entry(module, short) is None:
            return name, "unknown"
        home = catalog.home(module, short)
        at_home, entry = ".".join(home), catalog.entry(*home)
        if home[0].partition(".")[0] != "torch" and at_home != ".torch":
            return name, "python"
        if entry is None:  # another module, under this name
            return self.look_up(".".join((at_home.lstrip("."), *rest)), "flowshim")
        places = [at_home, *(".".join(place) for place in catalog.other_places(*home))]
        if statuses := [self._names[place] for place in places if place in self._names]:
            return name, next((status for status in statuses if status not in UNSUPPORTED), "refused")
        if self._idle.match(at_home) or "settings" in catalog.section(home[0]).marks or home[1] == "device_count":
            return name, "hint"
        is_error = any(base[0] == "builtins" and base[1].endswith(_ERRORS) for base in catalog.lineage(*home))
        return name, "refused" if entry.kind in ("def", "decorator", "class", "object") and not is_error else "python"
