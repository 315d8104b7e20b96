"""The dtypes of an operator's results under CUDA's autocast. PyTorch gives them without a GPU, on fake tensors."""

import contextlib

import torch
from torch._subclasses import FakeTensorMode

import flowshim
from compat_tests.oracle import tensors_in


@contextlib.contextmanager
def _autocast_without_gpu():
    torch.set_autocast_enabled("cuda", True)  # torch.autocast would turn itself off
    try:
        with FakeTensorMode(), torch.no_grad():
            yield
    finally:
        torch.set_autocast_enabled("cuda", False)


def _dtypes(framework, call, arrange):
    result, _ = call.run(framework, "cuda", arrange=arrange)
    return [str(tensor.dtype) for tensor in tensors_in(framework, result)]


def _halved(tensor):
    return tensor.half() if tensor.is_floating_point() else tensor


def _compare(call, arrange, want):
    with flowshim.autocast("cuda"), flowshim.no_grad():
        got = _dtypes(flowshim, call, arrange)
    assert got == want, f"{call.path} in {'float16' if arrange else 'float32'}: want {want}, got {got}"
