"""Tensors that are never in memory as a whole: a large table's weight, gradient and state, and results of their size.

Such a tensor is a window on a storage. A source is a value that no write changes, and gives any of its rows on demand.
An op makes a new source from those of its operands. If the result is small, one pass turns it into a plain tensor.
"""

from flowshim.embedding._streamed import answer, indexing, products, reductions, shapes  # noqa: F401  (their rules)
