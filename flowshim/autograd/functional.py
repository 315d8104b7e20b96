"""Jacobians, Hessians and their products, by repeated backward passes."""

from collections.abc import Callable
from typing import Any

from .._core.autograd.backward import grad
from .._core.declare import ops
from .._core.grad_mode import enable_grad
from .._core.promotion import map_tensors
from .._core.tensor import Tensor

Function = Callable[..., Any]


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _shaped_as(values: Any, model: Any) -> Any:
    return tuple(values) if isinstance(model, tuple) else values[0]


def _sources(inputs: Any, create_graph: bool) -> tuple[Tensor, ...]:
    return tuple(
        x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_() for x in _as_tuple(inputs)
    )


def pulled_back(outputs: Any, sources: Any, seeds: Any, create_graph: bool) -> tuple[Tensor, ...]:
    live = [(output, seed) for output, seed in zip(outputs, seeds) if output.requires_grad]
    if not live:
        return tuple(map(ops.zeros_like, sources))
    return grad([o for o, _ in live], sources, [s for _, s in live], True, create_graph, materialize_grads=True)


def _finished(value: Any, create_graph: bool) -> Any:
    return value if create_graph else map_tensors(value, Tensor.detach)


@enable_grad()
def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    sources = _sources(inputs, create_graph)
    outputs = func(*sources)
    product = pulled_back(_as_tuple(outputs), sources, _as_tuple(v), create_graph)
    return _finished((outputs, _shaped_as(product, inputs)), create_graph)


@enable_grad()
def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    sources = _sources(inputs, create_graph)
    outputs = func(*sources)
    probes = [ops.zeros_like(output, requires_grad=True) for output in _as_tuple(outputs)]
    product = pulled_back(pulled_back(_as_tuple(outputs), sources, probes, True), probes, _as_tuple(v), create_graph)
    return _finished((outputs, _shaped_as(product, outputs)), create_graph)


@enable_grad()
def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    sources = _sources(inputs, create_graph)
    outputs = func(*sources)
    blocks = []
    for output in _as_tuple(outputs):
        rows = [pulled_back([element], sources, [None], create_graph) for element in output.reshape(-1)]
        blocks.append(
            _shaped_as(
                [ops.stack(part).reshape(*output.shape, *x.shape) for part, x in zip(zip(*rows), sources)], inputs
            )
        )
    return _finished(_shaped_as(blocks, outputs), create_graph)


def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    return jacobian(lambda *sources: jacobian(func, _shaped_as(sources, inputs), True), inputs, create_graph)


def vhp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    values = []

    def slopes(*sources: Tensor) -> tuple[Tensor, ...]:
        values.append(func(*sources))
        return pulled_back(values, sources, [None], True)

    product = vjp(slopes, inputs, v, create_graph)[1]
    return _finished(values[0], create_graph), product


hvp = vhp  # the Hessian is symmetric
