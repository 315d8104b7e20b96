"""Weight normalisation by a hook: a weight becomes a length, `_g`, and a direction, `_v`."""

from typing import Any

import flowshim as fs
from flowshim._core.declare import op
from flowshim._core.layouts import pointwise_in
from flowshim._core.tensor import Parameter, Tensor

__all__ = ["WeightNorm", "remove_weight_norm", "weight_norm"]


def _norm_except(weight: Tensor, dim: int) -> Tensor:
    """-1 means the norm of the whole weight."""
    if dim == -1:
        return fs.linalg.vector_norm(weight)
    others = [axis for axis in range(weight.dim()) if axis != dim % weight.dim()]
    return fs.linalg.vector_norm(weight, dim=others, keepdim=True) if others else weight.abs()


def _take_hook(module: Any, kind: type, name: str) -> Any:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, kind) and getattr(hook, "name", None) == name:
            return module._forward_pre_hooks.pop(key)
    raise ValueError(f"{kind.__name__} of '{name}' not found in {module}")


def _check_not_hooked(module: Any, kind: type, name: str) -> None:
    if any(
        isinstance(hook, kind) and getattr(hook, "name", None) == name for hook in module._forward_pre_hooks.values()
    ):
        raise RuntimeError(f"Cannot register two {kind.__name__} hooks on the same parameter {name}")


@op(hidden=True, saves=("direction", "length"), layout=pointwise_in(0))
def _weight_norm(direction: Tensor, length: Tensor, dim: int) -> Tensor:
    return direction * (length / _norm_except(direction, dim))


class WeightNorm:
    def __init__(self, name: str, dim: int | None) -> None:
        self.name = name
        self.dim = -1 if dim is None else dim

    def compute_weight(self, module: Any) -> Tensor:
        direction = getattr(module, self.name + "_v")
        return _weight_norm(direction, getattr(module, self.name + "_g"), self.dim)

    def __call__(self, module: Any, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    @staticmethod
    def apply(module: Any, name: str, dim: int | None) -> "WeightNorm":
        _check_not_hooked(module, WeightNorm, name)
        hook, weight = WeightNorm(name, dim), module._parameters.pop(name).detach()
        module.register_parameter(name + "_g", Parameter(_norm_except(weight, hook.dim)))
        module.register_parameter(name + "_v", Parameter(weight))
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook

    def remove(self, module: Any) -> None:
        weight = self.compute_weight(module).detach()
        for suffix in ("", "_g", "_v"):
            delattr(module, self.name + suffix)
        setattr(module, self.name, Parameter(weight))


def weight_norm(module: Any, name: str = "weight", dim: int | None = 0) -> Any:
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: Any, name: str = "weight") -> Any:
    _take_hook(module, WeightNorm, name).remove(module)
    return module
