"""Initialisers. Each draws its random numbers in PyTorch's order, so that equal seeds give equal weights."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.nn._rows import InChunks, gains_rows, require_fixed_rows

_UNIT_GAIN = {"linear", "sigmoid", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))}
_GAINS = {**dict.fromkeys(_UNIT_GAIN, 1), "tanh": 5.0 / 3, "relu": math.sqrt(2.0), "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, (int, float)):
            raise ValueError(f"negative_slope {param} not a valid number")
        return math.sqrt(2.0 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"Unsupported nonlinearity {nonlinearity}")
    return _GAINS[nonlinearity]


# Libraries patch the public names to skip initialisation, so the others build on these instead.
def _no_grad_uniform_(tensor: Tensor, a: float, b: float, generator: Any = None) -> Tensor:
    with fs.no_grad():
        return tensor.uniform_(a, b, generator=generator)


def _no_grad_normal_(tensor: Tensor, mean: float, std: float, generator: Any = None) -> Tensor:
    with fs.no_grad():
        return tensor.normal_(mean, std, generator=generator)


def _no_grad_fill_(tensor: Tensor, val: float) -> Tensor:
    with fs.no_grad():
        return tensor.fill_(val)


def _no_grad_zero_(tensor: Tensor) -> Tensor:
    with fs.no_grad():
        return tensor.zero_()


def _no_grad_trunc_normal_(
    tensor: Tensor, mean: float, std: float, a: float, b: float, generator: Any = None
) -> Tensor:
    """Rejection sampling: from the normal where [a, b] holds much of its mass, and else from the uniform."""
    if tensor.is_meta:
        return tensor
    require_fixed_rows(tensor, "trunc_normal_")
    if not a - 2 * std <= mean <= b + 2 * std:
        warnings.warn("mean is more than 2 std from [a, b] in nn.init.trunc_normal_", stacklevel=3)
    mass = (math.erf((b - mean) / std / math.sqrt(2)) - math.erf((a - mean) / std / math.sqrt(2))) / 2
    low, high = fs.tensor([a, b], dtype=tensor.dtype).tolist()
    peak = -0.5 * ((max(a, min(mean, b)) - mean) / std) ** 2

    def propose() -> tuple[Tensor, Tensor]:
        if mass > 0.3:
            draw = fs.empty_like(tensor).normal_(mean, std, generator=generator)
            return draw, (draw < low) | (draw > high)
        draw = fs.empty_like(tensor).uniform_(a, b, generator=generator)
        chance = fs.empty_like(tensor).uniform_(generator=generator)
        return draw, chance.log() > ((draw - mean) / std) ** 2 * -0.5 - peak

    with fs.no_grad():
        values, rejected = propose()
        while rejected.any():
            again, rejected_again = propose()
            values, rejected = fs.where(rejected, again, values), rejected & rejected_again
        return tensor.copy_(values)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    return _no_grad_uniform_(tensor, a, b, generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    return _no_grad_normal_(tensor, mean, std, generator)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: Any = None
) -> Tensor:
    return _no_grad_trunc_normal_(tensor, mean, std, a, b, generator)


def constant_(tensor: Tensor, val: float) -> Tensor:
    return _no_grad_fill_(tensor, val)


def ones_(tensor: Tensor) -> Tensor:
    return _no_grad_fill_(tensor, 1.0)


def zeros_(tensor: Tensor) -> Tensor:
    return _no_grad_zero_(tensor)


def eye_(tensor: Tensor) -> Tensor:
    if tensor.dim() != 2:
        raise ValueError("Only tensors with 2 dimensions are supported")
    require_fixed_rows(tensor, "eye_")
    with fs.no_grad():
        if isinstance(tensor, InChunks):
            tensor.zero_()[: min(tensor.shape), : min(tensor.shape)] = fs.eye(min(tensor.shape)).to(tensor)
            return tensor
        return tensor.copy_(fs.eye(*tensor.shape, dtype=tensor.dtype, device=tensor.device))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    if tensor.dim() not in (3, 4, 5):
        raise ValueError("Only tensors with 3, 4, or 5 dimensions are supported")
    per_group, left_over = divmod(tensor.shape[0], groups)
    if left_over:
        raise ValueError("dim 0 must be divisible by groups")
    centre = [size // 2 for size in tensor.shape[2:]]
    with fs.no_grad():
        tensor.zero_()
        for group in range(groups):
            for channel in range(min(per_group, tensor.shape[1])):
                tap = (group * per_group + channel, channel, *centre)
                tensor[tap] = 1
    return tensor


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.dim() < 2:
        raise ValueError("Fan in and fan out can not be computed for tensor with fewer than 2 dimensions")
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    modes = ["fan_in", "fan_out"]
    if mode.lower() not in modes:
        raise ValueError(f"Mode {mode} not supported, please use one of {modes}")
    return _calculate_fan_in_and_fan_out(tensor)[modes.index(mode.lower())]


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2.0 / sum(_calculate_fan_in_and_fan_out(tensor)))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    bound = math.sqrt(3.0) * _xavier_std(tensor, gain)
    return _no_grad_uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    return _no_grad_normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(_calculate_correct_fan(tensor, mode))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    if 0 in tensor.shape and not gains_rows(tensor):
        return tensor
    bound = math.sqrt(3.0) * _kaiming_std(tensor, a, mode, nonlinearity)
    return _no_grad_uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    if 0 in tensor.shape and not gains_rows(tensor):
        return tensor
    return _no_grad_normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    if tensor.dim() < 2:
        raise ValueError("Only tensors with 2 or more dimensions are supported")
    require_fixed_rows(tensor, "orthogonal_")
    if tensor.numel() == 0 or tensor.is_meta:
        return tensor
    with fs.no_grad():
        if isinstance(tensor, InChunks) and tensor.dim() == 2 and len(tensor) >= 2 * tensor.shape[1]:
            tall = fs.empty_like(tensor).normal_(0, 1, generator=generator).double()
            # A tall random matrix is so well conditioned that R can come from its Gram matrix.
            return tensor.copy_(tall @ (fs.linalg.cholesky(tall.t() @ tall, upper=True).inverse() * gain))
        draw = tensor.new_empty((len(tensor), tensor.numel() // len(tensor))).normal_(0, 1, generator=generator)
        wide = draw.shape[0] < draw.shape[1]
        q, r = fs.linalg.qr(draw.t() if wide else draw)
        q = q * r.diagonal().sign()  # makes the factorisation unique, and the distribution uniform
        return tensor.copy_((q.t() if wide else q).reshape(tensor.shape) * gain)


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    if tensor.dim() != 2:
        raise ValueError("Only tensors with 2 dimensions are supported")
    require_fixed_rows(tensor, "sparse_")
    rows, columns = tensor.shape
    _no_grad_normal_(tensor, 0, std, generator)
    with fs.no_grad():
        for column in range(columns):
            tensor[fs.randperm(rows)[: math.ceil(sparsity * rows)], column] = 0
    return tensor


def _old_spelling(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def deprecated(*args: Any, **kwargs: Any) -> Tensor:
        warnings.warn(f"nn.init.{deprecated.__name__} is now nn.init.{function.__name__}", FutureWarning, stacklevel=2)
        return function(*args, **kwargs)

    deprecated.__name__ = function.__name__[:-1]
    return deprecated


uniform = _old_spelling(uniform_)
normal = _old_spelling(normal_)
constant = _old_spelling(constant_)
eye = _old_spelling(eye_)
dirac = _old_spelling(dirac_)
xavier_uniform = _old_spelling(xavier_uniform_)
xavier_normal = _old_spelling(xavier_normal_)
kaiming_uniform = _old_spelling(kaiming_uniform_)
kaiming_normal = _old_spelling(kaiming_normal_)
orthogonal = _old_spelling(orthogonal_)
sparse = _old_spelling(sparse_)
