"""Sparse tensors. Each is a few dense ones, so the ops here are composed of dense ops, and so are their gradients."""

from . import arithmetic, compressed, conversions, gradients, legacy, products, reductions, shapes  # noqa: F401
from .coo import SparseTensor

__all__ = ["SparseTensor"]
