"""Spectral normalisation by a hook: a weight is divided by its largest singular value."""

from typing import Any

import flowshim as fs
from flowshim._core.tensor import Parameter, Tensor
from flowshim.nn import functional as F
from flowshim.nn.modules.conv import _ConvTransposeNd
from flowshim.nn.utils.weight_norm import _check_not_hooked, _take_hook

__all__ = ["SpectralNorm", "remove_spectral_norm", "spectral_norm"]


def _as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def _random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    return [F.normalize(matrix.new_empty(size).normal_(0, 1), dim=0, eps=eps) for size in matrix.shape]


def _output_dim(module: Any) -> int:
    return int(isinstance(module, _ConvTransposeNd))


def _check_iterations(count: int) -> None:
    if count <= 0:
        raise ValueError(f"Expected n_power_iterations to be positive, but got n_power_iterations={count}")


class SpectralNorm:
    _version = 1

    def __init__(self, name: str = "weight", n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        _check_iterations(n_power_iterations)
        self.name = name
        self.n_power_iterations = n_power_iterations
        self.dim = dim
        self.eps = eps

    def compute_weight(self, module: Any, do_power_iteration: bool) -> Tensor:
        weight, u, v = (getattr(module, self.name + suffix) for suffix in ("_orig", "_u", "_v"))
        matrix = _as_matrix(weight, self.dim)
        with fs.no_grad():
            for _ in range(self.n_power_iterations if do_power_iteration else 0):
                v.copy_(F.normalize(fs.mv(matrix.t(), u), dim=0, eps=self.eps))
                u.copy_(F.normalize(fs.mv(matrix, v), dim=0, eps=self.eps))
        # Copies, because a GAN calls forward twice before backward.
        return weight / fs.dot(u.clone(), fs.mv(matrix, v.clone()))

    def __call__(self, module: Any, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))

    @staticmethod
    def apply(module: Any, name: str, n_power_iterations: int, dim: int, eps: float) -> "SpectralNorm":
        _check_not_hooked(module, SpectralNorm, name)
        hook, weight = SpectralNorm(name, n_power_iterations, dim, eps), module._parameters.pop(name)
        module.register_parameter(name + "_orig", weight)
        setattr(module, name, weight.detach())  # initialisers still reach the weight by its old name
        for suffix, direction in zip(("_u", "_v"), _random_directions(_as_matrix(weight.detach(), dim), eps)):
            module.register_buffer(name + suffix, direction)
        module.register_forward_pre_hook(hook)
        module._register_state_dict_hook(SpectralNormStateDictHook(hook))
        return hook

    def remove(self, module: Any) -> None:
        weight = self.compute_weight(module, False).detach()
        for suffix in ("", "_orig", "_u", "_v"):
            delattr(module, self.name + suffix)
        module.register_parameter(self.name, Parameter(weight))
        for key, hook in list(module._state_dict_hooks.items()):
            if getattr(hook, "fn", None) is self:
                del module._state_dict_hooks[key]


class SpectralNormStateDictHook:
    """Records the layout's version, without which PyTorch takes a state dict for an old one."""

    def __init__(self, fn: SpectralNorm) -> None:
        self.fn = fn

    def __call__(self, module: Any, state_dict: dict, prefix: str, local_metadata: dict) -> None:
        local_metadata.setdefault("spectral_norm", {})[self.fn.name + ".version"] = self.fn._version


class SpectralNormLoadStateDictPreHook:
    """Modules that PyTorch pickled hold one. It converted a layout from before PyTorch 1.0, which is not read here."""

    def __call__(self, *args: Any) -> None:
        pass


def spectral_norm(
    module: Any, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    SpectralNorm.apply(module, name, n_power_iterations, _output_dim(module) if dim is None else dim, eps)
    return module


def remove_spectral_norm(module: Any, name: str = "weight") -> Any:
    _take_hook(module, SpectralNorm, name).remove(module)
    return module
