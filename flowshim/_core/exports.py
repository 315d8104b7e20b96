"""Fills a public module with the ops that were declared for it."""

from typing import Any

from .declare import PUBLIC


def export(namespace: dict[str, Any]) -> None:
    namespace.update(PUBLIC[namespace["__name__"].replace("flowshim", "torch", 1)])


def missing(module: str, name: str) -> AttributeError:
    return AttributeError(f"module {module!r} has no attribute {name!r}")
