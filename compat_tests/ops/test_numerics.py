"""NaN, infinity, ties, empty tensors and many dimensions."""
# ruff: noqa: E501

import importlib

import numpy as np
import pytest

from compat_tests.snippets import cases, check

PROGRAMS = r"""
x = T([[1.0, nan, 3.0], [-inf, -inf, -inf], [inf, 2.0, 2.0]]); x.max(1), x.min(1), x.amax(0), x.argmax(), x.argmin(1), x.sort(1, True), x.topk(2).values, x.median(1).values, x.cummax(1), x.softmax(1), x.log_softmax(1), x.logsumexp(1), x.norm(inf, 1), x.sum(1), x.var(1)
x = T([nan, inf, -inf, 0.0, -0.0]); x.relu(), x.clamp(-1, 1), x.sign(), torch.maximum(x, T(0.0)), torch.min(T([0.0]), x), x.sigmoid(), x.tanh(), F.softplus(x), F.elu(x), F.leaky_relu(x), F.hardtanh(x), x.nan_to_num(), x % 2, x // 2, x.round(), x.bool(), x.signbit(), x.isclose(x), x.unique().shape
x = T([nan, inf, -inf, 0.0, 1.0] * 4); y = x.view(4, 5).t().reshape(-1); x > y, x >= y, x < y, x <= y, x == y, x != y, x > 0, x >= T(0.0), x.maximum(y), x.minimum(y), x.clamp(min=y), x + y, x - y, x * y, x / y
x = T([-1e30, -1e4, -100.0, -20.0, 20.0, 100.0, 1e4, 1e30], requires_grad=True); [(f(x), grad(f(x).sum(), x)) for f in (F.silu, F.sigmoid, F.tanh, F.softplus, F.logsigmoid, F.mish, F.gelu, F.elu, F.selu, F.hardswish, torch.erf, torch.atan, torch.asinh, torch.expm1)]
F.max_pool1d(T([[[nan, 1.0, -inf, -inf]]]), 2, return_indices=True), F.max_pool2d(torch.full((1, 1, 3, 3), -inf), 2, 1, 1), F.adaptive_max_pool1d(T([[1.0, nan, 2.0]]), 2)
x = torch.randint(4, (6, 40)).float(); x.topk(5).values, x.kthvalue(9).values, x.mode().values, x.median(1), x.max(1), x.argsort(stable=True), x.long().sort(stable=True), x.double().argsort(descending=True, stable=True)
x = torch.zeros(0, 3); x.sum(0), x.mean(1), x.prod(0), x.any(0), x.all(), x.t() @ x, x.softmax(1), x.cumsum(0), x.sort(0), x.norm(), x.max(1), x.exp(), x + A(3), x.view(-1, 3), torch.cat([x, A(1, 3)]), x.nonzero(), x.unique(), x.flip(0), x.long(), F.linear(x, A(2, 3), A(2)), x.tolist(), x.numpy().shape, x.std(0), F.cross_entropy(x, torch.zeros(0).long())
x = G(2, 2, 2, 2, 2, 2, 2, 2); y = G(2, 1, 2, 1, 2, 1, 2, 1); z = (x * y + y).sum((0, 2, 5)) + x.amax((1, 3, 7)) + torch.where(y > 0, x, y).softmax(3).mean((0, 4, 6)); z.square().sum().backward(); z, x.grad, y.grad
x = G(2, 2, 2, 2, 2, 2, 2); x[:, 1:, :, :1, :, 1:, 0].flip(1, 4).permute(5, 4, 3, 2, 1, 0).roll(1, 0).cumsum(2).sum().backward(); x.grad
x = torch.full((3_000_000,), 0.1); x.sum(), x.mean(), x.view(-1, 3).sum(0) / 1e5, x.cumsum(0)[-1], x.half().mean(), (R(1000) + 1e4).std()
T([0.5, 1.5, -2.5]).round(), T([-7.5, 7.5]) // 2, T([-7.0]).fmod(3), T([1.0]) // 0.1, T([1e-20]).log1p(), T([1e-10]).expm1() * 1e10, T([-1.9, 1.9]).long(), T([2.0]) ** -1, T([-8.0]) ** (1 / 3), 0 ** T([0.0, 1.0])
F.cross_entropy(T([[1000.0, -1000.0]]), T([1])), F.cross_entropy(A(2, 3), T([-100, -100])), F.binary_cross_entropy(T([0.0, 1.0]), T([1.0, 0.0])), F.binary_cross_entropy_with_logits(T([-200.0, 200.0]), T([1.0, 0.0])), F.kl_div(T([-1.0, -2.0]), T([0.0, 1.0]), reduction="sum")
q = R(1, 2, 3, 4); mask = T([[True, False, True], [False] * 3, [True] * 3]); F.scaled_dot_product_attention(q, q, q, mask), F.scaled_dot_product_attention(q, q, q, is_causal=True, dropout_p=0.5)
x = A(2, 3); torch.sum(input=x, axis=0), x.mean(dim=[0, 1], keepdims=True), torch.cat((x, x), axis=1), torch.max(x, other=x * 2), x.transpose(dim0=0, dim1=1), torch.reshape(x, shape=(3, 2)), x.split(split_size=1), torch.split(tensor=x, split_size_or_sections=2, dim=1), x.add(other=1, alpha=2), torch.pow(x, exponent=2), x.view(size=(6,)), torch.where(condition=x > 1, input=x, other=0), x.sort(stable=True, dim=0), x.masked_fill(mask=x > 1, value=0), x.std(dim=1, unbiased=False), x.squeeze(axis=0), torch.clip(x, max=2), x.norm(p=1, dim=-1)
x = A(2, 2); x.addmm_(1, -2, x.clone(), x.clone()), x.addcmul(0.5, x, x), torch.add(x, 2, x), F.softmax(x), F.relu(x, True), F.upsample(x[None, None], scale_factor=2), F.sigmoid(x), x.resize(4), torch.range(1, 3)
torch.mul(2, 3), torch.add(1, A(2)), torch.div(1, A(2)), torch.pow(2, A(2)), torch.floor_divide(A(3), 2), torch.true_divide(T(1), 2), torch.sub(1.5, T(1))
x = R(2, 3, 7, 9); [F.interpolate(x, scale_factor=s, mode=m) for s in (0.6, 1.7, 2) for m in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")], [F.interpolate(x, (4, 11), mode=m, antialias=True) for m in ("bilinear", "bicubic")]
x = R(2, 4, 7, 7); w = R(4, 2, 3, 3); F.conv2d(x, w, R(4), 2, (1, 2), (2, 1), 2), F.conv_transpose2d(x, w, R(4), 2, 1, 1, 2, 2), F.avg_pool2d(x, 2, 2, 1, True, False), F.max_pool2d(x, 2, 2, 1, ceil_mode=True), F.adaptive_avg_pool2d(x, (3, None)), F.affine_grid(R(1, 2, 3), (1, 1, 3, 2), False)
"""


@cases(PROGRAMS)
def test_same_as_torch(program):
    check(program)


@cases(
    """
x = G(*[2] * N); y = x[:, 1:, ..., :1] * x[0]; y.sum().backward(); y, x.grad
x = G(*[2] * N); y = torch.cat([x.flip(1, 3), x.transpose(0, -1)], 4).cumsum(5); y.sum().backward(); y, x.grad
x = G(*[2] * N); y = x.tril(); y[:, 0, :, 1] = 0; y.sum().backward(); y, x.grad
x = R(*[2] * N); x[:, 0, :, 1, :, 1:].add_(1); x.transpose(1, -2).copy_(R(*[2] * N)); x
"""
)
@pytest.mark.parametrize("rank", [6, 7, 8, 10])
def test_many_dimensions(program, rank):
    check(f"N = {rank}; {program}")


@pytest.mark.parametrize("dtype", ["int32", "int8", "uint8"])
def test_short_integers_add_exactly_and_wrap_around(same_as_torch, dtype):
    values = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 50), dtype)
    same_as_torch(lambda torch, x: (x[0] + x[1], x[0] % (x[1] | 1), x[0, ::2] + x[1, ::2], x[0, 0] + x[1, 0]), values)


@pytest.mark.parametrize(
    ("mode", "antialias"), [("bilinear", False), ("bilinear", True), ("bicubic", False), ("bicubic", True)]
)
@pytest.mark.parametrize(
    "target", [{"size": (24, 24)}, {"size": (57, 68)}, {"size": (40, 5)}, {"scale_factor": 1.37}], ids=str
)
def test_resized_bytes_are_the_same_bytes(same_as_torch, mode, antialias, target):
    image = np.random.default_rng(0).integers(0, 256, (2, 3, 40, 48), np.uint8)

    def resized(torch, x):
        return [
            torch.nn.functional.interpolate(x, **target, mode=mode, antialias=antialias, align_corners=aligned)
            for aligned in (False, True)
        ]

    same_as_torch(resized, image)


def test_libraries_are_told_the_same_instruction_set(same_as_torch):
    same_as_torch(lambda torch: torch.backends.cpu.get_cpu_capability())


@pytest.mark.parametrize(
    "call",
    [
        "tensor([1, 300], dtype=torch.uint8)",
        "tensor([[-129]], dtype=torch.int8)",
        "as_tensor(2**40, dtype=torch.int32)",
        "tensor([2**63])",
        "tensor([1e30], dtype=torch.long)",
        "tensor([float('nan')], dtype=torch.int32)",
        "randperm(257, dtype=torch.uint8)",
    ],
)
@pytest.mark.parametrize("framework", ["torch", "flowshim"])
def test_a_number_that_the_dtype_cannot_hold_is_refused(framework, call):
    with pytest.raises((RuntimeError, ValueError), match="[Oo]verflow|too large|n cannot be greater"):
        eval(f"torch.{call}", {"torch": importlib.import_module(framework)})


def test_the_ends_of_a_dtype_are_taken():
    check(
        "T([-1, 255], dtype=torch.uint8), T([255.5], dtype=torch.uint8), T([2**63 - 1, -2**63]), T([2], dtype=torch.bool), torch.randperm(256, dtype=torch.uint8).sum()"
    )
