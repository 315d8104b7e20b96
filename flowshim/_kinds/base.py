"""What all emulated tensors do alike."""

import copy
import inspect
import math
from collections.abc import Callable, Sequence
from typing import NoReturn, overload

from .._backend.objects import StockTensor
from .._core import dtypes, layouts
from .._core.arguments import Shape, axis
from .._core.emulation import Emulated, is_emulated, replace_data
from .._core.errors import refuse, require
from .._core.tensor import Parameter, Tensor, state_of

_CHANNELS_LAST_RANKS = {"torch.channels_last": 4, "torch.channels_last_3d": 5}
_OF_ANY_SHELL = ("is_local", "is_global", "is_consistent", "is_lazy", "is_eager")


class Kind(Emulated):
    """A kind gives `shape`, `dtype`, `device` and `_strides`, its part in autograd, and the views of _ops."""

    __slots__ = ()
    _strides: tuple[int, ...]

    def numel(self) -> int:
        return math.prod(self.shape)

    nelement = numel

    @overload
    def stride(self) -> tuple[int, ...]: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> int | tuple[int, ...]:
        return self._strides if dim is None else self._strides[axis(dim, len(self.shape))]

    def is_contiguous(self, memory_format: object = None) -> bool:
        if str(memory_format) not in _CHANNELS_LAST_RANKS:
            return not self.numel() or layouts.is_contiguous(self.shape, self._strides)
        has_rank = len(self.shape) == _CHANNELS_LAST_RANKS[str(memory_format)]
        return has_rank and layouts.places_alike(self.shape, self._strides, layouts.channels_last_strides(self.shape))

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def is_complex(self) -> bool:
        return bool(self.dtype.is_complex)

    def _set_data(self, data: Tensor) -> None:
        replace_data(self, data)

    @property
    def data(self) -> Tensor:
        return self._detached()

    @data.setter
    def data(self, data: Tensor) -> None:
        self._set_data(data)

    def _rebind(self, other: Tensor) -> Tensor:
        """Makes the object stand for another tensor of its kind."""
        assert is_emulated(other)
        state_of(self).payload = state_of(other).payload
        return self

    def __index__(self) -> int:
        is_whole = dtypes.category(self.dtype) <= dtypes.INTEGRAL and self.numel() == 1
        require(is_whole, "only integer tensors of a single element can be converted to an index", TypeError)
        return int(self.item())

    def _copy_of_data(self, memo: dict[int, object]) -> Tensor:
        raise NotImplementedError

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        require(
            self.is_leaf, "Only Tensors created explicitly by the user (graph leaves) support the deepcopy protocol"
        )
        result = memo[id(self)] = self._copy_of_data(memo).requires_grad_(self.requires_grad)
        result.__class__ = self.__class__
        if self.grad is not None and not isinstance(self, Parameter):
            result.grad = self.grad.detach().clone()
        vars(result).update(copy.deepcopy(vars(self), memo))
        return result

    def _viewed(self, function: Callable[..., Tensor], shape: Shape, *arguments: Sequence[int]) -> Tensor:
        """What that primitive would give."""
        raise NotImplementedError

    def _laid_out(self, strides: Sequence[int] | None) -> Tensor:
        return self

    def _restated(self, strides: Callable[[], Sequence[int]]) -> Tensor:
        return self


def _refused(name: str) -> property:
    def refusal(self: Kind) -> NoReturn:
        refuse(f"{name} on a {self._noun} tensor", "OneFlow has no such tensors")

    return property(lambda self: lambda *_, **__: refusal(self))


# What OneFlow's own class would answer is true of the empty shell alone.
for _name in dir(StockTensor):
    if not _name.startswith("__") and _name not in (*_OF_ANY_SHELL, *vars(Tensor), *vars(Kind)):
        if not inspect.isdatadescriptor(inspect.getattr_static(StockTensor, _name)):
            setattr(Kind, _name, _refused(_name))
