"""Dim, which marks an axis as dynamic."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _DimHint:
    type: str
    min: int | None = None
    max: int | None = None

    def __call__(self, min: int | None = None, max: int | None = None) -> "_DimHint":
        return self if self.type == "STATIC" else _DimHint(self.type, min, max)


class Dim:
    AUTO, DYNAMIC, STATIC = _DimHint("AUTO"), _DimHint("DYNAMIC"), _DimHint("STATIC")

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        self.__name__, self.min, self.max = name, min or 0, max

    def __mul__(self, factor: int) -> "Dim":
        return Dim(f"{factor}*{self.__name__}" if self.__name__.isidentifier() else f"{factor}x({self._plain})")

    def __add__(self, offset: int) -> "Dim":
        return Dim(f"{self._plain}{offset:+}")

    def __sub__(self, offset: int) -> "Dim":
        return self + -offset

    __rmul__, __radd__ = __mul__, __add__

    @property
    def _plain(self) -> str:
        """The exporter reads a name with `*` in it as a product."""
        return self.__name__.replace("*", "x")

    def __repr__(self) -> str:
        return f"Dim({self.__name__!r})"


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    return tuple(Dim(name, min=min, max=max) for name in names)
