"""torch.sparse, for COO tensors."""

from typing import Any

from ._core.exports import export, missing
from ._core.tensor import Tensor as _Tensor
from ._ops.legacy_types import CPU_TYPES
from ._ops.sparse import sparse_coo_tensor as _sparse_coo_tensor

export(globals())


def _constructor(dtype: Any) -> Any:
    def construct(*args: Any, device: Any = None) -> Any:
        if args and isinstance(args[0], _Tensor):  # given values keep their dtype, whatever the constructor's name
            return _sparse_coo_tensor(*args, device=device)
        size = args[0] if args and not isinstance(args[0], int) else args or (0,)
        return _sparse_coo_tensor(size, dtype=dtype, device=device)

    return construct


globals().update({name: _constructor(kind.dtype) for name, kind in CPU_TYPES.items()})


def __getattr__(name: str) -> Any:
    raise missing(__name__, name)
