"""jit.trace: the mode and the Python values of the example run stay as they were."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import flowshim as fs

from ..nn import Module
from ..utils._pytree import tree_leaves, tree_map_only
from ._copies import baked, copied, is_unchanged
from ._modes import call_in
from ._module import CompiledModule, ScriptFunction, ScriptModule

Example = Any  # a tensor, a tuple of arguments, or a dict of keyword arguments


class TracerWarning(Warning):
    pass


class TracedModule(CompiledModule):
    _mode = "trace"
    _has_python_effects = False

    def _child_class(self) -> type[CompiledModule]:
        return TracedModule

    def _run(self, name: str, /, *args: object, **kwargs: object) -> Any:
        # A trace holds no assignment to an attribute, so each call starts from the values that the first one had.
        eager = copied(self._eager, {}) if self._has_python_effects else self._eager
        return call_in("trace", getattr(eager, name), *args, **kwargs)


class TopLevelTracedModule(TracedModule):
    pass


class _TracedFunction(ScriptFunction):
    def __call__(self, *args: object, **kwargs: object) -> Any:
        return call_in("trace", baked(self._function, {}), *args, **kwargs)


@functools.cache
def _warn_once() -> None:
    warnings.warn(
        "flowshim's jit.trace runs the Python code again at each call. PyTorch would repeat the branches, loop counts "
        "and numbers that the example gave, whatever the input; if the code takes any from its input, results differ.",
        TracerWarning,
        stacklevel=4,
    )


def _is_stock(module: Module) -> bool:
    """The layers of nn take no branch by the values of their input."""
    return all(
        type(part).__module__.startswith("flowshim.") and not part._forward_hooks and not part._forward_pre_hooks
        for part in module.modules()
    )


def _applied(function: Callable[..., Any], example: Example, by_keyword: bool) -> Any:
    if by_keyword:
        return function(**example)
    return function(example) if isinstance(example, (fs.Tensor, dict)) else function(*example)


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
        call_in("trace", run, function, example)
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
        call_in("trace", _applied, method, example, by_keyword)
        if not is_unchanged(traced._eager, module, set()):
            for part in traced.modules():
                vars(part)["_has_python_effects"] = True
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
    if not _is_stock(mod):
        _warn_once()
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
    if not isinstance(func, Module) or not _is_stock(func):
        _warn_once()
    if isinstance(func, Module):
        named = [{"forward": check} for check in checks]
        return _trace_methods(func, {"forward": example}, named, check_tolerance, by_keyword)
    traced = _TracedFunction(baked(func, {}))
    call_in("trace", _applied, func, example, by_keyword)
    _check(func, traced, checks, check_tolerance, by_keyword)
    return traced
