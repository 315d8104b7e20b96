"""Runs a script on PyTorch and on flowshim in step, and finds the first place where they part."""

from .comparison import assert_agrees, compare
from .result import Divergence, Result

__all__ = ["Divergence", "Result", "assert_agrees", "compare"]
