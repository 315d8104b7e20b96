"""The base class of optimizers: parameter groups, state and hooks."""

import copy
import functools
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import flowshim as fs
from flowshim._core.tensor import Tensor
from flowshim.nn._rows import InChunks
from flowshim.nn.modules.module import _clear_gradients
from flowshim.utils._foreach_utils import _group_tensors_by_device_and_dtype
from flowshim.utils.hooks import RemovableHandle, _add_hook

__all__ = ["Optimizer", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook"]

ParamsT = Iterable[Any]
_params_t = params_t = ParamsT  # its earlier names
StateDict = dict[str, Any]
Hook = Callable[..., Any]

_global_optimizer_pre_hooks: OrderedDict = OrderedDict()
_global_optimizer_post_hooks: OrderedDict = OrderedDict()
_HOOK_TABLES = [
    f"_optimizer_{event}_{when}_hooks"
    for event in ("step", "state_dict", "load_state_dict")
    for when in ("pre", "post")
]


class _RequiredParameter:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _RequiredParameter()


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    return _add_hook(_global_optimizer_post_hooks, hook)


def _use_grad_for_differentiable(step: Hook) -> Hook:
    """This and the next few are for optimizers that were written after PyTorch's own."""

    @functools.wraps(step)
    def call(self: "Optimizer", *args: object, **kwargs: object) -> object:
        with fs.set_grad_enabled(self.defaults["differentiable"]):
            return step(self, *args, **kwargs)

    return call


def _get_value(x: Tensor | float) -> float:
    return x.item() if isinstance(x, Tensor) else x


def _get_scalar_dtype(is_fused: bool | None = None) -> object:
    return fs.float64 if not is_fused and fs.get_default_dtype() == fs.float64 else fs.float32


def _get_capturable_supported_devices(supports_xla: bool = True) -> list[str]:
    return ["cuda"]


def _default_to_fused_or_foreach(
    params: Iterable[Tensor | None], differentiable: bool, use_fused: bool = False
) -> tuple[bool, bool]:
    return False, not differentiable and all(parameter is None or parameter.is_cuda for parameter in params)


def _with_hooks(step: Hook) -> Hook:
    @functools.wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        optimizer = args[0]
        for hook in (
            *_global_optimizer_pre_hooks.values(),
            *getattr(optimizer, "_optimizer_step_pre_hooks", {}).values(),
        ):
            args, kwargs = hook(optimizer, args, kwargs) or (args, kwargs)
        loss = step(*args, **kwargs)
        for hook in (
            *getattr(optimizer, "_optimizer_step_post_hooks", {}).values(),
            *_global_optimizer_post_hooks.values(),
        ):
            hook(optimizer, args, kwargs)
        return loss

    hooked.hooked = True  # type: ignore[attr-defined]
    return hooked


def _beside(parameter: Any, value: Any, key: Any = None) -> Any:
    """A loaded piece of state, on its parameter's device and in its dtype. Step counts stay as they are."""
    if isinstance(value, InChunks) and not isinstance(parameter, InChunks):
        value = parameter.new_empty(value.shape).copy_(value)
    if isinstance(value, Tensor) and key != "step":
        if getattr(parameter, "_is_in_a_table", False) and value.shape == parameter.shape:
            return value  # the table takes it in a chunk at a time
        return value.to(parameter.device, parameter.dtype if parameter.is_floating_point() else value.dtype)
    if isinstance(value, dict):
        return {name: _beside(parameter, item, name) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_beside(parameter, item) for item in value)
    return value


class Optimizer:
    _optimizer_step_pre_hooks: OrderedDict
    _optimizer_step_post_hooks: OrderedDict
    _optimizer_state_dict_pre_hooks: OrderedDict
    _optimizer_state_dict_post_hooks: OrderedDict
    _optimizer_load_state_dict_pre_hooks: OrderedDict
    _optimizer_load_state_dict_post_hooks: OrderedDict

    _group_tensors_by_device_and_dtype = staticmethod(_group_tensors_by_device_and_dtype)
    _process_value_according_to_param_policy = staticmethod(
        lambda param, value, param_id=None, param_groups=None, key=None: _beside(param, value, key)
    )

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params argument given to the optimizer should be an iterable of Tensors or dicts")
        self.defaults = defaults
        self.state: dict[Any, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        self._prepare_hooks()
        groups = list(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def _prepare_hooks(self) -> None:
        for table in _HOOK_TABLES:
            self.__dict__.setdefault(table, OrderedDict())
        kind: Any = type(self)
        if not getattr(kind.step, "hooked", False):
            kind.step = _with_hooks(kind.step)

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._prepare_hooks()

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for i, group in enumerate(self.param_groups):
            lines += [
                f"Parameter Group {i}",
                *(f"    {key}: {group[key]}" for key in sorted(group) if key != "params"),
                "",
            ]
        return "\n".join([*lines[:-1], ")"])

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if not isinstance(param_group, dict):
            raise TypeError(f"param_group must be a dict, but got {type(param_group)}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("optimizer parameters need to be in an ordered collection, and a set's order changes")
        given = [given] if isinstance(given, Tensor) else list(given)
        names = [item[0] for item in given if isinstance(item, tuple)]
        parameters = param_group["params"] = [item[1] if isinstance(item, tuple) else item for item in given]
        if names:
            if len(names) != len(parameters):
                raise ValueError("all optimizer params should be with/without names")
            param_group["param_names"] = names
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(
                    f"optimizer can only optimize Tensors, but one of the params is {type(parameter).__name__}"
                )
            if not (parameter.is_leaf or parameter.retains_grad):
                raise ValueError("can't optimize a non-leaf Tensor")
        for name, default in self.defaults.items():
            if default is required and name not in param_group:
                raise ValueError(f"parameter group didn't specify a value of required optimization parameter {name}")
            param_group.setdefault(name, default)
        identities = set(map(id, parameters))
        if len(identities) != len(parameters):
            warnings.warn("optimizer contains a parameter group with duplicate parameters", stacklevel=3)
        if not identities.isdisjoint(map(id, self._all_parameters())):
            raise ValueError("some parameters appear in more than one parameter group")
        self.param_groups.append(param_group)

    def _all_parameters(self) -> list[Any]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        _clear_gradients(self._all_parameters(), set_to_none)

    def step(self, closure: Any = None) -> Any:
        raise NotImplementedError

    def state_dict(self) -> StateDict:
        for hook in getattr(self, "_optimizer_state_dict_pre_hooks", {}).values():
            hook(self)
        numbers: dict[int, int] = {}
        for number, parameter in enumerate(self._all_parameters()):
            numbers.setdefault(id(parameter), number)
        groups = [
            {
                **{key: value for key, value in group.items() if key != "params"},
                "params": [numbers[id(p)] for p in group["params"]],
            }
            for group in self.param_groups
        ]
        state = {numbers.get(id(key), key): value for key, value in self.state.items()}
        packed = {"state": state, "param_groups": groups}
        for hook in getattr(self, "_optimizer_state_dict_post_hooks", {}).values():
            packed = hook(self, packed) or packed
        return packed

    def load_state_dict(self, state_dict: StateDict) -> None:
        self._prepare_hooks()
        state_dict = dict(state_dict)
        for hook in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = hook(self, state_dict) or state_dict
        groups = copy.deepcopy(state_dict["param_groups"])
        if len(groups) != len(self.param_groups):
            raise ValueError("loaded state dict has a different number of parameter groups")
        by_number: dict[Any, Any] = {}
        for saved, own in zip(groups, self.param_groups):
            if len(saved["params"]) != len(own["params"]):
                raise ValueError(
                    "loaded state dict contains a parameter group that doesn't match the size of optimizer's group"
                )
            by_number.update(zip(saved["params"], own["params"]))
            saved["params"] = own["params"]
            if "param_names" in own:
                saved.setdefault("param_names", own["param_names"])
        state: dict[Any, Any] = defaultdict(dict)
        with fs.no_grad():
            for key, value in state_dict["state"].items():
                state[by_number.get(key, key)] = _beside(by_number[key], value) if key in by_number else value
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._optimizer_load_state_dict_post_hooks.values():
            hook(self)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        return _add_hook(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        return _add_hook(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return _add_hook(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return _add_hook(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return _add_hook(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return _add_hook(self._optimizer_load_state_dict_post_hooks, hook, prepend)

    def _cuda_graph_capture_health_check(self) -> None:
        """Subclasses written for PyTorch call these two. There are no CUDA graphs to check."""

    _accelerator_graph_capture_health_check = _cuda_graph_capture_health_check
