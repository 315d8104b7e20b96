"""torch.functional, through which some programs reach ops, and `F`."""

from ._core.declare import PUBLIC as _PUBLIC
from ._core.tensor import Tensor as Tensor
from .nn import functional as F  # noqa: F401

_NAMES = """atleast_1d atleast_2d atleast_3d block_diag broadcast_shapes broadcast_tensors cartesian_prod cdist
chain_matmul einsum lu meshgrid norm split tensordot unique unique_consecutive unravel_index"""
globals().update({name: _PUBLIC["torch"][name] for name in _NAMES.split()})
