"""torch.autograd."""

import importlib

from .._core.autograd.backward import backward, grad
from .._core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from . import anomaly_mode, function, functional, grad_mode, graph, variable
from .anomaly_mode import (
    detect_anomaly,
    is_anomaly_check_nan_enabled,
    is_anomaly_enabled,
    set_anomaly_enabled,
    set_detect_anomaly,
)
from .function import Function
from .gradcheck import gradcheck, gradgradcheck
from .variable import Variable

__all__ = [
    "Function", "Variable", "anomaly_mode", "backward", "detect_anomaly", "enable_grad", "function", "functional",
    "grad",
    "grad_mode", "gradcheck", "gradgradcheck", "graph", "inference_mode", "is_anomaly_check_nan_enabled",
    "is_anomaly_enabled", "no_grad", "set_anomaly_enabled", "set_detect_anomaly", "set_grad_enabled", "variable",
]  # fmt: skip

importlib.import_module(".profiler", __name__)
