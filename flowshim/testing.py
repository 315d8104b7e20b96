"""torch.testing."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ._core import dtypes
from ._core.declare import ops
from ._core.devices import device as _device
from ._core.dtypes import DType
from ._core.errors import require
from ._core.tensor import Tensor

_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}
_NUMBERS = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (str, bytes))


def _as_tensors(actual: object, expected: object, allow_subclasses: bool) -> list[Tensor]:
    pair = [value.item() if isinstance(value, np.generic) else value for value in (actual, expected)]
    kinds = [value.__class__ for value in pair]
    if all(kind in _NUMBERS for kind in kinds) and (kinds[0] is bool) == (kinds[1] is bool):
        widest = max(kinds, key=list(_NUMBERS).index)
        return [ops.tensor(value, dtype=_NUMBERS[widest], device="cpu") for value in pair]
    are_related = kinds[0] is kinds[1] or (allow_subclasses and (issubclass(*kinds) or issubclass(*kinds[::-1])))
    if not are_related or not isinstance(actual, (Tensor, np.ndarray)):
        raise TypeError(f"No comparison pair was able to handle inputs of type {type(actual)} and {type(expected)}.")
    return [value if isinstance(value, Tensor) else ops.tensor(value, device="cpu") for value in pair]


def _mismatch(got: Tensor, want: Tensor, rtol: float, atol: float, equal_nan: bool) -> str | None:
    common = dtypes.promote_types(got.dtype, want.dtype)
    is_exact = not dtypes.is_inexact(common) and not rtol and not atol
    wide = common if is_exact else dtypes.complex128 if common.is_complex else dtypes.float64
    ours, theirs = (tensor.detach().to_dense().cpu().to(wide).resolve_conj().numpy() for tensor in (got, want))
    wrong = ours != theirs if is_exact else ~np.isclose(ours, theirs, rtol, atol, equal_nan)
    if not wrong.any():
        return None
    with np.errstate(all="ignore"):
        gaps = np.where(wrong, np.abs(ours.astype(complex) - theirs), 0)
    place = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    return (
        f"{'Tensor-likes' if gaps.ndim else 'Scalars'} are not {'close' if rtol or atol else 'equal'}!\n\n"
        f"Mismatched elements: {wrong.sum()} / {wrong.size} ({wrong.mean():.1%})\n"
        f"Greatest absolute difference: {gaps[place]} at index {place} (up to {atol} allowed)"
    )


def assert_close(
    actual: object,
    expected: object,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    require((rtol is None) == (atol is None), "Both 'rtol' and 'atol' must be either specified or omitted", ValueError)
    checked = {"shape": True, "layout": check_layout, "device": check_device, "dtype": check_dtype}

    def check(condition: object, text: str | None, path: str) -> None:
        text = f"{text}\n\nThe failure occurred for item {path}" if path else str(text)
        if not condition:
            raise AssertionError(msg(text) if callable(msg) else msg or text)

    def compare(got: object, want: object, path: str) -> None:
        if isinstance(got, Mapping) and isinstance(want, Mapping):
            check(set(got) == set(want), f"The keys of the mappings do not match: {set(got) ^ set(want)}", path)
            for key in want:
                compare(got[key], want[key], f"{path}[{key!r}]")
        elif _is_sequence(got) and _is_sequence(want) and isinstance(got, Sequence) and isinstance(want, Sequence):
            check(len(got) == len(want), f"The length of the sequences mismatch: {len(got)} != {len(want)}", path)
            for index, pair in enumerate(zip(got, want)):
                compare(*pair, f"{path}[{index}]")
        elif got is None or want is None:
            check(got is want, f"None mismatch: {got} is not {want}", path)
        else:
            if check_dtype and type(got) in _NUMBERS and type(want) in _NUMBERS and bool not in (type(got), type(want)):
                check(type(got) is type(want), f"The (d)types do not match: {type(got)} != {type(want)}.", path)
            compare_tensors(*_as_tensors(got, want, allow_subclasses), path=path)

    def compare_tensors(*pair: Tensor, path: str) -> None:
        facts = {name: [getattr(tensor, name) for tensor in pair] for name, is_on in checked.items() if is_on}
        if check_stride and all(str(tensor.layout) == "torch.strided" for tensor in pair):
            facts["stride()"] = [tensor.stride() for tensor in pair]
        for name, (first, second) in facts.items():
            check(first == second, f"The values for attribute '{name}' do not match: {first} != {second}.", path)
        if not any(tensor.is_meta for tensor in pair):
            usual = map(max, zip(*(_TOLERANCES.get(dtypes.real_of(tensor.dtype), (0.0, 0.0)) for tensor in pair)))
            relative, absolute = usual if rtol is None or atol is None else (rtol, atol)
            problem = _mismatch(pair[0], pair[1], relative, absolute, equal_nan)
            check(problem is None, problem, path)

    compare(actual, expected, "")


def assert_allclose(
    actual: object, expected: object, rtol: float = 1e-4, atol: float = 1e-5, equal_nan: bool = True, msg: str = ""
) -> None:
    got = ops.as_tensor(actual)
    want = expected if isinstance(expected, Tensor) else ops.tensor(expected, dtype=got.dtype)
    assert_close(got, want, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=False, msg=msg)


def make_tensor(
    *shape: int | Sequence[int],
    dtype: DType,
    device: str | _device,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: object = None,
) -> Tensor:
    """Uniform values, by default from -9 to 9."""
    sizes = [size for part in shape for size in (part if isinstance(part, Sequence) else [part])]
    is_inexact = dtypes.is_inexact(dtype)
    require(is_inexact or not requires_grad, "`requires_grad=True` needs a floating or complex dtype", ValueError)
    require(not noncontiguous or memory_format is None, "give `noncontiguous` or `memory_format`", ValueError)
    low, high = -9 if low is None else low, (9 if is_inexact else 10) if high is None else high
    require(low < high, f"`low` must be less than `high`, but got {low} >= {high}", ValueError)
    has_gaps = noncontiguous and math.prod(sizes) > 1
    sizes = [*sizes[:-1], 2 * sizes[-1]] if has_gaps else sizes
    if is_inexact:
        limits, result = dtypes.finfo(dtype), ops.empty(sizes, dtype=dtype, device=device)
        (ops.view_as_real(result) if dtype.is_complex else result).uniform_(max(low, limits.min), min(high, limits.max))
    else:
        least, most = (0, 1) if dtype is dtypes.bool_ else (dtypes.iinfo(dtype).min, dtypes.iinfo(dtype).max)
        start, stop = math.ceil(max(low, least)), math.ceil(min(high, most + (dtype is not dtypes.int64)))
        result = ops.randint(start, stop, sizes, dtype=dtype, device=device)
    if has_gaps:
        result = result[..., 1::2]
    elif memory_format is not None:
        result = result.clone(memory_format=memory_format)
    if exclude_zero:
        result[result == 0] = dtypes.finfo(dtype).tiny if is_inexact else 1
    return result.requires_grad_(requires_grad)
