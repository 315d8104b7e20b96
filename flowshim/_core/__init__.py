"""Tensor, dtypes, declarations of ops, memory and autograd."""
