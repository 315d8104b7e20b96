"""The kernels that flowshim takes on a GPU in place of an op's composed body."""

from functools import partial

import flowshim as fs
import flowshim.nn.functional as F
from flowshim import nn
from flowshim._core.dtypes import DType
from flowshim._core.tensor import Tensor

from ..trial import Trials, against_cpu, integers

# By its width, a row goes to a part of a warp, a warp, a block with shared memory, or a block without.
_ROWS = ((33, 7), (6, 1000), (3, 4099), (2, 60_000))
_ACTIVATIONS = "relu gelu silu sigmoid leaky_relu elu celu selu softplus hardswish hardsigmoid hardtanh".split()


def _in_place(x: Tensor, y: Tensor) -> Tensor:
    return x.clone().add_(y, alpha=2).mul_(y).sub_(0.5).div_(3).addcmul_(x, y).addcdiv_(x, y * y + 1).relu_()


def in_any_dtype(dtype: DType) -> Trials:
    check, heads = partial(against_cpu, dtype=dtype), (2, 3, 33, 16)
    for name in _ACTIVATIONS:
        yield name, check(lambda x, name=name: getattr(F, name)(x * 2), (37, 131))
    yield "gelu by tanh", check(nn.GELU("tanh"), (37, 131))
    for shape in _ROWS:
        yield f"softmax of {shape}", check(nn.Softmax(-1), shape)
        yield f"log_softmax of {shape}", check(nn.LogSoftmax(-1), shape)
        yield f"LayerNorm of {shape}", check(nn.LayerNorm(shape[1]), shape)
        yield f"RMSNorm of {shape}", check(nn.RMSNorm(shape[1], 1e-6), shape)
    yield "GroupNorm", check(nn.GroupNorm(3, 12), (4, 12, 9, 11))
    yield "InstanceNorm2d", check(nn.InstanceNorm2d(5, affine=True), (4, 5, 9, 11))
    yield "attention", check(F.scaled_dot_product_attention, heads, heads, heads)
    yield "causal attention", check(partial(F.scaled_dot_product_attention, is_causal=True), heads, heads, heads)
    yield "masked attention", check(F.scaled_dot_product_attention, heads, heads, heads, integers(3, 33, 33) > 0)
    yield "cross_entropy", check(partial(F.cross_entropy, ignore_index=3), (300, 37), integers(37, 300))
    yield "LSTM", check(nn.LSTM(9, 33), (4, 5, 9))
    yield "GRU", check(nn.GRU(9, 33), (4, 5, 9))


def trials() -> Trials:
    yield from in_any_dtype(fs.float32)
    yield "softmax along another axis", against_cpu(nn.Softmax(1), (5, 19, 7))
    yield (
        "weighted nll_loss",
        against_cpu(lambda x, i, w: F.nll_loss(x, i, w.detach().abs()), (4, 7, 9), integers(7, 4, 9), (7,)),
    )
    for k in (1, 10, 128, 200):
        yield f"topk of {k}", against_cpu(lambda x, k=k: (x.topk(k), x.topk(k, largest=False)), (9, 5003))
    yield "norm, normalize", against_cpu(lambda x: (x.norm(dim=1), F.normalize(x)), (300, 100))
    yield "pairwise_distance", against_cpu(F.pairwise_distance, (300, 100), (300, 100))
    yield "cdist", against_cpu(fs.cdist, (40, 33), (70, 33))
    yield "logsumexp", against_cpu(lambda x: (x * 50).logsumexp(1), (40, 333))
    yield "in-place arithmetic", against_cpu(_in_place, (37, 131), (37, 131), gradients=False)
    yield "slices that are not aligned", against_cpu(lambda x: (F.gelu(x[1:]), x[3:].view(4, 64).softmax(1)), (259,))
