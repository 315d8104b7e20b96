"""Calling a module that has hooks, and the hooks that apply to every module."""

import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.nn.modules._old_hooks import call_with_old_hooks
from flowshim.utils.hooks import RemovableHandle, _add_hook

Hook = Callable[..., Any]

_global_forward_pre_hooks: OrderedDict = OrderedDict()
_global_forward_hooks: OrderedDict = OrderedDict()
_global_forward_hooks_with_kwargs: OrderedDict = OrderedDict()
_global_forward_hooks_always_called: OrderedDict = OrderedDict()
_global_backward_pre_hooks: OrderedDict = OrderedDict()
_global_backward_hooks: OrderedDict = OrderedDict()
_global_is_full_backward_hook: bool | None = None
_global_module_registration_hooks: OrderedDict = OrderedDict()
_global_parameter_registration_hooks: OrderedDict = OrderedDict()
_global_buffer_registration_hooks: OrderedDict = OrderedDict()


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_global_forward_pre_hooks, hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    flags = (_global_forward_hooks_with_kwargs, with_kwargs), (_global_forward_hooks_always_called, always_call)
    return _add_hook(_global_forward_hooks, hook, False, *flags)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_global_backward_pre_hooks, hook)


def check_one_kind(was_full: bool | None, is_full: bool) -> bool:
    if was_full not in (None, is_full):
        raise RuntimeError(
            "Cannot use both regular backward hooks and full backward hooks. Please use only one of them."
        )
    return is_full


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    global _global_is_full_backward_hook
    _global_is_full_backward_hook = check_one_kind(_global_is_full_backward_hook, True)
    return _add_hook(_global_backward_hooks, hook)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    global _global_is_full_backward_hook
    _global_is_full_backward_hook = check_one_kind(_global_is_full_backward_hook, False)
    return _add_hook(_global_backward_hooks, hook)


def _backward_hooks(module: "fs.nn.Module", full: bool) -> list[Hook]:
    tables = (
        (_global_backward_hooks, _global_is_full_backward_hook),
        (module._backward_hooks, module._is_full_backward_hook),
    )
    return [hook for hooks, is_full in tables if (is_full is not False) == full for hook in hooks.values()]


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_global_module_registration_hooks, hook)


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_global_parameter_registration_hooks, hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_global_buffer_registration_hooks, hook)


def registered(hooks: OrderedDict, module: Any, name: str, value: Any) -> Any:
    """The value to store, once the registration hooks have had their say."""
    for hook in hooks.values():
        replacement = hook(module, name, value)
        value = value if replacement is None else replacement
    return value


def _tapped(values: tuple, callback: Callable[[tuple], tuple]) -> tuple | None:
    """`values`, such that their gradients pass through `callback` together. None if none needs a gradient."""
    places = [i for i, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]
    if not places or not fs.is_grad_enabled():
        return None

    class BackwardHookFunction(fs.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *tensors: Tensor) -> tuple:
            ctx.set_materialize_grads(False)
            return tuple(tensor.clone() for tensor in tensors)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> tuple:
            by_place = dict(zip(places, grads))
            changed = callback(tuple(by_place.get(i) for i in range(len(values))))
            return tuple(changed[i] for i in places)

    tapped = dict(zip(places, BackwardHookFunction.apply(*(values[i] for i in places))))
    return tuple(tapped.get(i, value) for i, value in enumerate(values))


class _BackwardHooks:
    """The backward hooks of one call of one module."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.before = [*_global_backward_pre_hooks.values(), *module._backward_pre_hooks.values()]
        self.after = _backward_hooks(module, full=True)
        self.grad_output: tuple | None = None

    def tap_inputs(self, args: tuple) -> tuple:
        tapped = _tapped(args, self._at_inputs)
        self.input_count, self.inputs_tapped = len(args), tapped is not None
        return args if tapped is None else tapped

    def tap_outputs(self, result: Any) -> Any:
        if not isinstance(result, (Tensor, tuple)):
            warnings.warn(f"backward hooks need a Tensor or a tuple as the output, not {type(result)}", stacklevel=2)
            return result
        tapped = _tapped(result if isinstance(result, tuple) else (result,), self._at_outputs)
        if tapped is None:
            return result
        if isinstance(result, Tensor):
            return tapped[0]
        return type(result)(*tapped) if hasattr(result, "_fields") else tapped

    def _through(self, hooks: list[Hook], grads: tuple, *extra: Any) -> tuple:
        for hook in hooks:
            changed = hook(self.module, grads, *extra)
            if changed is not None:
                if len(changed) != len(grads):
                    raise RuntimeError(f"Backward hook returned {len(changed)} gradients, but expected {len(grads)}")
                grads = tuple(changed)
        return grads

    def _at_outputs(self, grads: tuple) -> tuple:
        self.grad_output = grads = self._through(self.before, grads)
        if not self.inputs_tapped:
            self._at_inputs((None,) * self.input_count)
        return grads

    def _at_inputs(self, grads: tuple) -> tuple:
        grad_output, self.grad_output = self.grad_output, None
        return grads if grad_output is None else self._through(self.after, grads, grad_output)


def call_with_hooks(module: Any, forward: Hook, args: tuple, kwargs: dict) -> Any:
    result, done = None, set()

    def run_after(key: int, hook: Hook) -> Any:
        done.add(key)
        wants_kwargs = key in module._forward_hooks_with_kwargs or key in _global_forward_hooks_with_kwargs
        changed = hook(module, args, kwargs, result) if wants_kwargs else hook(module, args, result)
        return result if changed is None else changed

    try:
        for key, hook in (*_global_forward_pre_hooks.items(), *module._forward_pre_hooks.items()):
            if key in module._forward_pre_hooks_with_kwargs:
                changed = hook(module, args, kwargs)
                if changed is not None:
                    if not isinstance(changed, tuple) or len(changed) != 2:
                        raise RuntimeError(f"forward pre-hook must return None or (args, kwargs), but got {changed}")
                    args, kwargs = changed
            elif (changed := hook(module, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        backward = None
        if module._backward_pre_hooks or _global_backward_pre_hooks or _backward_hooks(module, full=True):
            backward = _BackwardHooks(module)
            args = backward.tap_inputs(args)
        if old_hooks := _backward_hooks(module, full=False):
            result = call_with_old_hooks(module, old_hooks, forward, args, kwargs)
        else:
            result = forward(*args, **kwargs)
        for key, hook in (*_global_forward_hooks.items(), *module._forward_hooks.items()):
            result = run_after(key, hook)
        return backward.tap_outputs(result) if backward else result
    except Exception:
        for key, hook in (*_global_forward_hooks.items(), *module._forward_hooks.items()):
            if key not in done and (
                key in module._forward_hooks_always_called or key in _global_forward_hooks_always_called
            ):
                try:
                    result = run_after(key, hook)
                except Exception as error:
                    warnings.warn(f"a hook with always_call=True raised after forward had: {error}", stacklevel=2)
        raise
