"""torch.sparse."""

import contextlib

from ._core.exports import export, missing
from ._ops.sparse.legacy import sparse_types as _sparse_types

export(globals())
globals().update(_sparse_types(__name__))


class check_sparse_tensor_invariants(contextlib.ContextDecorator):
    """It only keeps the setting: flowshim always checks the indices."""

    _is_enabled = False

    def __init__(self, enable: bool = True) -> None:
        self.state = enable

    @staticmethod
    def is_enabled() -> bool:
        return check_sparse_tensor_invariants._is_enabled

    @staticmethod
    def enable() -> None:
        check_sparse_tensor_invariants._is_enabled = True

    @staticmethod
    def disable() -> None:
        check_sparse_tensor_invariants._is_enabled = False

    def __enter__(self) -> None:
        self.saved_state, check_sparse_tensor_invariants._is_enabled = self.is_enabled(), self.state

    def __exit__(self, *_: object) -> None:
        check_sparse_tensor_invariants._is_enabled = self.saved_state


def __getattr__(name: str) -> object:
    raise missing(__name__, name)
