"""OneFlow's autograd engine, as far as its Python module leaves it out of reach."""

import ctypes
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import internal
from .objects import StockTensor
from .symbols import PYTHON_HEADER, function, word_at

is_grad_enabled: Callable[[], bool] = function("_ZN7oneflow8autograd8GradMode10is_enabledEv", ctypes.c_bool)
set_grad_enabled: Callable[[bool], None] = function("_ZN7oneflow8autograd8GradMode11set_enabledEb", None, ctypes.c_bool)
is_tracing: Callable[[], bool] = function("_ZN7oneflow8LazyMode10is_enabledEv", ctypes.c_bool)
apply_function = internal.autograd.AutogradFunctionBase.apply
node_of = StockTensor.grad_fn.__get__

_release = function("_ZN7oneflow3one12FunctionNode20ReleaseOutTensorArgsEv", None, ctypes.c_void_p)


def nodes_behind(tensors: Iterable[Any]) -> Iterator[Any]:
    seen: dict[int, Any] = {}
    pending = [node_of(tensor) for tensor in tensors]
    while pending:
        node = pending.pop()
        if node is not None and id(node) not in seen:
            seen[id(node)] = node
            yield node
            pending += node.next_functions


def drop_partial_gradients(outputs: Iterable[Any]) -> None:
    """A pass that is pruned or fails leaves partial sums in the graph, which the next pass would add to its own."""
    for node in nodes_behind(outputs):
        _release(word_at(id(node) + PYTHON_HEADER).value)
