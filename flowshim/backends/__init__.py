"""torch.backends. Those without a file here are stand-ins."""

import contextlib as _contextlib
import importlib
import sys
from types import ModuleType

from .._standins.names import MODULES as _MODULES
from . import cuda as cuda
from . import cudnn as cudnn
from ._switches import Precision as _Precision


class _Backends(ModuleType):
    fp32_precision = _Precision("all")


__allow_nonbracketed_mutation = _contextlib.nullcontext  # the flags are never frozen
sys.modules[__name__].__class__ = _Backends
for _name in _MODULES:
    if _name.startswith("backends."):
        importlib.import_module(f"flowshim.{_name}")
