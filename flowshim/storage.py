"""torch.storage."""

from ._ops.storage_types import Storage as _StorageBase  # noqa: F401
from ._ops.storage_types import TypedStorage, UntypedStorage
from .serialization._legacy import _load_from_bytes  # noqa: F401

__all__ = ["TypedStorage", "UntypedStorage"]
