"""torch.jit. Nothing is compiled: a script runs as Python, on a copy of its module, and a trace repeats its calls."""

import importlib

from .. import _standins
from ._freeze import freeze, optimize_for_inference
from ._modes import ignore, is_scripting, is_tracing, unused
from ._module import RecursiveScriptModule, ScriptFunction, ScriptModule
from ._script import script, script_if_tracing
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
    "script_if_tracing",
    "trace",
    "trace_module",
    "unused",
]

_script_if_tracing = script_if_tracing
_standins.add_to(globals())
importlib.import_module(".annotations", __name__)
