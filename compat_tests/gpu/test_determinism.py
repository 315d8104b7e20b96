"""Under use_deterministic_algorithms, the GPU runs no kernel whose threads add or write in any order."""

import numpy as np
import pytest

import flowshim
from compat_tests.oracle import compare, randn
from compat_tests.simulated_cuda import counted

pytestmark = pytest.mark.on_gpu
UNORDERED = "scatter", "segment_sum", "pool_2d_grad", "grid_sample_grad"
PLACES = np.random.default_rng(0).integers(0, 6, (2, 3, 6, 6))
CALLS = [
    "x.scatter_add(2, at, x)",
    "x.gather(3, at)",
    "x.index_add(2, at[0, 0, 0], x)",
    "x.detach().clone().index_add_(2, at[0, 0, 0], x.detach()) * x",
    "x.scatter(2, at, x[:, :, :1].expand_as(x).detach())",
    "x[..., at[0, 0]]",
    "F.embedding(at, x[0, 0])",
    "F.max_pool2d(x, 3, 2)",
    "F.avg_pool2d(x, 2, 1)",
    "F.grid_sample(x.float(), x[..., :2].float(), align_corners=False)",
]


def unordered_kernels(call, dtype):
    def program(torch, x, at):
        x = x.to(getattr(torch, dtype)).detach().requires_grad_()
        result = eval(call, {"F": torch.nn.functional, "x": x, "at": at})
        result.sum().backward()
        return result.detach(), x.grad

    with counted() as counts:
        compare(program, np.round(randn(2, 3, 6, 6) * 4) / 4, PLACES, device="cuda")
    return [name for name in counts if any(part in name for part in UNORDERED)]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("call", CALLS)
def test_sums_and_writes_keep_their_order(call, dtype):
    assert unordered_kernels(call, dtype)
    flowshim.use_deterministic_algorithms(True)
    try:
        assert unordered_kernels(call, dtype) == []
    finally:
        flowshim.use_deterministic_algorithms(False)
