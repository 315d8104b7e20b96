"""Random numbers. A GPU draws others than the CPU, so they are held to their ranges and distributions."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

import flowshim as fs
import flowshim.nn.functional as F
from flowshim._core.dtypes import DType
from flowshim._core.tensor import Tensor

from ..trial import Trials, require

_COUNT = 200_000
_MOST_DEVIATIONS = 6  # standard ones: chance goes beyond them once in 500 million


def _require_share(what: str, hits: np.ndarray, share: float) -> None:
    slack = _MOST_DEVIATIONS * (share * (1 - share) / hits.size) ** 0.5
    require(abs(hits.mean() - share) <= slack, f"{hits.mean():.2%} of the draws are {what}, not {share:.2%}")


def _require_even(what: str, bins: np.ndarray, count: int) -> None:
    for number in range(count):
        _require_share(f"in {what} {number} of {count}", bins == number, 1 / count)


def _randint(low: int, high: int) -> None:
    drawn = fs.randint(low, high, [_COUNT], device="cuda").cpu().numpy()
    require(low <= drawn.min() and drawn.max() < high, f"it gave {drawn.min()} to {drawn.max()}")
    parts = min(high - low, 8)
    _require_even("part", (drawn - low) // ((high - low) // parts), parts)
    _require_even("residue", drawn % parts, parts)  # by way of float32, large ones would all be even


def _uniform(draw: Callable[[], Tensor]) -> None:
    drawn = draw().cpu().double().numpy()
    require(0 <= drawn.min() and drawn.max() < 1, f"it gave {drawn.min()} to {drawn.max()}")
    _require_even("part", drawn * 8 // 1, 8)


def _normal() -> None:
    _require_even("part", special.ndtr(fs.randn(_COUNT, device="cuda").cpu().numpy()) * 16 // 1, 16)


def _randperm() -> None:
    drawn = fs.randperm(_COUNT, device="cuda").cpu().numpy()
    require((np.sort(drawn) == np.arange(_COUNT)).all(), "it is no permutation")
    _require_share("above their neighbour", drawn[::2] > drawn[1::2], 0.5)


def _weighted() -> None:
    _require_share("ones", fs.full([_COUNT], 0.2, device="cuda").bernoulli().cpu().numpy() == 1, 0.2)
    shares = [0.5, 0.0, 0.125, 0.375]
    drawn = fs.tensor(shares, device="cuda").multinomial(_COUNT, True).cpu().numpy()
    for number, share in enumerate(shares):
        _require_share(f"class {number}", drawn == number, share)


def _dropout(dtype: DType) -> None:
    ones = fs.ones(_COUNT + 3, dtype=dtype, device="cuda", requires_grad=True)
    dropped = F.dropout(ones, 0.75)
    dropped.backward(ones.detach())
    values = dropped.detach().cpu().float().numpy()
    require(np.isin(values, (0, 4)).all(), "what is kept is not scaled by 1 / (1 - p)")
    require((ones.grad.cpu().float().numpy() == values).all(), "the gradient has another mask")
    _require_share("dropped", values == 0, 0.75)


def _repeats(by_state: bool) -> None:
    def draws() -> list[list[float]]:
        ones = fs.ones(99, device="cuda")
        kinds = fs.rand_like(ones), fs.randn_like(ones), F.dropout(ones), fs.randperm(99, device="cuda")
        return [x.tolist() for x in (*kinds, fs.randint(2**40, [99], device="cuda"))]

    fs.manual_seed(1)
    first = draws()
    state, second = fs.cuda.get_rng_state(), draws()
    require(all(a != b for a, b in zip(first, second)), "two draws in a row are the same")
    if by_state:
        fs.cuda.set_rng_state(state)
    else:
        fs.manual_seed(1)
    require(draws() == (second if by_state else first), "the draws do not repeat")


def trials() -> Trials:
    for low, high in ((0, 2), (-3, 4), (0, 42_000_000), (-(2**40), 2**40)):
        yield f"randint({low}, {high})", partial(_randint, low, high)
    for dtype in (fs.float32, fs.float64, fs.float16):
        yield f"rand in {dtype}", partial(_uniform, partial(fs.rand, _COUNT, dtype=dtype, device="cuda"))
        yield f"dropout in {dtype}", partial(_dropout, dtype)
    yield "randn", _normal
    yield "randperm", _randperm
    yield "bernoulli, multinomial", _weighted
    yield "manual_seed", partial(_repeats, by_state=False)
    yield "set_rng_state", partial(_repeats, by_state=True)
