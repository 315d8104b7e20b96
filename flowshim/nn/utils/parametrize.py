"""Parametrizations: a module's tensor becomes a function of other parameters, computed when it is read."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Parameter, Tensor
from flowshim.nn.modules.container import ModuleDict, ModuleList
from flowshim.nn.modules.module import Module

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

_caches: list[dict[tuple[int, str], Tensor]] = []


@contextlib.contextmanager
def cached() -> Iterator[None]:
    _caches.append({})
    try:
        yield
    finally:
        _caches.pop()


def _store(module: Module, name: str, tensor: Tensor) -> None:
    (module.register_parameter if isinstance(tensor, Parameter) else module.register_buffer)(name, tensor)


class ParametrizationList(ModuleList):
    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList requires one or more modules.")
        super().__init__(modules)
        self.unsafe = unsafe
        before = original.detach()
        free = self._inverted(original, required=False)
        self.is_tensor = isinstance(free, Tensor)
        self.ntensors = 1 if self.is_tensor else len(free)
        if self.is_tensor:
            if free is not original:
                original.data = free.detach()  # the same object, which an optimizer may already hold
            _store(self, "original", original)
        else:
            for i, part in enumerate(free):
                part = part.detach()
                _store(
                    self,
                    f"original{i}",
                    Parameter(part, original.requires_grad) if isinstance(original, Parameter) else part,
                )
        if not unsafe:
            _check_alike(before, self())

    def _inverted(self, value: Any, required: bool) -> Any:
        with fs.no_grad():
            for module in reversed(list(self)):
                if hasattr(module, "right_inverse"):
                    with contextlib.suppress(*(() if required else (NotImplementedError,))):
                        value = module.right_inverse(value)
                elif required:
                    raise RuntimeError(f"parametrization {type(module).__name__} does not implement right_inverse.")
        return value

    def _originals(self) -> list[Tensor]:
        return [self.original] if self.is_tensor else [getattr(self, f"original{i}") for i in range(self.ntensors)]

    def right_inverse(self, value: Tensor) -> None:
        free = self._inverted(value, required=True)
        for original, part in zip(self._originals(), [free] if self.is_tensor else free, strict=True):
            original.data = part.detach()

    def forward(self) -> Tensor:
        first, *rest = self
        value = first(*self._originals())
        for module in rest:
            value = module(value)
        return value


def _check_alike(before: Tensor, after: Tensor) -> None:
    if not isinstance(after, Tensor) or (after.dtype, tuple(after.shape)) != (before.dtype, tuple(before.shape)):
        raise ValueError("A parametrization may not change the shape or dtype of the tensor, unless unsafe=True.")


def _computed(name: str) -> property:
    def read(module: Any) -> Tensor:
        if not _caches:
            return module.parametrizations[name]()
        if (id(module), name) not in _caches[0]:
            _caches[0][id(module), name] = module.parametrizations[name]()
        return _caches[0][id(module), name]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _deepcopy(module: Any, memo: dict) -> Any:
    twin = memo[id(module)] = object.__new__(type(module))
    twin.__dict__.update(copy.deepcopy(module.__dict__, memo))
    return twin


def _refuse_pickling(module: Any) -> None:
    raise RuntimeError("Serialization of parametrized modules is only supported through state_dict().")


def _retype(module: Any, plain: type) -> None:
    """Gives the module a class of its own with a property for each parametrized tensor."""
    members: dict[str, Any] = {name: _computed(name) for name in module.parametrizations}
    members.update(__getstate__=_refuse_pickling, __deepcopy__=getattr(plain, "__deepcopy__", _deepcopy))
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members)


def register_parametrization(module: Any, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> Any:
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            _check_alike(before, parametrization(before))
        module.parametrizations[tensor_name].append(parametrization)
        return module
    if tensor_name not in module._parameters and tensor_name not in module._buffers:
        raise ValueError(f"Module '{module}' does not have a parameter or a buffer with name '{tensor_name}'")
    plain = type_before_parametrizations(module)
    chain = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    _retype(module, plain)
    return module


def is_parametrized(module: Any, tensor_name: str | None = None) -> bool:
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (len(chains) > 0 if tensor_name is None else tensor_name in chains)


def remove_parametrizations(module: Any, tensor_name: str, leave_parametrized: bool = True) -> Any:
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"Module {module} does not have a parametrization on {tensor_name}")
    chain, plain = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if chain.is_tensor:
        tensor = chain.original
        if leave_parametrized:
            tensor.data = chain().detach()
    elif leave_parametrized:
        tensor = Parameter(chain().detach()) if chain.original0.requires_grad else chain()
    else:
        raise ValueError("Cannot leave unparametrized a tensor that is parametrized by several tensors.")
    del module.parametrizations[tensor_name]
    if is_parametrized(module):
        _retype(module, plain)
    else:
        del module.parametrizations
        module.__class__ = plain
    _store(module, tensor_name, tensor)
    return module


def type_before_parametrizations(module: Any) -> type:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)
