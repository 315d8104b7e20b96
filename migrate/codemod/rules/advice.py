"""A way forward for each family of names that the target lacks."""

import re

from ..context import File
from ..support import UNSUPPORTED

_ADVICE = {
    r"(i|r|ir)fft$": "PyTorch dropped it too: use torch.fft",
    r"u?int[1-7]$|bits?\d*|float4": "OneFlow has no such dtype; use a wider one",
    r"utils\.cpp_extension|ops\b|library\b|_C\b|classes\b": (
        "compiled PyTorch code cannot run on OneFlow; write the operation with tensor ops"
    ),
    r"jit\b|fx\b|export\b|_dynamo|_inductor|compiler\b": (
        "run the model eagerly, and save its state_dict; for a static graph, OneFlow has oneflow.nn.Graph"
    ),
    r"onnx\b": "use torch.onnx.export, which writes standard ONNX ops",
    r"utils\.mobile_optimizer|package\b": "save a state_dict, and export from PyTorch, which can read it",
    r"ao\b|quantiz|nn\.(qat|intrinsic)|q_|qint|quint|dequantize": "quantize in PyTorch, from the saved state_dict",
    r"hub\b|utils\.model_zoo": "download the weights yourself, and read them with torch.load",
    r"distributed\.(fsdp|tensor|rpc|autograd|optim|pipelin|_shard|_tensor|device_mesh|checkpoint)": (
        "use DistributedDataParallel, or OneFlow's global tensors to shard a model"
    ),
    r"autograd\.forward_ad": "use torch.func.jvp",
    r"func\b|vmap$|autograd\.functional": "loop over the batch, with torch.autograd.grad",
    r"(autograd\.)?profiler\b": "use torch.profiler.profile and record_function, which time calls on the host",
    r"sparse|to_sparse|nested\b|masked\b": "use COO or CSR tensors with torch.sparse.mm, or dense tensors",
    r"_six\b": "PyTorch dropped it too: use math.inf, collections.abc and str",
    r"mps\b|xpu\b|mtia\b": "OneFlow runs on CPU and CUDA only; leave this branch out",
}


def advice_for(name: str, status: str, file: File) -> str:
    if file.target == "oneflow" and file.project.support.look_up(name, "flowshim")[1] not in UNSUPPORTED:
        return "flowshim has it: use the default target, or write it with the ops that OneFlow has"
    short = re.sub(r"^torch\.(Tensor\.)?", "", name)
    for pattern, advice in _ADVICE.items():
        if re.match(pattern, short):
            return advice
    if status == "unknown":
        return "it may be private, removed or misspelt; docs/support.md lists what can take its place"
    return "write it with supported ops (docs/support.md lists them), or compute it in NumPy if it needs no gradient"
