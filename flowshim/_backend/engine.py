"""OneFlow's modes, which belong to a thread, and its own backward pass."""

import ctypes
from collections.abc import Callable, Sequence

from . import flow, internal
from .objects import StockTensor
from .symbols import function

is_grad_enabled: Callable[[], bool] = function("_ZN7oneflow8autograd8GradMode10is_enabledEv", ctypes.c_bool)
set_grad_enabled: Callable[[bool], None] = function("_ZN7oneflow8autograd8GradMode11set_enabledEb", None, ctypes.c_bool)
is_tracing: Callable[[], bool] = function("_ZN7oneflow8LazyMode10is_enabledEv", ctypes.c_bool)
apply_function = internal.autograd.AutogradFunctionBase.apply

_as_tuple = flow.framework.tensor_tuple_util.convert_to_tensor_tuple


def stock_backward(outputs: Sequence[StockTensor], seeds: Sequence[StockTensor], keep: bool, record: bool) -> None:
    internal.autograd.backward(_as_tuple(list(outputs)), _as_tuple(list(seeds)), keep, record)


def stock_grad(
    outputs: Sequence[StockTensor], inputs: Sequence[StockTensor], seeds: Sequence[StockTensor], record: bool
) -> list[StockTensor | None]:
    return list(internal.autograd.grad(*(_as_tuple(list(group)) for group in (outputs, inputs, seeds)), True, record))


def mark_as_loss(output: StockTensor) -> None:
    internal.nn.graph.AddTensorAsGraphLoss(output)
