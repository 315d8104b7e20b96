"""torch.types: names for annotations."""

import os
import typing
from collections.abc import Sequence

from ._backend import flow as _flow
from ._core.devices import device as _device
from ._core.tensor import Tensor
from ._ops.conversions import layout as _layout  # noqa: F401

__all__ = ["Device", "FileLike", "Number"]

_int, _float, _bool, _complex, _str, _bytes, _dtype = int, float, bool, complex, str, bytes, _flow.dtype
_size = _symsize = _flow.Size | list[int] | tuple[int, ...]
_TensorOrTensors = Tensor | Sequence[Tensor]
_Number = (int, float, bool)
Number = int | float | bool
Device = _device | str | int | None
FileLike = str | os.PathLike[str] | typing.IO[bytes]
IntLikeType, FloatLikeType, BoolLikeType = int, float, bool
