"""torch.jit. Nothing is compiled: Python runs, on copies that hold what PyTorch's programs would have held."""

import importlib

from .. import _standins
from ._freeze import freeze, optimize_for_inference
from ._modes import ignore, is_scripting, is_tracing, unused
from ._module import RecursiveScriptModule, ScriptFunction, ScriptModule
from ._script import script
from ._trace import TopLevelTracedModule, TracedModule, TracerWarning, trace, trace_module

__all__ = [
    "RecursiveScriptModule",
    "ScriptFunction",
    "ScriptModule",
    "TopLevelTracedModule",
    "TracedModule",
    "TracerWarning",
    "freeze",
    "ignore",
    "is_scripting",
    "is_tracing",
    "optimize_for_inference",
    "script",
    "trace",
    "trace_module",
    "unused",
]

_standins.add_to(globals())
importlib.import_module(".annotations", __name__)
