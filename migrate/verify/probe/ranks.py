"""Lets each of the four runs form a group of ranks of its own."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from types import ModuleType

from .patching import wrap


def keep_to_own_group(framework: ModuleType, variables: Mapping[str, str]) -> None:
    """An address that the script names would be the same in all four."""

    def join(original: Callable[..., object], /, *args: object, **kwargs: object) -> object:
        os.environ.update(variables)
        given = {**dict(zip(("backend", "init_method"), args)), **kwargs, "init_method": "env://"}
        return original(given.pop("backend", None), given.pop("init_method"), *args[2:], **given)

    wrap(framework.distributed, "init_process_group", join)
