"""The translations, by the names of the ops. One takes the graph, then the op's own arguments with their defaults."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from ._graph import Index

Translation = TypeVar("Translation", bound=Callable[..., object])
TRANSLATIONS: dict[str, Callable[..., object]] = {}


def translates(names: str) -> Callable[[Translation], Translation]:
    """One that has a parameter `like` is given the dtype of the example's first result there."""

    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names.split(), translation))
        return translation

    return register


def listed(spread: Sequence[object], by_name: object = None) -> list[Index]:
    """Sizes or dimensions, which are given one by one, in one sequence, or by a keyword."""
    given = spread if by_name is None else [by_name]
    return list(
        given[0] if len(given) == 1 and not hasattr(given[0], "graph") and hasattr(given[0], "__iter__") else given
    )  # type: ignore[call-overload, arg-type]


def repeated(setting: int | Sequence[int], count: int) -> list[int]:
    values = list(setting) if isinstance(setting, (tuple, list)) else [setting]
    return [int(value) for value in (values * count if len(values) == 1 else values)]  # type: ignore[arg-type]
