"""The named tuples that ops return."""

from ._ops.common import RETURN_TYPES

globals().update(RETURN_TYPES)
globals().update({f"{name}_out": kind for name, kind in RETURN_TYPES.items()})  # PyTorch's, of a call with out=
all_return_types = list(RETURN_TYPES.values())
