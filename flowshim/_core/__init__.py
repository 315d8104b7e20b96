"""Tensor, dtypes, declarations of ops, memory and autograd."""

from . import tensor  # noqa: F401  (first, so that every tensor that OneFlow makes has our class)
