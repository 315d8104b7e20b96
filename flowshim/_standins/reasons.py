"""Why a name is refused, by the part of PyTorch that it is in."""

import re

COMPILED = "compiled PyTorch extensions cannot run on OneFlow"
TRACING = "flowshim runs eagerly and records no program; oneflow.nn.Graph compiles one"
QUANTIZED = "OneFlow has no quantized tensors"
SHARDED = "use DistributedDataParallel, or OneFlow's global tensors"

# The parts that compile, trace or shard a program. What is registered with them matters to nothing else.
_GRAPHS = r"fx|export|jit|compiler|_export|_dynamo|_inductor|_decomp|_higher_order_ops|_subclasses|_meta_registrations"
_SHARDS = r"distributed\.(fsdp|tensor|_tensor|_shard|_composable|device_mesh|pipelining)"
REGISTRATION = re.compile(rf"torch\.({_GRAPHS}|{_SHARDS}|onnx|_refs|_prims)\.(.*\.)?_?register_\w+$")
_REASONS = {
    r"torch\.utils\.cpp_extension\.": COMPILED,
    r"torch\.(ao\.|.*quantiz|qu?int\d)": QUANTIZED,
    rf"torch\.({_GRAPHS}|Sym\w+|Graph|Node|Value)\b": TRACING,
    rf"torch\.{_SHARDS}": SHARDED,
    r"torch\.(mps|xpu|mtia)\.": "OneFlow computes on CPUs and NVIDIA GPUs",
}
GIVEN: dict[str, str] = {}  # for single names, from names.py


def reason_for(name: str) -> str:
    if given := GIVEN.get(name) or GIVEN.get(name.rpartition(".")[0]):
        return given
    return next((reason for part, reason in _REASONS.items() if re.match(part, name)), "it is not implemented")


def is_idle_registration(name: str) -> bool:
    return REGISTRATION.match(name) is not None
