"""Subscripts, ordering and in-place writes, as the fronts do them."""

import math

import numpy as np
import pytest

from compat_tests.oracle import randn

ROWS, COLUMNS = np.array([[2, 0], [-1, 2]]), np.array([[1, -4], [3, 1]])


def with_ties_and_holes(*shape):
    x = np.round(2 * randn(*shape))
    x.flat[5], x.flat[7], x.flat[-1], x.flat[-2], x.flat[-3] = math.nan, math.nan, math.inf, -math.inf, -0.0
    return x


@pytest.mark.parametrize("k", [1, 7, 300])
@pytest.mark.parametrize("largest", [False, True])
def test_topk(natively, k, largest):
    x = randn(3, 300)
    x[0, 5], x[1, 200], x[1, 7] = math.nan, math.inf, -math.inf
    natively(lambda torch, x: [x.topk(k, largest=largest), x.t().topk(k, 0, largest)], x, grad=True)


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("stable", [False, True])
def test_sort_orders_ties_as_pytorch_does(natively, dim, descending, stable):
    options = {"dim": dim, "descending": descending, "stable": stable}
    natively(lambda torch, x: [x.sort(**options), x.argsort(**options)], with_ties_and_holes(3, 70, 19), grad=True)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_the_first_extreme_wins_and_nan_beats_all(natively, dim):
    x = with_ties_and_holes(3, 70, 19)
    natively(
        lambda torch, x: [x.max(dim), x.min(dim, keepdim=True), x.argmax(dim), x.argmin(), x[1].argmax()], x, grad=True
    )
    natively(lambda torch, x: [x.max(), x[1].min(), x.amax(dim), x.amin((0, 2), True)], x)


def test_subscripts_with_tensors(natively):
    def run(torch, x, rows, columns):
        masked = x[x > 0], x[:, x[0] > 0], x[x[..., 0] > 0], (x > 0).flatten().nonzero()
        return x[rows], x[rows, columns], x[:, columns], masked

    natively(run, randn(3, 4, 5), ROWS, COLUMNS, grad=True)


def test_gather_flip_cumsum_and_pieces(natively):
    def run(torch, x, index):
        picks = x.gather(0, index), x.t().gather(1, index), x.flip(0, 1), x.cumsum(0), x.cumsum(1)
        return picks, x.split([1, 2]), x.split(3, 1), x.chunk(3, 1), x.unbind(1), x[:1].expand(2, 5, -1), x @ x[0]

    natively(run, randn(3, 4), np.array([[2, 0], [2, 2]]), grad=True)


def test_where_and_powers(natively):
    def run(torch, x, y):
        return torch.where(x > 0, x, y), torch.where(y > 0, 2, x), torch.where(x > y, y, 0.5), 3 / x, x**3

    natively(run, randn(5, 21), randn(21, seed=1), grad=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_assignment(natively, dtype):
    def run(torch, x, y, rows, columns):
        x[0, 1:] = 7
        x[..., 2] = y[0, :, 0]
        x[rows[0], columns[0]] = y[1, 0]
        x[x < -5] = 0
        x[1] += 2
        x[2].mul_(y[2]).sub_(1)
        return x, y.fill_(3), x + 1, x * y

    natively(run, (9 * randn(3, 4, 5)).astype(dtype), (9 * randn(3, 4, 5, seed=1)).astype(dtype), ROWS, COLUMNS)


def test_in_place_arithmetic(natively):
    def run(torch, x, y, rows):
        x.addcmul_(y, y[0], value=0.5).addcdiv_(x, y).lerp_(y, 0.2).lerp_(y[1], 0.9).add_(y, alpha=-2).clamp_(max=1)
        x.t()[1:].div_(3).relu_()
        return x.index_add_(0, rows, y)

    natively(run, randn(3, 21), randn(3, 21, seed=1), np.array([2, 0, 2]))


def test_overlapping_operands(same_as_torch, plugin):
    def run(torch, x, rows):
        x[1:] = x[:-1].clone()
        x[rows] = x[:2].flip(0)
        return x.add_(x).mul_(2), x[0].sub_(x[1]), x.t()[1].zero_(), x._version

    same_as_torch(run, randn(3, 3), np.array([2, 0]))
