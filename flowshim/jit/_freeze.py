"""jit.freeze: parameters, buffers and attributes become constants of a new module."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from .. import nn
from .._core.tensor import Tensor
from ..nn.modules.batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from ..nn.modules.conv import Conv1d, Conv2d, Conv3d
from ..nn.modules.linear import Linear
from ._copies import copied
from ._module import CompiledModule, RecursiveScriptModule, ScriptModule

_NORMS = (BatchNorm1d, BatchNorm2d, BatchNorm3d)
_FOLDING = (Conv1d, Conv2d, Conv3d, Linear)


class _Frozen(RecursiveScriptModule):
    """It has no members, and its mode cannot change."""

    def __init__(self, source: CompiledModule) -> None:
        nn.Module.__init__(self)
        self.__dict__.update(_eager=source, original_name=source.original_name, training=False)

    def _run(self, name: str, /, *args: object, **kwargs: object) -> Any:
        return getattr(self._eager, name)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_eager" not in vars(self):
            raise AttributeError(name)
        return getattr(self._eager, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self).get("_preserved", ()):
            setattr(self._eager, name, value)
        else:
            self.__dict__[name] = value


def _constants(parts: list[nn.Module], preserved: list[object], folds: bool) -> dict[int, Tensor]:
    """A constant shares its tensor's memory, unless PyTorch folds a batch norm into it, which makes a new one."""
    folded = {
        id(layer)
        for part in parts
        for pair in itertools.pairwise(part._modules.values())
        if folds and isinstance(pair[0], _FOLDING) and isinstance(pair[1], _NORMS)
        for layer in pair
    }
    kept = {id(member) for member in preserved}
    kept.update(id(t) for member in preserved if isinstance(member, nn.Module) for t in member.parameters())
    constants = {}
    for part in parts:
        for tensor in (*part._parameters.values(), *part._buffers.values(), *vars(part).values()):
            if isinstance(tensor, Tensor) and id(tensor) not in kept:
                if id(part) in folded:
                    constants[id(tensor)] = tensor.detach().clone()
                elif tensor.requires_grad:
                    constants.setdefault(id(tensor), tensor.detach())
    return constants


def _parts(module: nn.Module) -> list[nn.Module]:
    """Every module that takes part in a call, those behind compiled ones too."""
    if isinstance(module, CompiledModule):
        return _parts(module._eager)
    return [module, *(part for child in module.children() for part in _parts(child))]


def freeze(
    mod: ScriptModule, preserved_attrs: Sequence[str] | None = None, optimize_numerics: bool = True
) -> ScriptModule:
    if not isinstance(mod, ScriptModule):
        raise RuntimeError(
            "Freezing expects a ScriptModule as input. "
            "Please use torch.jit.script or torch.jit.trace to script your 'nn.Module'."
        )
    if mod.training:
        raise RuntimeError(
            "Freezing is currently only implemented for modules in eval mode. "
            "Please call .eval() on your module before freezing."
        )
    source = mod if isinstance(mod, CompiledModule) else RecursiveScriptModule(mod, {})
    try:
        preserved = [functools.reduce(getattr, name.split("."), source) for name in preserved_attrs or ()]
    except AttributeError as error:
        raise RuntimeError(f"Unknown name in preserved_attrs: {error}") from None
    frozen = _Frozen(copied(source, _constants(_parts(source), list(preserved), optimize_numerics), whole=True))
    frozen._preserved = tuple(preserved_attrs or ())
    return frozen


def optimize_for_inference(mod: ScriptModule, other_methods: Sequence[str] | None = None) -> ScriptModule:
    if not isinstance(mod, ScriptModule):
        raise RuntimeError("optimize_for_inference expects a ScriptModule as input. Use torch.jit.script or trace.")
    return mod if isinstance(mod, _Frozen) else freeze(mod.eval(), other_methods)
