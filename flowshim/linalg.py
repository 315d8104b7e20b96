"""torch.linalg. The ops are declared in _ops."""

from typing import Any

from . import _standins
from ._core.errors import LinAlgError as LinAlgError
from ._core.exports import export, missing

export(globals())
_standins.add_to(globals())


def __getattr__(name: str) -> Any:
    raise missing(__name__, name)
