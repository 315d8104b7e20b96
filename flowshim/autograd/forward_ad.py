"""No tensor has a tangent, since `make_dual` is refused. `func.jvp` gives forward derivatives."""

from typing import NamedTuple

from .._core.tensor import Tensor


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    return UnpackedDualTensor(tensor, None)
