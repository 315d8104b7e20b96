"""Names that flowshim implements in a module of another name."""

from .kinds import Elsewhere, elsewhere

_ROOT_OPS = """lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell convolution instance_norm
    binary_cross_entropy_with_logits cosine_embedding_loss margin_ranking_loss hinge_embedding_loss poisson_nll_loss
    triplet_margin_loss kl_div ctc_loss affine_grid_generator frobenius_norm dropout_ adaptive_max_pool1d
    max_pool1d_with_indices fake_quantize_per_tensor_affine fake_quantize_per_channel_affine"""

PLACES: dict[str, dict[str, object]] = {
    "": {
        **elsewhere("_library.keys", "Tag DispatchKey DispatchKeySet"),
        **elsewhere("_helpers", "get_device_module get_deterministic_debug_mode set_deterministic_debug_mode"),
        **elsewhere("_helpers", "sym_float sym_int sym_ite sym_max sym_min sym_not sym_sqrt sym_sum cond while_loop"),
        **elsewhere("_helpers", "_assert_async _check_index _check_is_size _check_not_implemented _check_tensor_all"),
        **elsewhere("_helpers", "_check_tensor_all_with _check_type _check_value _check_with"),
        **elsewhere("amp.autocast_mode", "set_autocast_enabled"),
        **elsewhere("_library.root_ops", _ROOT_OPS),
    },
    "utils._contextlib": {"_DecoratorContextManager": Elsewhere("_core.grad_mode", "Decorating")},
    "autograd": {
        **elsewhere("autograd.profiler", "_profiler_enabled"),
        **elsewhere("profiler", "ProfilerActivity kineto_available"),
    },
    "autograd.profiler_util": elsewhere("profiler._events", "EventList FunctionEvent FunctionEventAvg Interval"),
    "_ops": elsewhere("_library.operators", "OperatorBase OpOverload OpOverloadPacket _OpNamespace"),
    "_C._functorch": {
        **elsewhere("_functorch.vmap", "_add_batch_dim _remove_batch_dim is_batchedtensor"),
        "is_functorch_wrapped_tensor": Elsewhere("_functorch.vmap", "is_batchedtensor"),
    },
    "_functorch.predispatch": elsewhere("_functorch.vmap", "_add_batch_dim _remove_batch_dim"),
    "_C": {
        **elsewhere("_functorch.vmap", "_are_functorch_transforms_active"),
        **elsewhere("_helpers", "_get_accelerator"),
        **elsewhere("amp.autocast_mode", "_is_any_autocast_enabled"),
        **elsewhere("overrides", "_is_torch_function_mode_enabled _len_torch_function_stack"),
        **elsewhere("_library.keys", "Tag DispatchKey DispatchKeySet _after_autograd_keyset"),
        **elsewhere("_library.keys", "_ExcludeDispatchKeyGuard _AutoDispatchBelowAutograd"),
        **elsewhere("_library.schema", "Argument FunctionSchema parse_schema"),
        **dict.fromkeys(("_VariableFunctions", "_VariableFunctionsClass"), Elsewhere("_VF", "_Functions")),
    },
}
