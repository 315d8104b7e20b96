"""Parameter, Buffer, and the placeholders of lazy modules."""

import sys
from typing import Any, NoReturn

import flowshim as fs
from flowshim._core.tensor import Parameter, Tensor

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


class _BufferMeta(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor) and getattr(value, "_is_buffer", False)


class Buffer(metaclass=_BufferMeta):
    """Marks a tensor, so that assigning it to a module registers it as a buffer."""

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = fs.empty(0) if data is None else data
        marked = data.detach().requires_grad_(data.requires_grad)
        marked.persistent = persistent
        marked._is_buffer = True
        return marked


class UninitializedTensorMixin:
    """A placeholder that turns into a tensor in place, so that an optimizer may already hold it."""

    cls_to_become: Any
    data: Any

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        old = self.data
        self.__class__ = self.cls_to_become
        self.data = fs.empty(shape, device=device or old.device, dtype=dtype or old.dtype)

    def size(self, *dim: Any) -> NoReturn:
        raise ValueError("Attempted to use an uninitialized parameter. Call the lazy module once, which sets its size.")

    def numel(self) -> int:
        """Ops ask this of their operands, as when a lazy module is moved. To a user, 0 would be a wrong count."""
        return 0 if sys._getframe(1).f_globals.get("__name__", "").startswith("flowshim.") else self.size()

    nelement = numel

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self, protocol: Any) -> tuple:
        this: Any = self
        return type(self), (this.requires_grad, this.device, this.dtype)

    def __deepcopy__(self, memo: dict) -> Any:
        make, arguments = self.__reduce_ex__(2)
        return memo.setdefault(id(self), make(*arguments))


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        placeholder = Parameter(fs.empty(0, device=device, dtype=dtype), requires_grad)
        placeholder.__class__ = cls
        return placeholder

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


class UninitializedBuffer(UninitializedTensorMixin, Tensor):
    cls_to_become = Tensor

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Any:
        placeholder: Any = Buffer(fs.empty(0, device=device, dtype=dtype, requires_grad=requires_grad))
        placeholder.persistent = persistent
        placeholder.__class__ = cls
        return placeholder

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


def is_lazy(param: Any) -> bool:
    return isinstance(param, UninitializedTensorMixin)
