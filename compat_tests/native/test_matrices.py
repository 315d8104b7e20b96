"""Products on the matrix unit, and LAPACK in the input's own precision."""

import math

import numpy as np
import pytest

from compat_tests.oracle import compare, randn


def drawn(seed, *shape, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("m, k, n", [(256, 768, 300), (97, 1000, 611), (600, 70, 130), (3, 900, 500), (700, 300, 1)])
@pytest.mark.parametrize("turned", ["", "a", "b", "ab"])
def test_a_product_is_as_exact_as_float32_allows(plugin, m, k, n, turned):
    import flowshim

    arrays = {"a": drawn(0, m, k), "b": drawn(1, k, n)}
    a, b = (flowshim.tensor(x.T.copy()).T if name in turned else flowshim.tensor(x) for name, x in arrays.items())
    first, second = (x.astype("float64") for x in arrays.values())
    error = np.abs((a @ b).numpy() - first @ second) / (np.abs(first) @ np.abs(second))
    assert error.max() < 4 * 2**-23


@pytest.mark.parametrize("value", [math.inf, math.nan, 3e38, 1e-38, 1e-42])
def test_a_product_with_extreme_values(natively, value):
    a, b = drawn(0, 256, 256), np.eye(256, dtype="float32")
    a[5], a[100, 7] = value, -value
    natively(lambda torch, a, b: a @ b, a, b, rtol=0, atol=0)


def test_a_product_of_tiny_factors_and_huge_ones(natively):
    natively(lambda torch, a, b: a @ b, drawn(0, 256, 256) * 1e-36, drawn(1, 256, 256) * 1e36, atol=1e-4)


CALLS = [
    "linalg.cholesky(a)",
    "linalg.cholesky_ex(a, upper=True)",
    "linalg.solve(a, b)",
    "linalg.solve(a, b[0, :, 0])",
    "linalg.solve_ex(a[0], b)",
    "linalg.inv(a)",
    "linalg.solve_triangular(a, b, upper=True)",
    "linalg.solve_triangular(a[0], b.transpose(1, 2), upper=False, left=False, unitriangular=True)",
    "cholesky_solve(b, torch.linalg.cholesky(a))",
    "cholesky_inverse(torch.linalg.cholesky(a, upper=True), True)",
    "linalg.det(a)",
    "linalg.slogdet(-a)",
    "logdet(a)",
    "linalg.eigvalsh(a).square().sum()",
    "linalg.svdvals(b)",
]
WITHOUT_GRADIENTS = [
    "linalg.lu(b)",
    "linalg.lu(b.transpose(1, 2))",
    "linalg.lu_solve(*torch.linalg.lu_factor(a), b, adjoint=True)",
    "linalg.lu_solve(*torch.linalg.lu_factor(a), b.transpose(1, 2), left=False)",
    "linalg.qr(b)",
    "linalg.qr(a)",
    "linalg.householder_product(*torch.geqrf(b))",
    "linalg.eigh(a).eigenvalues",
    "linalg.svd(b, False).U.abs()",
]


def system(size, dtype):
    noise = drawn(0, 2, size, size, dtype=dtype) / (4 * size**0.5)
    return (np.eye(size) + noise + noise.transpose(0, 2, 1) / 2).astype(dtype), drawn(1, 2, size, 3, dtype=dtype)


@pytest.mark.parametrize("size, dtype", [(5, "float32"), (90, "float32"), (20, "float64")])
@pytest.mark.parametrize("call", CALLS + WITHOUT_GRADIENTS)
def test_lapack(natively, call, size, dtype):
    a, b = system(size, dtype)
    a = (a + a.transpose(0, 2, 1)) / 2 if "chol" in call or "eig" in call else a
    tolerance = {"atol": 2e-4} if dtype == "float32" else {"rtol": 1e-9, "atol": 1e-10}
    natively(lambda torch, a, b: eval(f"torch.{call}", locals()), a, b, grad=call in CALLS, **tolerance)


def test_a_factorization_that_fails_is_reported_as_by_pytorch(plugin):
    def run(torch, a):
        return torch.linalg.cholesky_ex(a).info, torch.linalg.inv_ex(a).info, torch.linalg.det(a)

    compare(run, np.stack([np.eye(70), np.ones((70, 70))]).astype("float32"))


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("options", [{}, {"include_last_offset": True}, {"padding_idx": -2}, {"sparse": True}], ids=str)
def test_embedding_bags(plugin, mode, options):
    def run(torch, table):
        table = table.requires_grad_()
        ids, offsets = torch.tensor([3, 8, 8, 0, 9, 8, 1, 3]), torch.tensor([0, 3, 3, 5, 6, 8])
        bags = torch.nn.functional.embedding_bag(ids, table, offsets, mode=mode, **options)
        bags.square().sum().backward()
        torch.optim.SGD([table], lr=0.1).step()
        return bags, table, table.grad.is_sparse

    compare(run, randn(10, 37))


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_ctc(plugin, dtype, zero_infinity):
    labels = np.random.default_rng(0).integers(1, 4, (5, 20))

    def run(torch, scores):
        lengths = [60, 45, 60, 1, 3 if zero_infinity else 9], [20, 9, 0, 1, 4]
        return torch.nn.functional.ctc_loss(
            scores.log_softmax(2), torch.tensor(labels), *lengths, reduction="none", zero_infinity=zero_infinity
        )

    compare(run, randn(60, 5, 19).astype(dtype), grad=True, atol=2e-4 if dtype == "float32" else 1e-9)
