"""Importing this makes `import torch` give flowshim, in this process and in the Python processes that it starts."""

from . import _standins
from ._site import flowshim_finder as _finder

_finder.install()
_standins.adopt_loaded()
