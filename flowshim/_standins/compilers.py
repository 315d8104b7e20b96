"""Hints for PyTorch's compilers and tracers. A program runs the same without them."""

from .kinds import Elsewhere, Settings, Unnoticed, each, elsewhere, first, no, nothing, refused, unchanged, yes
from .reasons import TRACING

COMPILERS: dict[str, dict[str, object]] = {
    "": {"compile": Elsewhere("_dynamo.eval_frame"), "_is_tracing": no},
    "compiler": {
        **elsewhere("_dynamo.eval_frame", "compile disable"),
        **each(unchanged, "allow_in_graph assume_constant_result nonstrict_trace wrap_numpy"),
        **each(no, "is_compiling is_dynamo_compiling is_exporting"),
        **each(nothing, "reset cudagraph_mark_step_begin set_enable_guard_collectives"),
        **dict(set_stance=Unnoticed, nested_compile_region=unchanged, substitute_in_graph=lambda *_, **__: first),
        "list_backends": lambda *_, **__: ["eager", "inductor"],
    },
    "_dynamo": {
        **elsewhere("_dynamo.eval_frame", "disable optimize OptimizedModule"),
        **each(
            unchanged, "allow_in_graph assume_constant_result disallow_in_graph forbid_in_graph nonstrict_trace run"
        ),
        **each(nothing, "maybe_mark_dynamic reset_code_caches"),
        **each(Unnoticed, "set_stance error_on_graph_break patch_dynamo_config"),
        **each(nothing, "reset graph_break mark_dynamic mark_static mark_static_address"),
        **dict(is_compiling=no, dont_skip_tracing=unchanged, substitute_in_graph=lambda *_, **__: first),
    },
    "_dynamo.config": {},
    "_dynamo.decorators": {"mark_unbacked": nothing, "skip": unchanged},
    "_dynamo.eval_frame": {"is_dynamo_supported": yes, "check_if_dynamo_supported": nothing},
    "_compile": {"_disable_dynamo": unchanged},
    "_logging": {"set_logs": nothing},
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
