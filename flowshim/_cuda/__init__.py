"""Fused kernels and short routes on a GPU, one family a file. Importing a file adds its entries to the ops' records.

docs/gpu.md lists those of OneFlow's kernels that are left unused, and why.
"""

from . import (  # noqa: F401
    activations,
    attention,
    distances,
    dropout,
    in_place,
    lists,
    losses,
    normalizations,
    ranking,
    recurrent,
    updates,
)
