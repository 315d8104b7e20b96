"""The PyTorch release that flowshim follows. Programs branch on it."""

import operator
from typing import Any


class TorchVersion(str):
    """Compares as a version, so that "2.14.1" >= "2.9"."""

    __hash__ = str.__hash__


def _comparison(name: str) -> Any:
    def compare(self: str, other: Any) -> Any:
        from packaging.version import InvalidVersion, Version

        try:
            theirs = Version(".".join(map(str, other)) if isinstance(other, tuple) else str(other))
        except InvalidVersion:
            return getattr(str, name)(self, other)
        return getattr(operator, name)(Version(str(self)), theirs)

    return compare


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(TorchVersion, _name, _comparison(_name))

__version__ = TorchVersion("2.14.1")
