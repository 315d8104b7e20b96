"""Runs a forward on proxies. While it does, calls of modules and reads of their parameters go to the tracer."""

import builtins
import contextlib
import functools
import inspect
import itertools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from unittest import mock

from .._core.errors import require
from .._core.tensor import Parameter, Tensor
from ..nn import Module
from ..nn.modules.container import Sequential
from .graph import Graph
from .graph_module import GraphModule
from .node import Argument
from .proxy import ParameterProxy, Proxy, TracerBase, proxies_in

_Function = Callable[..., object]
PH = object()  # in concrete_args: this one is an input after all
_wrapped: list[tuple[dict[str, object], str]] = []  # functions that are recorded whole, by the globals that name them
_tracers: list["Tracer"] = []


def is_fx_symbolic_tracing() -> bool:
    return bool(_tracers)


is_fx_tracing = is_fx_symbolic_tracing


def wrap(fn_or_name: str | _Function) -> str | _Function:
    _wrapped.append((sys._getframe(1).f_globals, fn_or_name if isinstance(fn_or_name, str) else fn_or_name.__name__))
    return fn_or_name


def _whole(function: _Function) -> _Function:
    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> object:
        if found := proxies_in(args, kwargs):
            return found[0].tracer.create_proxy("call_function", function, args, kwargs)
        return function(*args, **kwargs)

    return call


def _is_as_traced(name: str, given: object, wanted: object) -> None:
    is_same = given is wanted or isinstance(wanted, Tensor) or given == wanted
    require(is_same, f"{name} has been specialized to have value {wanted} but got another value", AssertionError)


class Tracer(TracerBase):
    proxy_buffer_attributes = False

    def __init__(
        self,
        autowrap_modules: Sequence[ModuleType] = (math,),
        autowrap_functions: Sequence[_Function] = (),
        param_shapes_constant: bool = False,
    ) -> None:
        self._autowrap_modules, self.param_shapes_constant = autowrap_modules, param_shapes_constant
        members = (value for module in autowrap_modules for name, value in vars(module).items() if name[0] != "_")
        self._autowrap_function_ids = {id(each) for each in (*members, *autowrap_functions) if callable(each)}
        self.root = Module()
        self._paths: dict[int, str] = {}  # of the root's modules and tensors

    def is_leaf_module(self, m: Module, module_qualified_name: str) -> bool:
        return type(m).__module__.startswith(("torch.nn.", "flowshim.nn.")) and not isinstance(m, Sequential)

    def path_of_module(self, mod: Module) -> str:
        require(id(mod) in self._paths, "module is not installed as a submodule", NameError)
        return self._paths[id(mod)]

    def call_module(
        self, m: Module, forward: _Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> object:
        path = self.path_of_module(m)
        return (
            self.create_proxy("call_module", path, args, kwargs)
            if self.is_leaf_module(m, path)
            else forward(*args, **kwargs)
        )

    def getattr(self, attr: str, attr_val: object, parameter_proxy_cache: dict[str, Proxy]) -> object:
        path = self._paths.get(id(attr_val))
        if path is None or not isinstance(attr_val, Tensor if self.proxy_buffer_attributes else Parameter):
            return attr_val
        if path not in parameter_proxy_cache:
            proxy = self.create_proxy("get_attr", path, (), {})
            is_known = self.param_shapes_constant
            parameter_proxy_cache[path] = ParameterProxy(self, proxy.node, path, attr_val) if is_known else proxy
        return parameter_proxy_cache[path]

    def create_arg(self, a: object) -> Argument:
        if not isinstance(a, (Tensor, Module)):
            return super().create_arg(a)
        if id(a) not in self._paths:
            require(not isinstance(a, Parameter), "parameter is not a member of this module", NameError)
            names = (f"_tensor_constant{i}" for i in itertools.count())
            self._paths[id(a)] = next(name for name in names if not hasattr(self.root, name))
            setattr(self.root, self._paths[id(a)], a)
        return self.create_node("get_attr", self._paths[id(a)], (), {})

    def _arguments(self, function: _Function, fixed: Mapping[str, object]) -> tuple[list[object], dict[str, object]]:
        args, kwargs = list[object](), dict[str, object]()
        for name, each in inspect.signature(function).parameters.items():
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                continue
            default = () if each.default is each.empty else (each.default,)
            value: object = self.create_proxy("placeholder", name, default, {})
            if fixed.get(name, PH) is not PH:
                if isinstance(fixed[name], (int, float, str, type(None))):
                    self.create_proxy("call_function", _is_as_traced, (name, value, fixed[name]), {})
                value = fixed[name]
            if each.kind is each.KEYWORD_ONLY:
                kwargs[name] = value
            else:
                args.append(value)
        return args, kwargs

    def _patch(self, patches: contextlib.ExitStack, function: _Function) -> None:
        cache, patched = dict[str, Proxy](), set[tuple[int, str]]()
        stock_call, stock_getattr = Module.__call__, Module.__getattr__

        def record_whole(names: dict[str, object], name: str) -> None:
            if (id(names), name) not in patched and (found := names.get(name, vars(builtins).get(name))):
                patched.add((id(names), name))
                patches.callback(*(names.__setitem__, name, found) if name in names else (names.pop, name))
                names[name] = _whole(found)  # type: ignore[arg-type]

        def search(names: dict[str, object]) -> None:
            for name in [name for name, value in names.items() if id(value) in self._autowrap_function_ids]:
                record_whole(names, name)

        def call(module: Module, *args: object, **kwargs: object) -> object:
            search(builtins.getattr(module.forward, "__globals__", {}))
            return self.call_module(module, functools.partial(stock_call, module), args, kwargs)

        def read(module: Module, name: str) -> object:
            return self.getattr(name, stock_getattr(module, name), cache)

        for names, name in _wrapped:
            record_whole(names, name)
        for names in (builtins.getattr(function, "__globals__", {}), *map(vars, self._autowrap_modules)):
            search(names)
        patches.enter_context(mock.patch.multiple(Module, __call__=call, __getattr__=read))

    def trace(self, root: Module | _Function, concrete_args: Mapping[str, object] | None = None) -> Graph:
        self.root, function = (root, root.forward) if isinstance(root, Module) else (Module(), root)
        self.graph, self._paths = Graph(tracer_cls=type(self)), {}
        for path, module in self.root.named_modules():
            self._paths[id(module)] = path
            for name, value in (*module._parameters.items(), *module._buffers.items(), *vars(module).items()):
                if isinstance(value, Tensor):
                    self._paths.setdefault(id(value), f"{path}.{name}".lstrip("."))
        args, kwargs = self._arguments(function, concrete_args or {})
        with contextlib.ExitStack() as patches:
            _tracers.append(self)
            patches.callback(_tracers.pop)
            self._patch(patches, function)
            result = self.create_arg(function(*args, **kwargs))
        self.create_node("output", "output", (result,), {})
        return self.graph


def symbolic_trace(root: Module | _Function, concrete_args: Mapping[str, object] | None = None) -> GraphModule:
    tracer = Tracer()
    graph = tracer.trace(root, concrete_args)
    return GraphModule(tracer.root, graph, type(root).__name__ if isinstance(root, Module) else root.__name__)
