"""A size is a number, or a product that holds the names of dynamic axes, such as "12*batch*length"."""

import collections
from collections.abc import Iterable

Size = int | str
UNNAMED = "size_"  # starts the name of a size that is not known to follow from the inputs' axes


def _factors(sizes: Iterable[Size]) -> tuple[int, collections.Counter[str]]:
    number, names = 1, collections.Counter[str]()
    for part in (part for size in sizes for part in str(size).split("*")):
        if part.lstrip("-").isdigit():
            number *= int(part)
        else:
            names[part] += 1
    return number, names


def _spelled(number: int, names: collections.Counter[str]) -> Size:
    return "*".join([str(number)] * (number != 1) + sorted(names.elements())) if names and number else number


def product(sizes: Iterable[Size]) -> Size:
    return _spelled(*_factors(sizes))


def quotient(whole: Iterable[Size], part: Iterable[Size]) -> Size | None:
    """None unless it divides evenly, whatever the axes' sizes."""
    (number, names), (divisor, others) = _factors(whole), _factors(part)
    return _spelled(number // divisor, names - others) if divisor and not number % divisor and others <= names else None


def named_axes(size: Size) -> list[str]:
    return [name for name in _factors([size])[1] if not name.startswith(UNNAMED)]
