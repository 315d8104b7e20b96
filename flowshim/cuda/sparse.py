"""torch.cuda.sparse."""

from .._ops.sparse.legacy import sparse_types as _sparse_types

globals().update(_sparse_types(__name__))
