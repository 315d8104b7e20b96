"""Embedding tables larger than memory."""

import sys
from types import ModuleType
from typing import Any

from flowshim._core.declare import PUBLIC
from flowshim.embedding._checkpoints import _rebuild_table  # noqa: F401
from flowshim.embedding._module import LargeEmbedding
from flowshim.embedding._placement import large_tables
from flowshim.embedding._planning import Plan, plan
from flowshim.embedding._recommenders import LargeEmbeddingBag, LargeEmbeddingCollection
from flowshim.embedding._snapshots.manifest import SnapshotError

__all__ = [
    "LargeEmbedding",
    "LargeEmbeddingBag",
    "LargeEmbeddingCollection",
    "Plan",
    "SnapshotError",
    "large_tables",
    "plan",
]


class _AlsoTheOp(ModuleType):
    """This package has the name of the op torch.embedding, so it answers for that too."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return PUBLIC["torch"]["embedding"](*args, **kwargs)


sys.modules[__name__].__class__ = _AlsoTheOp
