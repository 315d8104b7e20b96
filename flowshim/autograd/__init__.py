"""torch.autograd."""

import importlib

from .. import _standins
from .._core.backward import backward, grad
from .._core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from . import function, functional, grad_mode, variable
from .function import Function
from .gradcheck import gradcheck, gradgradcheck
from .variable import Variable

__all__ = [
    "Function", "Variable", "backward", "enable_grad", "function", "functional", "grad", "grad_mode", "gradcheck",
    "gradgradcheck", "inference_mode", "no_grad", "set_grad_enabled", "variable",
]  # fmt: skip

_standins.add_to(globals())
importlib.import_module(".profiler", __name__)
