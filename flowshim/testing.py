"""torch.testing."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._core import dtypes
from ._core.declare import ops
from ._core.errors import require

_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_dtype: bool = True,
    msg: Any = None,
    **checks: Any,
) -> None:
    def check(condition: Any, text: str) -> None:
        require(condition, msg(text) if callable(msg) else msg or text, AssertionError)

    require((rtol is None) == (atol is None), "Both 'rtol' and 'atol' must be either specified or omitted", ValueError)
    if isinstance(expected, (Mapping, Sequence)) and not isinstance(expected, str):
        keys = expected.keys() if isinstance(expected, Mapping) else range(len(expected))
        check(len(actual) == len(expected), f"The lengths do not match: {len(actual)} != {len(expected)}")
        for key in keys:
            assert_close(
                actual[key], expected[key], rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=check_dtype, msg=msg
            )
        return
    got, want = (
        ops.as_tensor(x, dtypes.float64 if isinstance(x, float) else None).to_dense() for x in (actual, expected)
    )
    check(got.shape == want.shape, f"The values for attribute 'shape' do not match: {got.shape} != {want.shape}.")
    check(
        not check_dtype or got.dtype is want.dtype,
        f"The values for attribute 'dtype' do not match: {got.dtype} != {want.dtype}.",
    )
    if rtol is None:
        rtol, atol = map(max, zip(*(_TOLERANCES.get(x.dtype, (0.0, 0.0)) for x in (got, want))))
    got, want = got.detach().cpu().double(), want.detach().cpu().double()
    wrong = ~got.isclose(want, rtol, atol, equal_nan)
    if wrong.any():
        gap = (got - want).abs()[wrong].max().item()
        check(
            False,
            f"Tensor-likes are not close!\n\nMismatched elements: {wrong.sum()} / {wrong.numel()}\n"
            f"Greatest absolute difference: {gap}",
        )


def assert_allclose(
    actual: Any, expected: Any, rtol: float = 1e-4, atol: float = 1e-5, equal_nan: bool = True, msg: str = ""
) -> None:
    assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=False, msg=msg)
