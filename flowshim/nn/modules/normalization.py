"""Normalisation that keeps no running statistics."""

from typing import Any

from flowshim._core.tensor import Tensor
from flowshim.nn import functional as F
from flowshim.nn.common_types import _size_any_t
from flowshim.nn.modules._parameters import empty_parameter, reset_affine
from flowshim.nn.modules.module import Module
from flowshim.nn.modules.utils import _single

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class LocalResponseNorm(Module):
    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size = size
        self.alpha = alpha
        self.beta = beta
        self.k = k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, alpha={self.alpha}, beta={self.beta}, k={self.k}"


class LayerNorm(Module):
    _repr_fields = "eps elementwise_affine"

    def __init__(
        self,
        normalized_shape: _size_any_t,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.normalized_shape = _single(normalized_shape)
        self.register_parameter("weight", empty_parameter(self.normalized_shape, device, dtype, elementwise_affine))
        self.register_parameter(
            "bias", empty_parameter(self.normalized_shape, device, dtype, elementwise_affine and bias)
        )
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}, bias={self.bias is not None}"

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)


class RMSNorm(Module):
    _repr_fields = "eps elementwise_affine"

    def __init__(
        self,
        normalized_shape: _size_any_t,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.normalized_shape = _single(normalized_shape)
        self.register_parameter("weight", empty_parameter(self.normalized_shape, device, dtype, elementwise_affine))
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}"

    def reset_parameters(self) -> None:
        reset_affine(self.weight, None)


class GroupNorm(Module):
    _repr_fields = "eps affine"

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_groups = num_groups
        self.num_channels = num_channels
        self.eps = eps
        self.affine = affine
        if num_channels % num_groups:
            raise ValueError(f"num_channels ({num_channels}) must be divisible by num_groups ({num_groups})")
        self.register_parameter("weight", empty_parameter(num_channels, device, dtype, affine))
        self.register_parameter("bias", empty_parameter(num_channels, device, dtype, affine and bias))
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.num_groups}, {self.num_channels}, {super().extra_repr()}, bias={self.bias is not None}"

    def reset_parameters(self) -> None:
        reset_affine(self.weight, self.bias)
