"""Random chains of views, indexing, in-place writes and mixed dtypes, on both frameworks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compat_tests.oracle import compare

pytestmark = pytest.mark.every_mode
seeded = settings(max_examples=250, derandomize=True, deadline=None, database=None)

# Each step takes the framework, two of the tensors made so far, and a small number. All tensors are at least 1-D.
VIEWS = [
    lambda t, x, y, n: x.transpose(0, -1),
    lambda t, x, y, n: x[n % len(x) :],
    lambda t, x, y, n: x[..., :: n % 3 + 1],
    lambda t, x, y, n: x[n % len(x)] if x.dim() > 1 else x[None],
    lambda t, x, y, n: x.unsqueeze(n % x.dim()) if x.dim() < 4 else x[..., 0],
    lambda t, x, y, n: x.diagonal() if x.dim() > 1 else x[:],
    lambda t, x, y, n: x.narrow(-1, x.shape[-1] // 2, 1),
    lambda t, x, y, n: x.unfold(0, 1, 2)[..., 0],
]
COPIES = [
    lambda t, x, y, n: x * 2 + y.sum(),
    lambda t, x, y, n: x[[n % len(x), 0]],
    lambda t, x, y, n: x.flip(0).clone(),
    lambda t, x, y, n: t.cat([x, x + 1]),
    lambda t, x, y, n: x.detach().clone(),
]
WRITES = [
    lambda t, x, y, n: x.mul_(n - 2),
    lambda t, x, y, n: x.add_(y.mean()),
    lambda t, x, y, n: x.fill_(n),
    lambda t, x, y, n: x.copy_(x.flip(-1) * 3),
    lambda t, x, y, n: x.masked_fill_(x.detach() > n, -1),
    lambda t, x, y, n: x.__setitem__(n % len(x), y.sum()) or x,
    lambda t, x, y, n: x.__setitem__((..., t.tensor([n % x.shape[-1]])), y.mean()) or x,
    lambda t, x, y, n: x.index_add_(0, t.tensor([0, 0]), x[[0, -1]] * 2),
]
small = st.integers(0, 7)


def programs(steps):
    return st.lists(st.tuples(st.sampled_from(steps), small, small, small), min_size=2, max_size=9)


def run(program):
    def execute(framework, start):
        made = [start * 1]
        for step, first, second, n in program:
            made.append(step(framework, made[-1 - first % len(made)], made[second % len(made)], n))
        return made

    return execute


START = np.arange(24.0).reshape(2, 3, 4) / 4 - 2.1


@seeded
@given(programs([*VIEWS, *COPIES, *WRITES, lambda t, x, y, n: x.detach(), lambda t, x, y, n: x.data]))
def test_values_after_views_and_writes(program):
    compare(run(program), START)


@seeded
@given(programs([*VIEWS, *COPIES, *WRITES, *WRITES]))
def test_gradients_through_views_and_writes(program):
    compare(run(program), START, grad=True)


DTYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
operands = st.one_of(
    st.tuples(st.sampled_from(DTYPES), st.sampled_from([(), (3,), (2, 1)])), st.sampled_from([True, 2, 2.5])
)
OPERATORS = ["add", "mul", "true_divide", "eq", "lt", "remainder", "floor_divide", "pow", "sub"]


@settings(seeded, max_examples=600)
@given(st.sampled_from(OPERATORS), st.sampled_from(DTYPES[1:]), st.sampled_from([(), (3,)]), operands)
def test_mixed_dtypes(name, dtype, shape, other):
    def make(framework, dtype, shape):
        return framework.arange(1, 1 + int(np.prod(shape))).reshape(shape).to(getattr(framework, dtype))

    def apply(framework):
        second = make(framework, *other) if isinstance(other, tuple) else other
        is_truth = second is True or getattr(second, "dtype", None) is framework.bool
        return getattr(framework, "add" if name == "sub" and is_truth else name)(make(framework, dtype, shape), second)

    compare(apply)
