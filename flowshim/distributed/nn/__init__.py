"""Collectives that autograd can see."""

from flowshim.distributed.nn.functional import all_gather, all_reduce

__all__ = ["all_gather", "all_reduce"]
