"""An operator under CUDA's autocast. PyTorch gives the dtypes of its results without a GPU, on fake tensors."""

import contextlib
import functools
import itertools

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

import flowshim
from compat_tests.databases.comparing import slopes
from compat_tests.databases.samples import calls
from compat_tests.oracle import tensors_in

LOWERED = {"no": 0, "the first": 1, "every": 1000}  # how many float inputs come in the half type


class _Casts(TorchDispatchMode):
    """Counts casts, as they reach the kernels."""

    count = 0

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        self.count += kernel is torch.ops.aten._to_copy.default
        return kernel(*args, **kwargs or {})


@contextlib.contextmanager
def _without_gpu(half, autocast):
    torch.set_autocast_enabled("cuda", autocast)  # torch.autocast would turn itself off
    torch.set_autocast_dtype("cuda", getattr(torch, half))
    try:
        with FakeTensorMode(), torch.no_grad(), _Casts() as casts:
            yield casts
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", torch.float16)


def _lowering(framework, half, which):
    floats = itertools.count()
    return lambda x: x.to(getattr(framework, half)) if x.is_floating_point() and next(floats) < LOWERED[which] else x


def _run_on_fakes(call, half, which):
    lowered = _lowering(torch, half, which)

    def fake(value):
        if isinstance(value, torch.Tensor):
            return lowered(torch.empty(value.shape, dtype=value.dtype, device="cuda"))
        return "cuda" if isinstance(value, (str, torch.device)) and str(value) == "cpu" else value

    return call.run_on(torch, *tree_map(fake, (call.args, call.kwargs)))[0]


def _dtypes(framework, result):
    return [str(tensor.dtype) for tensor in tensors_in(framework, result)]


def _compare(call, half, which, want, has_derivative, device):
    with flowshim.autocast(device, getattr(flowshim, half)):
        result, inputs = call.run(flowshim, device, arrange=_lowering(flowshim, half, which))
    got = _dtypes(flowshim, result)
    assert got == want, f"{call.path} with {which} input in {half}: want {want}, got {got}"
    if has_derivative:
        leaves = [t for t in inputs if t.requires_grad]
        assert _dtypes(flowshim, slopes(flowshim, result, leaves)) == _dtypes(flowshim, leaves)


def _inputs(call):
    return tensors_in(torch, (call.args, call.kwargs))


def _has_derivative(call):
    result, inputs = call.run(torch)
    with contextlib.suppress(RuntimeError):
        return bool(slopes(torch, result, [t for t in inputs if t.requires_grad]))
    return False


def _dtypes_in_pytorch(call, half, which):
    """A fake kernel takes dtypes that no real one does. So unless autocast steps in, the CPU must take them too."""
    with _without_gpu(half, autocast=True) as casts:
        result = _run_on_fakes(call, half, which)
    try:
        call.run(torch, arrange=_lowering(torch, half, which))
    except RuntimeError:
        with _without_gpu(half, autocast=False) as others, contextlib.suppress(RuntimeError):
            _run_on_fakes(call, half, which)
        if casts.count <= others.count:
            raise
    return _dtypes(torch, result)


def of_operator(name, count):
    """A third as many samples, since each is asked up to three times."""
    full = (call for call in calls(name, count, torch.float32, "function") if all(t.numel() for t in _inputs(call)))
    for turn, call in enumerate(itertools.islice(full, -(-count // 3))):
        floats, has_derivative = sum(t.is_floating_point() for t in _inputs(call)), _has_derivative(call)
        for i, which in enumerate(list(LOWERED)[: 1 + floats]):
            half = ("bfloat16", "float16")[(turn + i) % 2]
            try:
                want = _dtypes_in_pytorch(call, half, which)
            except Exception:
                continue  # the result depends on values, or PyTorch refuses these dtypes
            yield functools.partial(_compare, call, half, which, want, has_derivative)
