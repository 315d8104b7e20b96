"""torch.signal.windows. The ops are declared in _ops."""

from typing import Any

from .._core.exports import export, missing

export(globals())


def __getattr__(name: str) -> Any:
    raise missing(__name__, name)
