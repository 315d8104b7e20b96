"""torch.overrides: the __torch_function__ protocol, for subclasses of Tensor."""

from collections.abc import Iterable
from typing import Any

from ._core import modes
from ._core.arguments import tensors_in
from ._core.state import state
from ._core.tensor import Tensor


def has_torch_function(values: Iterable[Any]) -> bool:
    return state.overrides and any(not tensor.is_sparse for tensor in modes.overriding(tensors_in(values)))


def has_torch_function_unary(value: Any) -> bool:
    return has_torch_function([value])


def has_torch_function_variadic(*values: Any) -> bool:
    return has_torch_function(values)


def handle_torch_function(public_api: Any, relevant_args: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
    return modes.dispatch(public_api, modes.overriding(tensors_in(relevant_args)), args, kwargs)


def is_tensor_like(inp: Any) -> bool:
    return isinstance(inp, Tensor)
