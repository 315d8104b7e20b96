"""jit.trace: the calls of an example run are recorded, and made again without the Python code around them."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flowshim as fs

from .._core.errors import refuse
from ..nn import Module
from ..utils._pytree import tree_leaves, tree_map_only
from ._copies import copied
from ._module import CompiledModule, ScriptFunction, ScriptModule
from ._program import Program
from ._recorder import Recorder, TracerWarning

Example = Any  # a tensor, a tuple of arguments, or a dict of keyword arguments


class TracedModule(CompiledModule):
    _mode = "trace"

    def __init__(self, eager: Module, memo: dict[int, Module]) -> None:
        super().__init__(eager, memo)
        self._programs: dict[str, Program] = {}

    def _child_class(self) -> type[CompiledModule]:
        return TracedModule

    def _call(self, name: str, /, *args: object, **kwargs: object) -> object:
        name = "forward" if name == "__call__" else name
        if name not in self._programs:
            raise RuntimeError(f"{self.original_name}.{name} has no trace: only the traced methods can be called")
        return self._programs[name].run(self, args, kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._modules:
            refuse("replacing a part of a traced module", "replace it in the original, and trace that")
        super().__setattr__(name, value)


class TopLevelTracedModule(TracedModule):
    pass


def _arguments(example: Example, by_keyword: bool) -> tuple[Sequence[object], Mapping[str, object]]:
    if by_keyword:
        return (), example
    return (example,) if isinstance(example, (fs.Tensor, dict)) else tuple(example), {}


def _applied(function: Callable[..., Any], example: Example, by_keyword: bool) -> Any:
    args, kwargs = _arguments(example, by_keyword)
    return function(*args, **kwargs)


def _agree(first: object, second: object, tolerance: float) -> bool:
    pairs = zip(tree_leaves(first), tree_leaves(second))
    return all(
        a.shape == b.shape and fs.allclose(a.double(), b.double(), tolerance, 1e-5, equal_nan=True)
        for a, b in pairs
        if isinstance(a, fs.Tensor)
    )


def _check(
    function: Callable[..., Any],
    traced: Callable[..., Any],
    examples: Sequence[Example],
    tolerance: float,
    by_keyword: bool,
) -> None:
    """Runs as often as PyTorch's check does: each run moves batch norm's statistics and the random stream."""

    def run(target: Callable[..., Any], example: Example) -> Any:
        fresh = tree_map_only(fs.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad).clone(), example)
        return _applied(target, fresh, by_keyword)

    for example in examples:
        run(lambda *args, **kwargs: Recorder(None).record(function, args, kwargs), example)
        if _agree(run(traced, example), run(function, example), tolerance):
            run(traced, example)
        else:
            warnings.warn("The traced function's output does not match the Python function's", TracerWarning, 4)


def _trace_methods(
    module: Module,
    inputs: dict[str, Example],
    checks: Sequence[dict[str, Example]],
    tolerance: float,
    by_keyword: bool,
) -> TopLevelTracedModule:
    traced = TopLevelTracedModule(copied(module, {}), {})
    for name, example in inputs.items():
        method = module if name == "forward" else getattr(module, name)
        traced._programs[name] = Recorder(module).record(method, *_arguments(example, by_keyword))
        _check(method, getattr(traced, name), [check[name] for check in checks], tolerance, by_keyword)
    return traced


def trace_module(
    mod: Module,
    inputs: dict[str, Example],
    optimize: object = None,
    check_trace: bool = True,
    check_inputs: Sequence[dict[str, Example]] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *_: object,
    example_inputs_is_kwarg: bool = False,
    **__: object,
) -> TopLevelTracedModule:
    if not isinstance(mod, Module):
        raise AttributeError("expected torch.nn.Module as the first argument")
    if not isinstance(inputs, dict):
        raise AttributeError("expected a dictionary of (method_name, input) pairs")
    checks = ([inputs] if check_inputs is None else check_inputs) if check_trace else []
    return _trace_methods(mod, inputs, checks, check_tolerance, example_inputs_is_kwarg)


def trace(
    func: Callable[..., Any],
    example_inputs: Example = None,
    optimize: object = None,
    check_trace: bool = True,
    check_inputs: Sequence[Example] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *_: object,
    example_kwarg_inputs: dict[str, object] | None = None,
    **__: object,
) -> Any:
    if isinstance(func, (ScriptModule, ScriptFunction)):
        return func
    by_keyword = example_inputs is None
    example = example_kwarg_inputs if by_keyword else example_inputs
    if example is None:
        raise RuntimeError("example_kwarg_inputs should be a dict")
    checks = ([example] if check_inputs is None else check_inputs) if check_trace else []
    if isinstance(owner := getattr(func, "__self__", None), Module):
        if func.__name__ != "forward":
            raise AttributeError("trace doesn't support compiling individual module's functions. Use trace_module")
        func = owner
    if isinstance(func, Module):
        named = [{"forward": check} for check in checks]
        return _trace_methods(func, {"forward": example}, named, check_tolerance, by_keyword)
    program = Recorder(None).record(func, *_arguments(example, by_keyword))
    traced = ScriptFunction(functools.wraps(func, updated=())(lambda *args, **kwargs: program.run(None, args, kwargs)))
    _check(func, traced, checks, check_tolerance, by_keyword)
    return traced
