"""Attributes of torch.backends that read and set _core/precision.py."""

from .._core import precision
from .._core.errors import require


def checked_flag(name: str, value: object) -> bool:
    require(isinstance(value, bool), f"{name} expects a bool, but got {type(value).__name__}")
    return bool(value)


class Precision:
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __get__(self, owner: object, _: type | None = None) -> str:
        return precision.precision_of(self._kind)

    def __set__(self, owner: object, value: str) -> None:
        precision.set_precisions(**{self._kind: value})


class AllowsTf32:
    """The older switch, which sets each of `kinds` to TF32 or to `otherwise`."""

    def __init__(self, *kinds: str, otherwise: str) -> None:
        self._kinds, self._otherwise = kinds, otherwise

    def __get__(self, owner: object, _: type | None = None) -> bool:
        return precision.uses_tf32(self._kinds[0])

    def __set__(self, owner: object, value: bool) -> None:
        wanted = "tf32" if checked_flag("allow_tf32", value) else self._otherwise
        precision.set_precisions(**dict.fromkeys(self._kinds, wanted))
