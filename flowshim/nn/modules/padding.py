"""Padding layers."""

from flowshim._core.tensor import Tensor
from flowshim.nn import functional as F
from flowshim.nn.common_types import _size_any_t
from flowshim.nn.modules.module import Module
from flowshim.nn.modules.utils import _ntuple

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _PadNd(Module):
    _spatial_rank: int
    _padding_mode: str

    def __init__(self, padding: _size_any_t) -> None:
        super().__init__()
        self.padding = _ntuple(2 * self._spatial_rank)(padding)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._padding_mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class _CircularPadNd(_PadNd):
    _padding_mode = "circular"


class CircularPad1d(_CircularPadNd):
    _spatial_rank = 1


class CircularPad2d(_CircularPadNd):
    _spatial_rank = 2


class CircularPad3d(_CircularPadNd):
    _spatial_rank = 3


class _ReflectionPadNd(_PadNd):
    _padding_mode = "reflect"


class ReflectionPad1d(_ReflectionPadNd):
    _spatial_rank = 1


class ReflectionPad2d(_ReflectionPadNd):
    _spatial_rank = 2


class ReflectionPad3d(_ReflectionPadNd):
    _spatial_rank = 3


class _ReplicationPadNd(_PadNd):
    _padding_mode = "replicate"


class ReplicationPad1d(_ReplicationPadNd):
    _spatial_rank = 1


class ReplicationPad2d(_ReplicationPadNd):
    _spatial_rank = 2


class ReplicationPad3d(_ReplicationPadNd):
    _spatial_rank = 3


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: _size_any_t, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, "constant", self.value)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, value={self.value}"


class ConstantPad1d(_ConstantPadNd):
    _spatial_rank = 1


class ConstantPad2d(_ConstantPadNd):
    _spatial_rank = 2


class ConstantPad3d(_ConstantPadNd):
    _spatial_rank = 3


class ZeroPad1d(ConstantPad1d):
    def __init__(self, padding: _size_any_t) -> None:
        super().__init__(padding, 0.0)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad2d(ConstantPad2d):
    def __init__(self, padding: _size_any_t) -> None:
        super().__init__(padding, 0.0)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad3d(ConstantPad3d):
    def __init__(self, padding: _size_any_t) -> None:
        super().__init__(padding, 0.0)

    def extra_repr(self) -> str:
        return str(self.padding)
