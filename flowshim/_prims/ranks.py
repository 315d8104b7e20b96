"""Kernels that all ranks call together."""

from .._backend import C
from .without_gradient import outside_autograd

broadcast_in_place = outside_autograd(C.comm_broadcast)
