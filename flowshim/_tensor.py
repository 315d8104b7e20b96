"""torch._tensor, which pickles name."""

from ._core.tensor import Tensor  # noqa: F401
from .serialization._rebuild import _rebuild_from_type, _rebuild_from_type_v2  # noqa: F401
