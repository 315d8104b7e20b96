"""jit.freeze: parameters, buffers and attributes become constants of a new module."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .. import nn
from .._core.autograd.saved import Saved
from .._core.errors import refuse
from .._core.memory import memory_of
from .._core.modes import ModesOff
from .._core.tensor import Tensor
from .._core.transforms import leaves_of
from ..nn.modules.batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from ..nn.modules.container import Sequential
from ..nn.modules.conv import Conv1d, Conv2d, Conv3d
from ..nn.modules.linear import Linear
from ..nn.modules.normalization import LayerNorm
from ..nn.modules.sparse import Embedding
from ._copies import copied
from ._module import CompiledModule, RecursiveScriptModule, ScriptModule
from ._trace import TracedModule

_NORMS = {Conv1d: BatchNorm1d, Conv2d: BatchNorm2d, Conv3d: BatchNorm3d}
_USE_WEIGHTS_AS_THEY_ARE = (Linear, Embedding, LayerNorm, *_NORMS)


class _Constant:
    """PyTorch folds some constants into new ones and shares the rest. After a write, the result depends on which."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._first = tensor, tensor.detach()
        self._saved = Saved("freeze", self._first)  # it takes a copy just before a write
        self._saved.hand_to(None, may_change=True)

    def has_changed(self) -> bool:
        now, then = self._tensor, self._saved.values()
        if memory_of(then) is memory_of(now):
            return False
        with ModesOff():
            is_alike = (now.shape, now.dtype, now.device) == (then.shape, then.dtype, then.device)
            return not (is_alike and ((now == then) | (now.isnan() & then.isnan())).all())


class _Constants(list[_Constant]):
    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[()]]:
        return _Constants, ()  # a copy shares nothing with the original


class _Frozen(RecursiveScriptModule):
    """It has no members, and its mode cannot change."""

    def __init__(self, source: CompiledModule) -> None:
        nn.Module.__init__(self)
        self.__dict__.update(_eager=source, original_name=source.original_name, training=False)
        self._constants = _Constants()

    def _watch(self, tensors: Iterable[Tensor]) -> None:
        self._constants.extend(_Constant(tensor) for tensor in tensors if not tensor.is_sparse)

    def _call(self, name: str, /, *args: object, **kwargs: object) -> object:
        if any(constant.has_changed() for constant in self._constants):
            refuse("calling a frozen module after its original's tensors changed", "freeze it again, or freeze a copy")
        result = getattr(self._eager, name)(*args, **kwargs)
        self._constants[:] = [x for x in self._constants if not x.has_changed()]  # what it writes to is no constant
        return result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_eager" not in vars(self):
            raise AttributeError(name)
        return getattr(self._eager, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self).get("_preserved", ()):
            setattr(self._eager, name, value)
        else:
            self.__dict__[name] = value


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    """In the order in which they run."""
    if isinstance(module, CompiledModule):
        yield from _layers(module._eager)
    elif type(module) is Sequential and not module._forward_hooks and not module._forward_pre_hooks:
        for child in module:
            yield from _layers(child)
    else:
        yield module


def _is_stock(layer: nn.Module) -> bool:
    has_hooks = layer._forward_hooks or layer._forward_pre_hooks
    return type(layer).__module__.startswith(("flowshim.", "torch.")) and not has_hooks and not layer._modules


def _certain(source: CompiledModule, folds: bool) -> tuple[list[nn.Module], list[nn.Module]]:
    """The layers that PyTorch is known to fold, and those that it is known to share. Only a plain chain has any."""
    layers = list(_layers(source))
    if not all(map(_is_stock, layers)) or len(set(layers)) < len(layers):
        return [], []
    pairs = [(a, b) for a, b in itertools.pairwise(layers) if folds and _NORMS.get(type(a)) is type(b)]
    folded = [layer for pair in pairs if pair[1].track_running_stats for layer in pair]
    if any(type(layer) in _NORMS.values() and layer not in folded for layer in layers):
        return folded, []
    return folded, [layer for layer in layers if type(layer) in _USE_WEIGHTS_AS_THEY_ARE and layer not in folded]


def _tensors(parts: Iterable[nn.Module]) -> dict[int, Tensor]:
    groups = [(part._parameters, part._buffers, vars(part)) for part in parts]
    return {id(x): x for x in leaves_of(groups) if isinstance(x, Tensor)}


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
    kept = {*map(id, preserved), *_tensors(p for x in preserved if isinstance(x, nn.Module) for p in _parts(x))}
    folded, shared = map(_tensors, _certain(source, optimize_numerics))
    constants = {
        key: tensor.detach().clone() if key in folded else tensor.detach() if tensor.requires_grad else tensor
        for key, tensor in _tensors(_parts(source)).items()
        if key not in kept
    }
    frozen = _Frozen(copied(source, dict(constants), whole=True))
    frozen._watch(tensor for key, tensor in constants.items() if key not in folded and key not in shared)
    if isinstance(source, TracedModule):
        frozen._watch(tensor for program in source._programs.values() for tensor in program.constants())
    frozen._preserved = tuple(preserved_attrs or ())
    return frozen


def optimize_for_inference(mod: ScriptModule, other_methods: Sequence[str] | None = None) -> ScriptModule:
    if not isinstance(mod, ScriptModule):
        raise RuntimeError("optimize_for_inference expects a ScriptModule as input. Use torch.jit.script or trace.")
    frozen = mod if isinstance(mod, _Frozen) else freeze(mod.eval(), other_methods)
    assert isinstance(frozen, _Frozen)
    frozen._watch(_tensors(_parts(frozen)).values())  # PyTorch also converts the weights of some layers
    return frozen
