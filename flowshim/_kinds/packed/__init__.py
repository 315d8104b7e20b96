"""A tensor whose dtype OneFlow lacks is packed: a plain tensor with one more dimension holds the same bytes."""

from . import conversions, factories, writes  # noqa: F401  (they add their rules)
