"""The Variable of old programs."""

from typing import Any

from .._core.errors import require
from .._core.state import context
from .._core.tensor import Tensor


class _VariableMeta(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class _Engine:
    @staticmethod
    def queue_callback(callback: Any) -> None:
        require(context.passes, "Final callbacks can only be installed during backward pass.")
        context.passes[-1].afterwards.append(callback)


class Variable(metaclass=_VariableMeta):
    _execution_engine = _Engine()

    def __new__(cls, data: Any = None, requires_grad: bool = False, volatile: bool = False, name: Any = None) -> Any:
        data = Tensor() if data is None else data
        require(isinstance(data, Tensor), f"Variable data has to be a tensor, but got {type(data).__name__}", TypeError)
        require(
            not (volatile and requires_grad),
            "Variable can't be volatile and require_grad at the same time!",
            ValueError,
        )
        return data.detach().requires_grad_(requires_grad)
