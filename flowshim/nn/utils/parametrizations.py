"""Weight, spectral and orthogonal normalisation as parametrizations."""

from functools import partial
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.nn import functional as F
from flowshim.nn.modules.module import Module
from flowshim.nn.utils.parametrize import register_parametrization
from flowshim.nn.utils.spectral_norm import _as_matrix, _check_iterations, _output_dim, _random_directions
from flowshim.nn.utils.weight_norm import _norm_except, _weight_norm

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


def _weight(module: Module, name: str) -> Tensor:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"Module '{module}' has no parameter or buffer with name '{name}'")
    return weight


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _weight_norm(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _norm_except(weight, self.dim), weight


def _rename_hook_layout(name: str, state_dict: dict, prefix: str, *unused: Any) -> None:
    for i, suffix in enumerate(("_g", "_v")):
        if prefix + name + suffix in state_dict:
            state_dict[f"{prefix}parametrizations.{name}.original{i}"] = state_dict.pop(prefix + name + suffix)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Any:
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(partial(_rename_hook_layout, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int = 1, dim: int = 0, eps: float = 1e-12) -> None:
        super().__init__()
        _check_iterations(n_power_iterations)
        self.n_power_iterations = n_power_iterations
        self.dim = dim
        self.eps = eps
        if weight.dim() > 1:
            matrix = _as_matrix(weight.detach(), dim)
            for name, direction in zip(("_u", "_v"), _random_directions(matrix, eps)):
                self.register_buffer(name, direction)
            self._power_method(matrix, 15)

    def _power_method(self, matrix: Tensor, iterations: int) -> None:
        with fs.no_grad():
            for _ in range(iterations):
                self._u.copy_(F.normalize(fs.mv(matrix, self._v), dim=0, eps=self.eps))
                self._v.copy_(F.normalize(fs.mv(matrix.t(), self._u), dim=0, eps=self.eps))

    def forward(self, weight: Tensor) -> Tensor:
        if weight.dim() == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        matrix = _as_matrix(weight, self.dim)
        if self.training:
            self._power_method(matrix, self.n_power_iterations)
        return weight / fs.dot(self._u.clone(), fs.mv(matrix, self._v.clone()))

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    dim = _output_dim(module) if dim is None else dim
    return register_parametrization(module, name, _SpectralNorm(_weight(module, name), n_power_iterations, dim, eps))


def _nearest_orthogonal(matrix: Tensor) -> Tensor:
    q, r = fs.linalg.qr(matrix)
    return q * r.diagonal(dim1=-2, dim2=-1).sign().unsqueeze(-2)


def _is_orthogonal(tall: Tensor) -> bool:
    identity = fs.eye(tall.shape[-1], dtype=tall.dtype, device=tall.device)
    return fs.allclose(tall.mT @ tall, identity, atol=10.0 * tall.shape[-2] * fs.finfo(tall.dtype).eps)


class _Orthogonal(Module):
    def __init__(self, weight: Tensor, orthogonal_map: str, *, use_trivialization: bool = True) -> None:
        super().__init__()
        self.orthogonal_map = orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def forward(self, X: Tensor) -> Tensor:
        wide = X.shape[-2] < X.shape[-1]
        free = X.mT if wide else X
        rows, columns = free.shape[-2:]
        if self.orthogonal_map == "householder":
            vectors = free.tril(-1)
            q = fs.linalg.householder_product(vectors, 2.0 / (1.0 + vectors.square().sum(-2)))
            q = q * free.diagonal(dim1=-2, dim2=-1).int().unsqueeze(-2)
        else:
            lower = F.pad(free.tril(), (0, rows - columns))
            skew, identity = lower - lower.mT, fs.eye(rows, dtype=X.dtype, device=X.device)
            cayley = self.orthogonal_map == "cayley"
            q = fs.linalg.solve(identity - skew / 2, identity + skew / 2) if cayley else fs.matrix_exp(skew)
            q = q[..., :columns]
        q = self.base @ q if hasattr(self, "base") else q
        return q.mT if wide else q

    def right_inverse(self, Q: Tensor) -> Tensor:
        wide = Q.shape[-2] < Q.shape[-1]
        tall = Q.mT if wide else Q
        rows, columns = tall.shape[-2:]
        if not hasattr(self, "base"):
            if self.orthogonal_map != "householder":
                raise NotImplementedError(f"cannot assign to a {self.orthogonal_map} map without use_trivialization")
            free, scales = fs.geqrf(tall)
            diagonal = free.diagonal(dim1=-2, dim2=-1)
            diagonal.copy_(fs.where(scales == 0, -diagonal.sign(), diagonal.sign()))
            return free.mT if wide else free
        if rows > columns:
            filler = fs.randn(*tall.shape[:-1], rows - columns, dtype=Q.dtype, device=Q.device)
            self.base = _nearest_orthogonal(fs.cat([tall, filler], -1))
        else:
            self.base = tall.clone() if _is_orthogonal(tall) else _nearest_orthogonal(tall)
        free = fs.zeros_like(Q)
        free.diagonal(dim1=-2, dim2=-1).fill_(-1.0)
        return free


def orthogonal(
    module: Module, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> Any:
    weight = _weight(module, name)
    if weight.dim() < 2:
        raise ValueError(f"Expected a matrix or batch of matrices. Got a tensor of {weight.dim()} dimensions.")
    orthogonal_map = orthogonal_map or ("matrix_exp" if weight.shape[-2] == weight.shape[-1] else "householder")
    if orthogonal_map not in ("matrix_exp", "cayley", "householder"):
        raise ValueError(f'orthogonal_map has to be "matrix_exp", "cayley" or "householder". Got: {orthogonal_map}')
    parametrization = _Orthogonal(weight, orthogonal_map, use_trivialization=use_trivialization)
    return register_parametrization(module, name, parametrization, unsafe=True)
