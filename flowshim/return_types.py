"""The named tuples that ops return."""

from ._ops.common import RETURN_TYPES

globals().update(RETURN_TYPES)
