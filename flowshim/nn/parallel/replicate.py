"""With the batch in one piece, a module is its own only replica."""

from collections.abc import Sequence
from typing import Any


def replicate(network: Any, devices: Sequence[Any], detach: bool = False) -> list[Any]:
    return [network]
