"""Calls each replica on its inputs."""

from collections.abc import Sequence
from typing import Any


def parallel_apply(modules: Sequence[Any], inputs: Sequence[Any], kwargs_tup: Any = None, devices: Any = None) -> list:
    calls = zip(modules, inputs, kwargs_tup or [{}] * len(modules), strict=True)
    return [module(*(args if isinstance(args, (list, tuple)) else [args]), **kwargs) for module, args, kwargs in calls]
