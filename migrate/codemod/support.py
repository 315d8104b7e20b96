"""flowshim's table of support, read from its JSON file so that no framework is imported."""

import importlib.util
import json
from pathlib import Path
from typing import Any

from .model import UsageError

UNSUPPORTED = ("missing", "refused", "unknown")


def flowshim_folder() -> Path:
    spec = importlib.util.find_spec("flowshim")
    if spec is None or spec.origin is None:
        raise UsageError("flowshim is not installed beside flowmigrate; install the flowshim distribution again")
    return Path(spec.origin).parent


class Support:
    def __init__(self, table: dict[str, Any]) -> None:
        if table.get("version") != 1:
            raise UsageError("flowshim's table of support has a version that this flowmigrate cannot read")
        self.follows: str = table["follows"]
        self._modules = {"torch", *table["modules"]}
        self._names: dict[str, str] = table["names"]
        self._oneflow: dict[str, str] = table["oneflow"]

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
        """The part of `dotted` that the table knows, and its status on `target`.

        Beside the table's own statuses there are "unknown", for what the table does not list,
        and for plain OneFlow "differs".
        """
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
