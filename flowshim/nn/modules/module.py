"""The base class of layers and models. It is a oneflow.nn.Module, so nn.Graph takes it."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import flowshim as fs
from flowshim._backend import flow
from flowshim._core.tensor import Parameter, Tensor
from flowshim.nn.modules._hooks import (
    Hook,
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_buffer_registration_hooks,
    _global_forward_hooks,
    _global_forward_pre_hooks,
    _global_module_registration_hooks,
    _global_parameter_registration_hooks,
    call_with_hooks,
    check_one_kind,
    register_module_backward_hook,
    register_module_buffer_registration_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
    registered,
)
from flowshim.nn.modules._state import _EXTRA_STATE_KEY_SUFFIX, StatefulModule, _IncompatibleKeys, _WrappedHook
from flowshim.utils.hooks import RemovableHandle, _add_hook

__all__ = [
    "_EXTRA_STATE_KEY_SUFFIX",
    "Module",
    "_IncompatibleKeys",
    "_WrappedHook",
    "register_module_backward_hook",
    "register_module_buffer_registration_hook",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
    "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]

T = TypeVar("T", bound="Module")
_AnyModule = flow.nn.Module  # OneFlow's own layers may be children too
_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
_HOOK_TABLES = (
    "_backward_pre_hooks",
    "_backward_hooks",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def _blank_state() -> dict[str, Any]:
    return {
        "training": True,
        **{table: {} for table in _MEMBER_TABLES},
        **{table: OrderedDict() for table in _HOOK_TABLES},
        "_non_persistent_buffers_set": set(),
        "_is_full_backward_hook": None,
    }


def _addindent(s_: str, numSpaces: int) -> str:
    return s_.replace("\n", "\n" + " " * numSpaces)


def _forward_unimplemented(self: Any, *input: Any) -> Any:
    raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')


def _table(module: Any, table: str) -> dict:
    if table not in module.__dict__:
        raise AttributeError(f"cannot assign {table[1:]} before Module.__init__() call")
    return module.__dict__[table]


def _claim(module: Any, name: str, table: str) -> None:
    """Drops whatever else goes by `name`, which is about to be stored in `table`."""
    _table(module, table)
    module.__dict__.pop(name, None)
    for other in _MEMBER_TABLES:
        if other != table:
            module.__dict__[other].pop(name, None)
    module._non_persistent_buffers_set.discard(name)


def _check_member(module: Any, table: str, name: str, value: Any, kind: type) -> None:
    members, noun = _table(module, table), table[1:-1]
    if not isinstance(name, str):
        raise TypeError(f"{noun} name should be a string. Got {type(name).__name__}")
    if not name or "." in name:
        raise KeyError(f'{noun} name can\'t be empty or contain ".", got: {name!r}')
    if name not in members and hasattr(module, name):
        raise KeyError(f"attribute '{name}' already exists")
    if value is not None and not isinstance(value, kind):
        raise TypeError(
            f"cannot assign '{type(value).__module__}.{type(value).__name__}' as {noun} '{name}' "
            f"({kind.__name__} or None expected)"
        )


def _member(module: Any, name: str, kind: type) -> Any:
    if not hasattr(module, name):
        raise AttributeError(f"{module._get_name()} has no attribute `{name}`")
    if not isinstance(getattr(module, name), kind):
        raise AttributeError(f"`{name}` is not an nn.{kind.__name__}")
    return getattr(module, name)


def _cast(module: T, dtype: Any) -> T:
    return module._apply(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


class Module(StatefulModule):
    dump_patches = False
    call_super_init = False
    training: bool
    _is_full_backward_hook: bool | None
    forward: Callable[..., Any] = _forward_unimplemented
    _compiled_call_impl = None
    _repr_fields = ""  # the attributes that repr prints, separated by spaces
    # OneFlow's own code reads these two.
    _is_ddp_module = False
    _oneflow_internal_module_tensor_applied_dict__ = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}.__init__() takes no arguments, but got {[*args, *kwargs]}")
        self.__dict__.update(_blank_state())
        if self.call_super_init:
            super(_AnyModule, self).__init__(*args, **kwargs)

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        if (
            self._forward_hooks
            or self._forward_pre_hooks
            or self._backward_hooks
            or self._backward_pre_hooks
            or _global_forward_hooks
            or _global_forward_pre_hooks
            or _global_backward_hooks
            or _global_backward_pre_hooks
        ):
            return call_with_hooks(self, self.forward, args, kwargs)
        return self.forward(*args, **kwargs)

    __call__: Callable[..., Any] = _call_impl
    _wrapped_call_impl = _call_impl

    def __getattr__(self, name: str) -> Any:
        state = self.__dict__
        if "_modules" in state:
            if name in state["_parameters"]:
                return state["_parameters"][name]
            if name in state["_modules"]:
                return state["_modules"][name]
            if name in state["_buffers"]:
                return state["_buffers"][name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        state = self.__dict__
        if isinstance(value, Parameter):
            _claim(self, name, "_parameters")
            self.register_parameter(name, value)
        elif name in state.get("_parameters", ()):
            self.register_parameter(name, value)
        elif isinstance(value, _AnyModule) or name in state.get("_modules", ()):
            if value is not None and not isinstance(value, _AnyModule):
                raise TypeError(f"cannot assign '{type(value).__name__}' as child module '{name}' (Module expected)")
            _claim(self, name, "_modules")
            self._modules[name] = registered(_global_module_registration_hooks, self, name, value)
        elif isinstance(value, Tensor) and getattr(value, "_is_buffer", False):
            _claim(self, name, "_buffers")
            self.register_buffer(name, value, value.persistent)
        elif name in state.get("_buffers", ()):
            Module.register_buffer(self, name, value, name not in self._non_persistent_buffers_set)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        for table in _MEMBER_TABLES:
            if name in self.__dict__[table]:
                del self.__dict__[table][name]
                self._non_persistent_buffers_set.discard(name)
                return
        object.__delattr__(self, name)

    def __getstate__(self) -> dict:
        return self.__dict__.copy()

    def __setstate__(self, state: dict) -> None:
        later = getattr(type(self), "_added_later", {})  # what old pickles lack, and how such a module behaved
        added = {name: value for name, value in later.items() if name not in state.get("_modules", ())}
        self.__dict__.update({**_blank_state(), **added, **state})  # an old pickle lacks the newer tables too

    def __dir__(self) -> list[str]:
        names = {*dir(type(self)), *self.__dict__, *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[0].isdigit())

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        _check_member(self, "_buffers", name, tensor, Tensor)
        self._buffers[name] = registered(_global_buffer_registration_hooks, self, name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        _check_member(self, "_parameters", name, param, Parameter)
        if param is not None:
            param = registered(_global_parameter_registration_hooks, self, name, param)
        self._parameters[name] = param

    def add_module(self, name: str, module: "Module | None") -> None:
        _check_member(self, "_modules", name, module, _AnyModule)
        self._modules[name] = registered(_global_module_registration_hooks, self, name, module)

    def register_module(self, name: str, module: "Module | None") -> None:
        self.add_module(name, module)

    def get_submodule(self, target: str) -> "Module":
        module = self
        for name in target.split(".") if target else ():
            module = _member(module, name, _AnyModule)
        return module

    def set_submodule(self, target: str, module: "Module", strict: bool = False) -> None:
        if not target or not isinstance(module, _AnyModule):
            raise ValueError("set_submodule needs a name and an nn.Module")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            _member(parent, name, _AnyModule)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        path, _, name = target.rpartition(".")
        return _member(self.get_submodule(path), name, Parameter)

    def get_buffer(self, target: str) -> Tensor:
        path, _, name = target.rpartition(".")
        buffers = self.get_submodule(path)._buffers
        if name not in buffers:
            raise AttributeError(f"`{name}` is not a buffer")
        return buffers[name]

    def named_modules(
        self, memo: set | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                walk = type(child).named_modules if isinstance(child, Module) else Module.named_modules
                yield from walk(child, memo, f"{prefix}.{name}" if prefix else name, remove_duplicate)

    def modules(self, remove_duplicate: bool = True) -> Iterator[Any]:
        for _, module in self.named_modules(remove_duplicate=remove_duplicate):
            yield module

    def named_children(self) -> Iterator[tuple[str, Any]]:
        return self._named_members(lambda module: module._modules.items(), recurse=False)

    def children(self) -> Iterator[Any]:
        for _, child in self.named_children():
            yield child

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Iterable],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen: dict[int, Any] = {}  # holds the members, so that no id is reused
        modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, self)]
        for path, module in modules:
            for name, member in get_members_fn(module):
                if member is not None and id(member) not in seen:
                    if remove_duplicate:
                        seen[id(member)] = member
                    yield f"{path}.{name}" if path else name, member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(lambda module: module._parameters.items(), prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        for _, parameter in self.named_parameters(recurse=recurse):
            yield parameter

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(lambda module: module._buffers.items(), prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        for _, buffer in self.named_buffers(recurse=recurse):
            yield buffer

    def apply(self: T, fn: Callable[[Any], Any]) -> T:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def _apply(self: T, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> T:
        if recurse:
            for child in self.children():
                child._apply(fn)
        for name, parameter in self._parameters.items():
            if parameter is not None:
                self._parameters[name] = _converted(parameter, fn)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = _converted(buffer, fn) if fs.nn.parameter.is_lazy(buffer) else fn(buffer)
        return self

    def to(self: T, *args: Any, **kwargs: Any) -> T:
        device, dtype = kwargs.pop("device", None), kwargs.pop("dtype", None)
        for argument in (*args, kwargs.pop("tensor", None)):
            if isinstance(argument, Tensor):
                device, dtype = argument.device, argument.dtype
            elif isinstance(argument, fs.dtype):
                dtype = argument
            elif argument is not None and not isinstance(argument, bool):
                device = argument
        if unknown := kwargs.keys() - {"non_blocking", "memory_format"}:
            raise TypeError(f"to() got unexpected keyword arguments {sorted(unknown)}")
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(
                f"nn.Module.to only accepts floating point or complex dtypes, but got desired dtype={dtype}"
            )
        if device is not None:
            self._apply(lambda tensor: tensor.to(device))
        if (wanted := kwargs.get("memory_format")) is not None:
            self._apply(lambda tensor: tensor.to(memory_format=wanted) if tensor.dim() in (4, 5) else tensor)
        if dtype is not None:
            self._apply(lambda x: x.to(dtype) if x.is_floating_point() or x.is_complex() else x)
        return self

    def to_empty(self: T, *, device: Any, recurse: bool = True) -> T:
        return self._apply(lambda tensor: fs.empty_like(tensor, device=device), recurse=recurse)

    def to_global(self: T, placement: Any = None, sbp: Any = None) -> T:
        tied: dict[int, tuple] = {}  # going global makes new parameters, and tied weights must stay tied
        for module in self.modules():
            for table in (module._parameters, module._buffers):
                for name, old in table.items():
                    if old is not None:
                        if id(old) not in tied:
                            new = old.detach().to_global(placement=placement, sbp=sbp)
                            tied[id(old)] = (
                                old,
                                Parameter(new, old.requires_grad) if isinstance(old, Parameter) else new,
                            )
                        table[name] = tied[id(old)][1]
        return self

    def cuda(self: T, device: Any = None) -> T:
        return self._apply(lambda tensor: tensor.cuda(device))

    def cpu(self: T) -> T:
        return self._apply(lambda tensor: tensor.cpu())

    def type(self: T, dst_type: Any) -> T:
        return self._apply(lambda tensor: tensor.type(dst_type))

    def float(self: T) -> T:
        return _cast(self, fs.float32)

    def double(self: T) -> T:
        return _cast(self, fs.float64)

    def half(self: T) -> T:
        return _cast(self, fs.float16)

    def bfloat16(self: T) -> T:
        return _cast(self, fs.bfloat16)

    def share_memory(self: T) -> T:
        return self._apply(lambda tensor: tensor.share_memory_())

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """A hint: the module goes on running eagerly."""

    def train(self: T, mode: bool = True) -> T:
        if not isinstance(mode, bool):
            raise ValueError("training mode is expected to be boolean")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: T) -> T:
        return self.train(False)

    def requires_grad_(self: T, requires_grad: bool = True) -> T:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        _clear_gradients(self.parameters(), set_to_none)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        return _add_hook(self._forward_pre_hooks, hook, prepend, (self._forward_pre_hooks_with_kwargs, with_kwargs))

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        flags = (self._forward_hooks_with_kwargs, with_kwargs), (self._forward_hooks_always_called, always_call)
        return _add_hook(self._forward_hooks, hook, prepend, *flags)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return _add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        self._is_full_backward_hook = check_one_kind(self._is_full_backward_hook, True)
        return _add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """grad_input belongs to the module's last op. Where that op is not known, reading it is refused."""
        self._is_full_backward_hook = check_one_kind(self._is_full_backward_hook, False)
        return _add_hook(self._backward_hooks, hook)

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._repr_fields.split())

    def _repr_children(self) -> list[str]:
        return [f"({name}): {_addindent(repr(child), 2)}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._repr_children()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        lines = (extra.split("\n") if extra else []) + children
        return "\n  ".join([f"{self._get_name()}(", *lines]) + "\n)"


def _clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        if set_to_none:
            parameter.grad = None
        elif (grad := parameter.grad) is not None:
            if grad.requires_grad:
                parameter.grad = fs.zeros_like(grad)
            else:
                grad.zero_()


def _converted(parameter: Any, fn: Callable[[Tensor], Tensor]) -> Any:
    """Converts in place where it can, so that optimizers and tied weights keep pointing at the parameter."""
    with fs.no_grad():
        data = fn(parameter)
        if data is parameter:
            return parameter
        grad = None if parameter.grad is None else fn(parameter.grad)
    if data.is_global != parameter.is_global or data.is_meta != parameter.is_meta:
        parameter = Parameter(data, parameter.requires_grad)
    else:
        parameter.grad = None
        parameter.data = data
    if grad is not None:
        parameter.grad = grad
    return parameter
