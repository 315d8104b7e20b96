"""Hints for PyTorch's compilers and tracers. A program runs the same without them."""

from .kinds import Settings, Unnoticed, each, first, no, nothing, refused, unchanged
from .reasons import TRACING

COMPILERS: dict[str, dict[str, object]] = {
    "": {"compile": unchanged, "_is_tracing": no},
    "compiler": {
        **each(unchanged, "compile disable allow_in_graph assume_constant_result"),
        **each(no, "is_compiling is_dynamo_compiling is_exporting"),
        **each(nothing, "reset cudagraph_mark_step_begin"),
    },
    "_dynamo": {
        **each(unchanged, "disable allow_in_graph assume_constant_result"),
        **each(nothing, "reset graph_break mark_dynamic mark_static mark_static_address"),
        **dict(is_compiling=no, optimize=lambda *_, **__: first),
        **refused(TRACING, "OptimizedModule"),
    },
    "_dynamo.config": {},
    "_dynamo.eval_frame": refused(TRACING, "OptimizedModule"),
    "_dynamo.utils": {"is_compile_supported": no},
    "_inductor": {},
    "_inductor.config": {"triton": Settings()},
    "_prims_common": {"alert_not_deterministic": nothing},
    "fx": {
        "wrap": unchanged,
        **refused(TRACING, "Graph GraphModule Interpreter Node Proxy Tracer symbolic_trace"),
    },
    "fx._symbolic_trace": {"is_fx_tracing": no, "is_fx_symbolic_tracing": no},
    "fx.node": refused(TRACING, "Node Argument Target"),
    "fx.proxy": refused(TRACING, "Proxy ParameterProxy"),
    "fx.graph_module": refused(TRACING, "GraphModule _CodeOnlyModule _copy_attr _USER_PRESERVED_ATTRIBUTES_KEY"),
    "fx.traceback": each(Unnoticed, "annotate preserve_node_meta"),
}
