"""What `import functorch` gives under the redirect: torch.func under its old name, and its old helpers."""

import copy
from collections.abc import Callable, Sequence
from importlib.machinery import PathFinder

from .._core.declare import ops
from .._core.tensor import Tensor
from ..func import functional_call, grad, grad_and_value, hessian, jacfwd, jacrev, jvp, vjp, vmap
from ..nn import Module

__all__ = [
    "combine_state_for_ensemble", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "make_functional",
    "make_functional_with_buffers", "vjp", "vmap",
]  # fmt: skip
# Where PyTorch is installed, libraries can still import its submodules, which are Python over `torch`.
__path__ = list(getattr(PathFinder.find_spec("functorch"), "submodule_search_locations", None) or ())
Tensors = tuple[Tensor, ...]


class FunctionalModuleWithBuffers(Module):
    def __init__(self, model: Module) -> None:
        super().__init__()
        self.param_names = [name for name, _ in model.named_parameters()]
        self.buffer_names = [name for name, _ in model.named_buffers()]
        self._held = [model]  # as a child it would give this module parameters of its own

    def train(self, mode: bool = True) -> "FunctionalModuleWithBuffers":
        self._held[0].train(mode)
        return super().train(mode)

    def _with(self, tensors: Sequence[Tensor], args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        named = dict(zip((*self.param_names, *self.buffer_names), tensors, strict=True))
        return functional_call(self._held[0], named, args, kwargs)

    def forward(self, params: Sequence[Tensor], buffers: Sequence[Tensor], *args: object, **kwargs: object) -> object:
        return self._with((*params, *buffers), args, kwargs)


class FunctionalModule(FunctionalModuleWithBuffers):
    def forward(self, params: Sequence[Tensor], *args: object, **kwargs: object) -> object:  # type: ignore[override]
        return self._with(params, args, kwargs)


def _copied(model: Module, disable_autograd_tracking: bool) -> tuple[Module, Tensors]:
    model = copy.deepcopy(model)
    return model, tuple((model.requires_grad_(False) if disable_autograd_tracking else model).parameters())


def make_functional_with_buffers(
    model: Module, disable_autograd_tracking: bool = False
) -> tuple[Callable[..., object], Tensors, Tensors]:
    model, parameters = _copied(model, disable_autograd_tracking)
    return FunctionalModuleWithBuffers(model), parameters, tuple(model.buffers())


def make_functional(model: Module, disable_autograd_tracking: bool = False) -> tuple[Callable[..., object], Tensors]:
    if next(model.buffers(), None) is not None:
        raise RuntimeError("make_functional() takes a model without buffers: use make_functional_with_buffers()")
    model, parameters = _copied(model, disable_autograd_tracking)
    return FunctionalModule(model), parameters


def combine_state_for_ensemble(models: Sequence[Module]) -> tuple[Callable[..., object], Tensors, Tensors]:
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("combine_state_for_ensemble() needs one or more models, of one class and in one mode")
    functions, parameters, buffers = zip(*map(make_functional_with_buffers, models))
    stacked = [tuple(ops.stack(alike).detach() for alike in zip(*kind)) for kind in (parameters, buffers)]
    return functions[0], stacked[0], stacked[1]
