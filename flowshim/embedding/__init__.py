"""Embedding tables larger than memory."""

from flowshim.embedding._module import LargeEmbedding
from flowshim.embedding._planning import Plan, plan
from flowshim.embedding._snapshots import SnapshotError

__all__ = ["LargeEmbedding", "Plan", "SnapshotError", "plan"]
