"""Hints for PyTorch's compilers and tracers. A program runs the same without them."""

from .kinds import Elsewhere, Settings, Unnoticed, each, elsewhere, first, no, nothing, unchanged, yes, zero


def _can_be_flattened(tensor: object) -> bool:
    return hasattr(type(tensor), "__tensor_flatten__") and hasattr(type(tensor), "__tensor_unflatten__")


COMPILERS: dict[str, dict[str, object]] = {
    "": {"compile": Elsewhere("_dynamo.eval_frame"), "_is_tracing": no, "_is_functional_tensor": no},
    "_C": {
        **dict(_len_torch_dispatch_stack=zero, _get_dispatch_mode=nothing, _DisableFuncTorch=Unnoticed),
        **each(no, "_jit_can_fuse_on_cpu _jit_can_fuse_on_gpu _jit_set_nvfuser_enabled _cuda_isInBadFork"),
        **each(nothing, "_jit_set_nvfuser_guard_mode _cuda_clearCublasWorkspaces"),
        "_set_math_sdp_allow_fp16_bf16_reduction": nothing,
    },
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
    # No tensor is fake, functional or otherwise wrapped for a tracer, and no mode of theirs can be entered.
    "_subclasses.fake_tensor": {"is_fake": no, "maybe_get_fake_mode": nothing, "unset_fake_temporarily": Unnoticed},
    "_guards": each(nothing, "active_fake_mode detect_fake_mode"),
    "_C._dynamo.eval_frame": {"get_eval_frame_callback": nothing},
    "_C._functorch": each(no, "is_functionaltensor is_gradtrackingtensor is_legacy_batchedtensor"),
    "fx.experimental.proxy_tensor": {"get_proxy_mode": nothing, "disable_proxy_modes_tracing": Unnoticed},
    "fx.experimental.symbolic_shapes": {
        **each(first, "guard_or_false guard_or_true guard_size_oblivious statically_known_true guard_int guard_scalar"),
        **each(no, "is_symbolic has_free_symbols has_free_unbacked_symbols"),
    },
    "utils._python_dispatch": {
        **dict(_get_current_dispatch_mode=nothing, _get_current_dispatch_mode_stack=list),
        **dict(_disable_current_modes=Unnoticed, is_traceable_wrapper_subclass=_can_be_flattened),
    },
    "_prims_common": {"alert_not_deterministic": nothing},
    "fx.traceback": each(Unnoticed, "annotate preserve_node_meta"),
}
