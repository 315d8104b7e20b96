"""Which names of which modules are hints, and which are refused."""

import collections.abc
import typing
from typing import Any

from .._core.errors import LinAlgError
from .._core.modes import ModesOff, OverridesOff, disabled_override
from .._core.tensor import Tensor
from .._native.build import best_level
from .._ops.conversions import parse_to
from .compilers import COMPILERS
from .kinds import Unnoticed, each, first, no, nothing, refused, second, unchanged, yes, zero
from .places import PLACES
from .reasons import COMPILED, QUANTIZED, SHARDED, TRACING


def _is_instance(value: Any, kind: Any) -> bool:
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is typing.Union:
        return any(_is_instance(value, part) for part in parts)
    if not isinstance(value, origin):
        return False
    if origin is dict:
        return all(_is_instance(k, parts[0]) and _is_instance(v, parts[1]) for k, v in value.items()) if parts else True
    if origin is tuple and parts and parts[-1] is not Ellipsis:
        return len(value) == len(parts) and all(map(_is_instance, value, parts))
    return not parts or all(_is_instance(item, parts[0]) for item in value)


def _cpu_capability() -> str:
    """torchvision picks its arithmetic for resizing bytes by this."""
    return best_level().upper().replace("BASELINE", "DEFAULT")


def _cpu_autocast(enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> Any:
    from ..amp import autocast

    return autocast("cpu", dtype, enabled)


class _Subscriptable:
    def __class_getitem__(cls, _: Any) -> type:
        return cls


_TYPES = {name: getattr(typing, name) for name in ("Any", "Dict", "List", "Optional", "Tuple", "Union")}
_TYPES |= each(_Subscriptable, "BroadcastingList1 BroadcastingList2 BroadcastingList3")
_NO_DEVICE = {
    **each(no, "is_available is_built is_initialized"),
    **each(nothing, "manual_seed manual_seed_all empty_cache"),
    "device_count": zero,
}
_QUANTIZATION = refused(
    QUANTIZED,
    "DeQuantStub QuantStub QConfig get_default_qat_qconfig convert fuse_modules fuse_modules_qat "
    "get_default_qconfig prepare prepare_qat quantize_dynamic",
)


MODULES: dict[str, dict[str, Any]] = {
    "": {
        **each(nothing, "clear_autocast_cache set_autocast_cache_enabled set_warn_always init_num_threads"),
        # PyTorch makes these on request, so the catalog lacks them.
        **dict(set_vital=nothing, has_cuda=True, has_cudnn=True, has_mps=False, has_mkldnn=False),
        **refused(QUANTIZED, "quantize_per_tensor quantize_per_channel"),
        **refused(TRACING, "Graph Node Value SymInt SymFloat SymBool"),
    },
    "autograd": {"set_multithreading_enabled": Unnoticed},
    "backends.cudnn": dict(enabled=True, benchmark=False, benchmark_limit=10, is_available=yes, version=lambda: 8500),
    "backends.cuda": {
        **dict(is_built=yes, sdp_kernel=Unnoticed),
        **each(nothing, "enable_flash_sdp enable_math_sdp enable_mem_efficient_sdp enable_cudnn_sdp"),
    },
    "backends.cpu": {"get_cpu_capability": _cpu_capability},
    "backends.mha": {"get_fastpath_enabled": no, "set_fastpath_enabled": nothing},
    "backends.mkldnn": {"enabled": False, "is_available": no, "flags": Unnoticed},
    "backends.quantized": {"engine": "none", "supported_engines": []},
    **{f"backends.{name}": _NO_DEVICE for name in ("mps", "mkl", "openmp", "opt_einsum")},
    "mps": _NO_DEVICE,
    "xpu": _NO_DEVICE,
    "cpu": {"is_available": yes, "synchronize": nothing, "device_count": lambda: 1},
    "cpu.amp": {"autocast": _cpu_autocast},
    "cuda.nvtx": {**each(nothing, "range_push range_pop mark"), "range": Unnoticed},
    "version": {
        "cuda": "11.7",
        "hip": None,
        "xpu": None,
        "debug": False,
        "git_version": "flowshim",
        "__version__": "2.14.1",
    },
    "jit": {
        **each(unchanged, "script_method export interface"),
        **each(first, "_overload _overload_method _unwrap_optional"),
        **dict(annotate=second, isinstance=_is_instance, Final=typing.Final, Attribute=first),
        **each(Unnoticed, "optimized_execution fuser"),
        **refused(TRACING, "save load fork wait"),
    },
    "jit.annotations": _TYPES,
    "_jit_internal": {
        **_TYPES,
        "Final": typing.Final,
        **each(unchanged, "_copy_to_script_wrapper unused"),
        "is_scripting": no,
    },
    "onnx": each(nothing, "register_custom_op_symbolic unregister_custom_op_symbolic"),
    "onnx.symbolic_helper": {"parse_args": lambda *_: first},
    "onnx.symbolic_opset11": refused(TRACING, "select squeeze unsqueeze"),
    "export": refused(TRACING, "export save load"),
    "_custom_ops": {},
    "distributed.algorithms": {},
    "distributed.algorithms.join": refused("give each rank the same number of batches", "Join Joinable JoinHook"),
    "distributed.fsdp": refused(SHARDED, "FullyShardedDataParallel FSDPModule ShardingStrategy MixedPrecision"),
    "distributed.fsdp.fully_sharded_data_parallel": refused(SHARDED, "FullyShardedDataParallel"),
    "distributed.tensor": refused(SHARDED, "DTensor Replicate Shard Placement"),
    "distributed.device_mesh": refused(SHARDED, "DeviceMesh init_device_mesh"),
    "utils.cpp_extension": {
        "CUDA_HOME": None,
        **refused(COMPILED, "load load_inline BuildExtension CppExtension CUDAExtension"),
    },
    "quantization": _QUANTIZATION,
    "ao": {},
    "ao.quantization": _QUANTIZATION,
    "nn.quantized": refused(QUANTIZED, "FloatFunctional"),
    "_C": {
        **each(nothing, "_log_api_usage_once _get_tracing_state _jit_set_profiling_mode _jit_set_profiling_executor"),
        **dict(DisableTorchFunction=ModesOff, DisableTorchFunctionSubclass=OverridesOff),
        **each(Tensor, "_TensorBase TensorBase"),
        "_LinAlgError": LinAlgError,
        **each(nothing, "_jit_override_can_fuse_on_cpu _jit_override_can_fuse_on_gpu _jit_set_texpr_fuser_enabled"),
        "_get_privateuse1_backend_name": lambda: "privateuseone",
        **refused(TRACING, "Graph Node Value"),
        "_disabled_torch_function_impl": disabled_override,
    },
    "_C._nn": {"_parse_to": parse_to},
    "_utils": {"is_compiling": no},
    "_six": {
        "inf": float("inf"),
        "string_classes": (str, bytes),
        "int_classes": int,
        "container_abcs": collections.abc,
    },
}
for _key, _names in (*COMPILERS.items(), *PLACES.items()):
    MODULES.setdefault(_key, {}).update(_names)
