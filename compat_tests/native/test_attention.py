"""Attention in tiles. The lengths fall on both sides of a block of queries, and of a tile of keys."""

import math

import numpy as np
import pytest

from compat_tests.oracle import compare, randn


def attend(torch, *arguments, **options):
    return torch.nn.functional.scaled_dot_product_attention(*arguments, **options)


def operands(queries, keys, heads=2, shared=2, width=8, dtype="float32"):
    shapes = [(2, heads, queries, 16), (2, shared, keys, 16), (2, shared, keys, width)]
    return [np.random.default_rng(i).standard_normal(shape).astype(dtype) for i, shape in enumerate(shapes)]


@pytest.mark.parametrize("lengths", [(1, 1), (1, 600), (5, 7), (130, 37), (300, 1100)], ids=str)
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("dropout_p", [0.0, 0.3])
def test_values_gradients_and_draws(natively, lengths, is_causal, dropout_p):
    def run(torch, *qkv):
        return attend(torch, *qkv, is_causal=is_causal, dropout_p=dropout_p), torch.rand(3)

    natively(run, *operands(*lengths), grad=True)


@pytest.mark.parametrize("shape", [(140, 600), (2, 1, 1, 600), (1, 2, 140, 1)], ids=str)
@pytest.mark.parametrize("kind", ["bool", "float"])
def test_masks(natively, shape, kind):
    seen = np.random.default_rng(3).random(shape) < 0.6
    if shape == (140, 600):
        seen[3], seen[4, :550], seen[5, 20:] = False, False, False  # nothing, only the second tile, only the first
    mask = seen if kind == "bool" else np.where(seen, randn(*shape), -math.inf).astype("float32")
    natively(lambda torch, *qkv: attend(torch, *qkv, torch.tensor(mask.tolist())), *operands(140, 600), grad=True)


def test_grouped_queries_and_a_scale(natively):
    def run(torch, *qkv):
        return attend(torch, *qkv, enable_gqa=True, scale=2.0)

    natively(run, *operands(270, 520, heads=6, shared=2), grad=True, atol=3e-4)


def test_heads_that_are_views_of_one_projection(natively):
    def run(torch, x):
        result = attend(torch, *x.view(2, 70, 3, 4, 8).permute(2, 0, 3, 1, 4).unbind(0), is_causal=True)
        return result, result.transpose(1, 2).is_contiguous()

    compare(run, randn(2, 70, 96), grad=True)


def test_float64(natively):
    natively(attend, *operands(140, 530, dtype="float64"), grad=True, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_types(natively, dtype):
    def run(torch, *qkv):
        return attend(torch, *(x.to(getattr(torch, dtype)) for x in qkv), is_causal=True).float()

    step = 2**-8 if dtype == "bfloat16" else 2**-11
    natively(run, *operands(260, 260, width=64), grad=True, rtol=8 * step, atol=16 * step)


def test_a_second_derivative_keeps_the_dropout_mask_and_the_generator(plugin):
    def run(torch, query, key, value):
        loss = attend(torch, query, key, value, dropout_p=0.4).square().sum()
        between = torch.rand(2)
        (slope,) = torch.autograd.grad(loss, query, create_graph=True)
        return slope, between, torch.rand(2)

    compare(run, *operands(9, 11), grad=True, atol=1e-4)


def test_a_nan_reaches_only_the_queries_that_see_it(natively):
    query, key, value = operands(6, 6)
    query[0, 0, 2, 1] = math.nan
    natively(attend, query, key, value)


def test_memory_is_linear_in_the_length(plugin, python):
    printed, _ = python(
        """
        import resource
        import flowshim as torch
        q, k, v = (torch.randn(1, 1, 8192, 8, requires_grad=True) for _ in range(3))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        torch.nn.functional.scaled_dot_product_attention(q, k, v, dropout_p=0.1).sum().backward()
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)
        """
    )
    assert int(printed) < 64  # MiB. The scores alone would take 256


def test_one_query_whose_heads_lie_innermost(plugin):
    def run(torch, query, key, value):
        return attend(torch, query.permute(1, 0, 3, 2), key, value, enable_gqa=True)

    compare(run, randn(4, 2, 5, 1), randn(2, 2, 523, 5), randn(2, 2, 523, 5), grad=True)
