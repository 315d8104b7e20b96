"""How a trial sets a GPU against the CPU."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import flowshim as fs
from flowshim._core.dtypes import DType
from flowshim._core.tensor import Tensor
from flowshim.nn.modules.module import Module

Trial = Callable[[], float | str | None]  # returns its difference from the CPU, or something to show
Trials = Iterator[tuple[str, Trial]]
Input = tuple[int, ...] | np.ndarray  # a shape stands for normal random numbers

# As shares of a result's largest value. Rounding stays far below them, and a wrong element does not.
ALLOWED = {fs.float64: 1e-9, fs.float32: 1e-4, fs.float16: 1e-2, fs.bfloat16: 6e-2}


class Wrong(Exception):
    pass


class Skipped(Exception):
    pass


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Wrong(fault)


def is_simulated() -> bool:
    return bool(fs.cuda.get_device_name() == "Simulated GPU")


def integers(high: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(high).integers(high, size=shape)


def difference(what: str, found: Tensor, expected: Tensor, allowed: float) -> float:
    """NaN and infinities must be in the same places, and integers must be equal."""
    require(found.shape == expected.shape, f"{what} has shape {tuple(found.shape)}, not {tuple(expected.shape)}")
    found, expected = found.detach().cpu(), expected.detach().cpu()
    if not expected.is_floating_point():
        wrong = int((found != expected).sum())
        require(not wrong, f"{what} is wrong in {wrong} of {expected.numel()} places")
        return 0.0
    got, want = found.double().numpy(), expected.double().numpy()
    finite = np.isfinite(want)
    are_alike = np.isfinite(got[finite]).all() and np.array_equal(got[~finite], want[~finite], equal_nan=True)
    require(are_alike, f"{what} has NaN or infinities in other places than on the CPU")
    share = float(np.abs(got[finite] - want[finite]).max(initial=0) / (np.abs(want[finite]).max(initial=0) or 1))
    require(share <= allowed, f"{what} differs by {share:.1e} of its largest value, where {allowed:g} is allowed")
    return share


def _tensors_in(result: Tensor | Sequence[object]) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else [x for part in result for x in _tensors_in(part)]  # type: ignore[arg-type]


def _drawn(given: Input, dtype: DType) -> Tensor:
    """On the CPU, in values that `dtype` holds exactly."""
    tensor = fs.randn(given) if isinstance(given, tuple) else fs.tensor(given)
    return tensor.to(dtype) if tensor.is_floating_point() else tensor


def _observe(
    compute: Callable[..., object], inputs: Sequence[Tensor], device: str, dtype: DType, gradients: bool
) -> dict[str, Tensor]:
    given = [
        x.to(device, dtype, copy=True).requires_grad_(gradients) if x.is_floating_point() else x.to(device)
        for x in inputs
    ]
    leaves, buffers = {f"input {i}": x for i, x in enumerate(given)}, {}
    if isinstance(compute, Module):
        compute = copy.deepcopy(compute).to(device, dtype)
        leaves.update(compute.named_parameters())
        buffers = dict(compute.named_buffers())
    with fs.set_grad_enabled(gradients):
        results = _tensors_in(compute(*given))  # type: ignore[arg-type]
    if tracked := [x for x in results if x.requires_grad]:
        random = np.random.default_rng(0)  # eighths, which every dtype holds
        fs.autograd.backward(
            tracked, [fs.tensor(random.integers(1, 17, tuple(x.shape)) / 8 - 0.75).to(x) for x in tracked]
        )
    return {
        **{f"result {i}" if len(results) > 1 else "the result": x for i, x in enumerate(results)},
        **{f"the gradient of {name}": x.grad for name, x in leaves.items() if x.grad is not None},
        **buffers,
    }


def against_cpu(
    compute: Callable[..., object],
    *inputs: Input,
    dtype: DType = fs.float32,
    allowed: float | None = None,
    gradients: bool = True,
) -> Trial:
    """Results, gradients and buffers of a function or module in `dtype` on the GPU, against float64 on the CPU."""

    def trial() -> float:
        if dtype is fs.bfloat16 and not fs.cuda.is_bf16_supported(including_emulation=False):
            raise Skipped("this GPU has no bfloat16")
        drawn = [_drawn(given, dtype) for given in inputs]
        rounded = compute
        if isinstance(compute, Module):
            rounded = copy.deepcopy(compute).to(dtype)
            with fs.no_grad():  # weights of 1 and biases of 0 would hide a kernel that ignores them
                for parameter in rounded.parameters():
                    spread = 1 / math.sqrt(parameter[0].numel()) if parameter.dim() > 1 else 0.5
                    parameter.copy_(fs.randn(parameter.shape) * spread)
        expected = _observe(rounded, drawn, "cpu", fs.float64, gradients)
        found = _observe(rounded, drawn, "cuda", dtype, gradients)
        require(found.keys() == expected.keys(), f"only one device gives {', '.join(found.keys() ^ expected.keys())}")
        return max(difference(what, found[what], expected[what], allowed or ALLOWED[dtype]) for what in expected)

    return trial
