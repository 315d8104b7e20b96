"""The half of Module that saves and loads state dicts."""

from collections import OrderedDict, namedtuple
from collections.abc import Mapping
from typing import Any

import flowshim as fs
from flowshim._backend import flow
from flowshim._core.tensor import Parameter, Tensor
from flowshim.nn.modules._hooks import Hook
from flowshim.nn.parameter import is_lazy
from flowshim.utils.hooks import RemovableHandle, _add_hook

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"


class _IncompatibleKeys(namedtuple("_IncompatibleKeys", ["missing_keys", "unexpected_keys"])):
    def __repr__(self) -> str:
        return super().__repr__() if any(self) else "<All keys matched successfully>"


class _WrappedHook:
    """A hook that is given its module first."""

    def __init__(self, hook: Hook, module: Any = None) -> None:
        self.hook, self.module, self.with_module = hook, module, module is not None

    def __call__(self, *args: Any) -> Any:
        return self.hook(self.module, *args) if self.with_module else self.hook(*args)


def _overrides(module: Any, method: str) -> bool:
    return getattr(type(module), method) is not getattr(StatefulModule, method)


def _own_state(module: Any) -> dict[str, Tensor]:
    kept = {name: buffer for name, buffer in module._buffers.items() if name not in module._non_persistent_buffers_set}
    return {name: tensor for name, tensor in (*module._parameters.items(), *kept.items()) if tensor is not None}


def _load_tensor(module: Any, name: str, key: str, own: Tensor, given: Any, assign: bool) -> str | None:
    """Returns what went wrong, if anything."""
    if not isinstance(given, Tensor):
        return f'While copying the parameter named "{key}", expected a Tensor but received {type(given)}'
    if not is_lazy(own):
        if own.dim() == 0 and tuple(given.shape) == (1,):  # how PyTorch before 0.4 saved a scalar
            given = given[0]
        if tuple(given.shape) != tuple(own.shape):
            return (
                f"size mismatch for {key}: copying a param with shape {given.shape} from checkpoint, "
                f"the shape in current model is {own.shape}."
            )
    try:
        with fs.no_grad():
            if not assign:
                own.copy_(given)
            elif not isinstance(own, Parameter):
                setattr(module, name, given)
            elif isinstance(given, Parameter):
                setattr(module, name, given.requires_grad_(own.requires_grad))
            else:
                setattr(module, name, Parameter(given, own.requires_grad))
    except Exception as error:
        return f'While copying the parameter named "{key}", an exception occurred: {error}'
    return None


class StatefulModule(flow.nn.Module):
    _version = 1

    def get_extra_state(self) -> Any:
        raise RuntimeError(f"{type(self).__name__} has no extra state: override get_extra_state to add some")

    def set_extra_state(self, state: Any) -> None:
        raise RuntimeError(f"{type(self).__name__} has no extra state: override set_extra_state to add some")

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        return _add_hook(self._state_dict_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        return _add_hook(self._state_dict_hooks, hook)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        return _add_hook(self._state_dict_pre_hooks, hook)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return _add_hook(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        return _add_hook(self._load_state_dict_post_hooks, hook)

    def _save_to_state_dict(self, destination: dict, prefix: str, keep_vars: bool) -> None:
        for name, tensor in _own_state(
            self,
        ).items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if _overrides(self, "get_extra_state"):
            destination[prefix + _EXTRA_STATE_KEY_SUFFIX] = self.get_extra_state()

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        if destination is None:
            destination = OrderedDict()
            destination._metadata = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            replacement = hook(self, destination, prefix, metadata)
            destination = destination if replacement is None else replacement
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict,
        prefix: str,
        local_metadata: dict,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        assign = local_metadata.get("assign_to_params_buffers", False)
        expected: dict[str, Any] = _own_state(
            self,
        )
        if _overrides(self, "set_extra_state"):
            expected[_EXTRA_STATE_KEY_SUFFIX] = None
        for name, own in expected.items():
            key = prefix + name
            if key not in state_dict:
                if strict:
                    missing_keys.append(key)
            elif own is None:
                self.set_extra_state(state_dict[key])
            elif problem := _load_tensor(self, name, key, own, state_dict[key], assign):
                error_msgs.append(problem)
        if strict:
            for key in state_dict:
                head, dot, _ = key[len(prefix) :].partition(".")
                if key.startswith(prefix) and head not in (self._modules if dot else expected):
                    unexpected_keys.append(key)

    def load_state_dict(self, state_dict: Mapping, strict: bool = True, assign: bool = False) -> _IncompatibleKeys:
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"Expected state_dict to be dict-like, got {type(state_dict)}.")
        metadata = getattr(state_dict, "_metadata", None) or {}
        keys = _IncompatibleKeys([], [])
        errors: list[str] = []

        def visit(module: Any, entries: dict, prefix: str) -> None:
            local = dict(metadata.get(prefix[:-1], {}))
            if assign:
                local["assign_to_params_buffers"] = True
            module._load_from_state_dict(entries, prefix, local, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    inner = f"{prefix}{name}."
                    visit(child, {key: value for key, value in entries.items() if key.startswith(inner)}, inner)
            for hook in getattr(module, "_load_state_dict_post_hooks", {}).values():
                hook(module, keys)

        visit(self, OrderedDict(state_dict), "")
        for kind, names in (("Unexpected", keys.unexpected_keys), ("Missing", keys.missing_keys)):
            if strict and names:
                quoted = ", ".join(f'"{name}"' for name in names)
                errors.insert(0, f"{kind} key(s) in state_dict: {quoted}. ")
        if errors:
            raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(self).__name__}:", *errors]))
        return keys
