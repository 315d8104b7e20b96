"""The formulas at special values, in each dtype, and on each route by which an operand reaches them."""

import math

import numpy as np
import pytest

import flowshim
from compat_tests.oracle import compare, randn

SPECIAL = [0.0, -0.0, 0.3, -0.7, 1, -1, 2, -2.5, 10, 1000, -37.25, 1e-20, 1e20, math.inf, -math.inf, math.nan]
UNARY = """exp2 log2 log10 tan asin acos atan sinh cosh asinh acosh atanh erfc erfinv lgamma floor ceil trunc frac round
    sign logit nan_to_num special.ndtr special.entr special.i0e special.ndtri nn.functional.elu nn.functional.selu
    nn.functional.softplus nn.functional.logsigmoid nn.functional.hardswish nn.functional.mish""".split()
BINARY = "pow atan2 hypot fmod remainder floor_divide maximum fmin copysign logaddexp xlogy nextafter lt eq".split()
WHOLE = "add sub mul floor_divide remainder fmod maximum bitwise_and bitwise_xor gcd ge logical_or".split()
RTOL = {"float32": 2e-6, "float64": 1e-13}


def member(torch, path):
    return eval(f"torch.{path}")


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize("path", UNARY)
def test_unary_functions_at_special_values(natively, path, dtype):
    natively(lambda torch, x: member(torch, path)(x), np.array(SPECIAL, dtype), rtol=RTOL[dtype], atol=1e-37)


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize("name", BINARY)
def test_binary_functions_at_all_pairs_of_special_values(natively, name, dtype):
    values = np.array([x for x in SPECIAL if name not in ("fmod", "remainder") or abs(x) != 1e20], dtype)
    natively(lambda torch, x: getattr(torch, name)(x[:, None], x), values, rtol=RTOL[dtype], atol=1e-37)


@pytest.mark.parametrize("dtype", ["int64", "int32", "int8", "uint8"])
@pytest.mark.parametrize("name", WHOLE)
def test_integers_wrap_around(natively, name, dtype):
    limits = np.iinfo(dtype)
    values = np.array([1, 2, 7, 100, limits.max, limits.max - 1, *[-3, limits.min + 1] * (limits.min < 0)], dtype)
    natively(lambda torch, x: getattr(torch, name)(x[:, None], x), values)


def test_logarithms_of_whole_powers_are_exact(natively):
    powers = np.array([10.0**n for n in range(11)], "float32"), np.array([2.0**n for n in range(-40, 41)], "float32")
    natively(lambda torch, tens, twos: (tens.log10(), twos.log2(), twos.log2().exp2()), *powers, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
@pytest.mark.parametrize("columns", [1, 3, 16, 31, 100, 700, 1500])
@pytest.mark.parametrize("other", ["y", "y[:, :1]", "y[0]", "y[:, :, :1]", "y[0, 0]", "y[:, :, ::2][:, :, :1]"])
def test_broadcasts(natively, dtype, columns, other):
    def run(torch, x, y):
        x, y = x.to(getattr(torch, dtype)), y.to(getattr(torch, dtype))
        return (x * eval(other)).double(), (x[:, :, 1:] if columns > 1 else x).neg().double()

    natively(run, randn(2, 45, columns), randn(2, 45, columns)[::-1].copy(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nextafter_steps_by_one_value(dtype):
    values = np.array([0.0, -0.0, 1e-45, -1e-45, 1.0, -1.0, 3.4e38, np.inf, -np.inf, np.nan], dtype)
    a, b = np.meshgrid(values, values)
    got = flowshim.nextafter(flowshim.tensor(a), flowshim.tensor(b)).numpy()
    np.testing.assert_array_equal(got, np.nextafter(a, b))


def test_lgamma_of_negative_numbers():
    x = np.concatenate([-np.geomspace(1e-30, 1e19, 500), np.linspace(-9, 3, 1201)]).astype("float32")
    compare(lambda torch: torch.lgamma(torch.tensor(x)), rtol=2e-6, atol=2e-7)
